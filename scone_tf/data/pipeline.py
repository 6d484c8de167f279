"""The tf.data pipeline: number -> records -> decoded images -> episode or batch."""

import dataclasses
import functools
import platform
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

import scone_tf
from scone_tf.core.episode import Batch, Episode, Tensor
from scone_tf.core.errors import InputError
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.data import disk_cache, resizing, sampling
from scone_tf.data.augmentation import Augmentation
from scone_tf.data.examples import encoded_images, read_examples
from scone_tf.data.image_cache import ImageCache
from scone_tf.data.store import ClassStore
from scone_tf.system import runtime

_ELEMENT_BYTES = 512 << 20  # The peak of reading 1,000 images at 128 px.


@dataclasses.dataclass(frozen=True)
class Request:
    """The images of one element of a dataset.

    Attributes:
        source: A position in the dataset's list of stores.
        class_ids: int32 [count].
        records: int32 [count].
        extras: int32 vectors that travel with the images.
        rng: For the augmentation, if there is one.
    """

    source: int
    class_ids: np.ndarray
    records: np.ndarray
    extras: tuple[np.ndarray, ...] = ()
    rng: np.random.Generator | None = None


def counter(start: int = 0, stop: int | None = None) -> tf.data.Dataset:
    return tf.data.Dataset.range(start, 2**62 if stop is None else stop)


class Reader:
    """Builds datasets that share one preprocessing and one cache of decoded images.

    Args:
        preprocessing: How images are resized and cropped.
        cache_bytes: Memory for decoded images.
        disk_bytes: Disk space for decoded photos, which all runs share. None is the default.
    """

    def __init__(
        self, preprocessing: Preprocessing, cache_bytes: int = 0, disk_bytes: int | None = 0
    ) -> None:
        self.preprocessing = preprocessing
        side, disk = preprocessing.resized_size, None
        if disk_bytes != 0:
            # Another release or processor may round a pixel differently.
            recipe = (preprocessing, scone_tf.__version__, tf.__version__, platform.machine())
            disk = disk_cache.DiskCache(disk_cache.default_folder(), disk_bytes, side, repr(recipe))
        self._cache = ImageCache(cache_bytes, side, disk)
        # Traced once, so that the many short datasets of evaluation are cheap to build.
        self._decode = tf.function(
            self._decode_examples,
            input_signature=[tf.TensorSpec([None], tf.string)],
            autograph=False,
        )

    def episodes(
        self,
        stores: Sequence[ClassStore],
        samplers: Sequence[sampling.EpisodeSampler],
        numbers: tf.data.Dataset,
        augmentation: Augmentation | None = None,
    ) -> tf.data.Dataset:
        """The `Episode` of each number, from a source that is drawn uniformly."""
        seed, split = samplers[0].seed, samplers[0].split

        def request(number: int) -> Request:
            source = sampling.draw_source(seed, split, number, [1] * len(stores))
            plan = samplers[source](number)
            rng = sampling.generator(seed, stores[source].name, split, "augmentation", number)
            extras = (plan.class_ids, plan.support_labels, plan.query_labels, plan.image_records)
            return Request(source, plan.image_classes, plan.image_records, extras, rng)

        def episode(pixels: Tensor, source: Tensor, *extras: Tensor) -> Episode:
            class_ids, support, query, records = extras
            cut = tf.size(support)
            return Episode(
                pixels[:cut], support, pixels[cut:], query, class_ids, records[:cut], records[cut:],
                source,
            )  # fmt: skip

        return self.dataset(stores, split, numbers, request, episode, 4, augmentation)

    def batches(
        self,
        stores: Sequence[ClassStore],
        samplers: Sequence[sampling.BatchSampler],
        numbers: tf.data.Dataset,
        augmentation: Augmentation | None = None,
        weights: Sequence[float] | None = None,
        shards: int = 1,
    ) -> tf.data.Dataset:
        """The `Batch` of each number. With `shards`, that many numbers share one batch."""
        seed, split = samplers[0].seed, samplers[0].split

        def request(number: int) -> Request:
            batch, shard = divmod(number, shards)
            source = sampling.draw_source(seed, split, batch, weights or [1] * len(stores))
            class_ids, records = (drawn[shard::shards] for drawn in samplers[source](batch))
            rng = sampling.generator(seed, stores[source].name, split, "batch augmentation", number)
            labels = class_ids - samplers[source].classes.start
            return Request(source, class_ids, records, (labels, class_ids, records), rng)

        def batch(pixels: Tensor, source: Tensor, *extras: Tensor) -> Batch:
            labels, class_ids, records = extras
            return Batch(pixels, labels, class_ids, records, source)

        return self.dataset(stores, split, numbers, request, batch, 3, augmentation)

    def dataset(
        self,
        stores: Sequence[ClassStore],
        split: str,
        numbers: tf.data.Dataset,
        request: Callable[[int], Request],
        assemble: Callable[..., Any],
        extras: int = 0,
        augmentation: Augmentation | None = None,
    ) -> tf.data.Dataset:
        """Maps each number to `assemble(images, source, *extras)` for its request, in order."""
        preprocessing = self.preprocessing
        check_jitter(augmentation, preprocessing)
        caches = [self._cache.of(store, split) for store in stores]

        side, size = preprocessing.resized_size, preprocessing.image_size

        def read(number: np.int64) -> tuple[Any, ...]:
            wanted = request(int(number))
            count, cache = len(wanted.records), caches[wanted.source]
            if cache:
                slots = cache.slots(wanted.class_ids, wanted.records)
                cached, missing = cache.read(slots)
            else:
                slots, cached = np.zeros(0, np.int64), np.zeros(0, np.uint8)
                missing = np.ones(count, bool)
            examples = read_examples(
                stores[wanted.source], wanted.class_ids[missing], wanted.records[missing]
            )
            boxes = np.zeros((0, 4), np.float32)
            if augmentation and wanted.rng:
                boxes = augmentation.boxes(count, preprocessing, wanted.rng)
            return np.int32(wanted.source), examples, boxes, slots, missing, cached, *wanted.extras

        def complete(
            source: int, slots: np.ndarray, missing: np.ndarray, cached: np.ndarray, new: np.ndarray
        ) -> np.ndarray:
            if cache := caches[source]:
                cache.write(slots[missing], new)
            if missing.all():
                return new
            whole = cached.copy()  # TensorFlow owns the arguments.
            whole[missing] = new
            return whole

        def load(number: Tensor) -> Any:
            types = [tf.int32, tf.string, tf.float32, tf.int64, tf.bool, tf.uint8]
            source, examples, boxes, slots, missing, cached, *rest = tf.numpy_function(
                read, [number], types + [tf.int32] * extras
            )
            pixels = self._decode(tf.reshape(examples, [-1]))
            if any(caches):
                arguments = [source, slots, missing, cached, pixels]
                pixels = tf.cond(
                    tf.size(examples) > 0,
                    lambda: tf.numpy_function(complete, arguments, tf.uint8),
                    lambda: cached,
                )
            pixels = tf.ensure_shape(pixels, [None, side, side, 3])
            if augmentation and augmentation.min_area is None:
                cut = functools.partial(resizing.cut_boxes, size=size, jitter=augmentation.jitter)
                pixels = tf.numpy_function(cut, [pixels, boxes], tf.uint8)
                pixels = tf.ensure_shape(pixels, [None, size, size, 3])
            elif augmentation:
                boxes = tf.reshape(boxes, [-1, 4])
                pixels = resizing.crop_boxes(pixels, boxes, size, augmentation.jitter)
            else:
                pixels = resizing.centre_crop(pixels, size)
            return assemble(pixels, tf.reshape(source, []), *(tf.reshape(x, [-1]) for x in rest))

        load = tf.autograph.experimental.do_not_convert(load)
        loaded = numbers.map(load, num_parallel_calls=parallel_calls(), deterministic=True)
        return with_fixed_buffers(loaded.prefetch(2))

    def _decode_examples(self, examples: Tensor) -> Tensor:
        """string [count] to uint8 [count, resized_size, resized_size, 3]."""

        def one(encoded: Tensor) -> Tensor:
            return resizing.to_uint8(resizing.decode_and_resize(encoded, self.preprocessing))

        side = self.preprocessing.resized_size
        encoded = encoded_images(examples)
        signature = tf.TensorSpec([side, side, 3], tf.uint8)
        return tf.map_fn(one, encoded, fn_output_signature=signature, parallel_iterations=8)


def check_jitter(augmentation: Augmentation | None, preprocessing: Preprocessing) -> None:
    if augmentation and augmentation.jitter >= preprocessing.resized_size:
        raise InputError(f"`jitter` is {augmentation.jitter}. Keep it below the image size.")


def with_fixed_buffers(dataset: tf.data.Dataset) -> tf.data.Dataset:
    options = tf.data.Options()
    options.autotune.enabled = False  # It would grow buffers into half of the memory.
    return dataset.with_options(options)


def parallel_calls() -> int:
    """Elements in flight: one for each core, as far as they fit in a quarter of the memory."""
    return max(2, min(runtime.cores(), runtime.memory_bytes() // 4 // _ELEMENT_BYTES))
