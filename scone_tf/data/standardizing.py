"""A reader of standardised float32 images, for models that are not ours."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.data import pipeline, resizing
from scone_tf.data.augmentation import Augmentation
from scone_tf.data.examples import encoded_images, read_examples
from scone_tf.data.store import ClassStore
from scone_tf.system import runtime


class StandardizingReader(pipeline.Reader):
    """Never rounds or caches pixels, and adds Gaussian `noise` of this deviation.

    An episode of floats can take 200 MB. So episodes are built one at a time, by threads that each
    finish an image while it is in the processor's cache.
    """

    def __init__(self, preprocessing: Preprocessing, noise: float = 0.0) -> None:
        super().__init__(preprocessing)
        self._noise = noise
        # Broadcasting a whole row is several times faster than broadcasting three channels.
        std, size = np.asarray(preprocessing.std), preprocessing.image_size
        self._scale = np.tile(1 / (255 * std), (size, 1)).astype(np.float32)
        self._shift = np.tile(-(preprocessing.mean / std), (size, 1)).astype(np.float32)

    def dataset(
        self,
        stores: Sequence[ClassStore],
        split: str,
        numbers: tf.data.Dataset,
        request: Callable[[int], pipeline.Request],
        assemble: Callable[..., Any],
        extras: int = 0,
        augmentation: Augmentation | None = None,
    ) -> tf.data.Dataset:
        pipeline.check_jitter(augmentation, self.preprocessing)

        def read(number: np.int64) -> tuple[Any, ...]:
            wanted = request(int(number))
            count, rng = len(wanted.records), wanted.rng or np.random.default_rng(number)
            examples = read_examples(stores[wanted.source], wanted.class_ids, wanted.records)
            boxes = np.zeros((count, 4), np.float32)
            if augmentation:
                boxes = augmentation.boxes(count, self.preprocessing, rng)
            seeds = rng.integers(2**62, size=(count, 2))
            return np.int32(wanted.source), examples, boxes, seeds, *wanted.extras

        @tf.autograph.experimental.do_not_convert
        def load(number: Tensor) -> tuple[Tensor, ...]:
            types = [tf.int32, tf.string, tf.float32, tf.int64] + [tf.int32] * extras
            shapes = [[], [None], [None, 4], [None, 2]] + [[None]] * extras
            return tuple(map(tf.ensure_shape, tf.numpy_function(read, [number], types), shapes))

        @tf.autograph.experimental.do_not_convert
        def build(
            source: Tensor, examples: Tensor, boxes: Tensor, seeds: Tensor, *rest: Tensor
        ) -> Any:
            each = tf.data.Dataset.from_tensor_slices((encoded_images(examples), boxes, seeds))
            pixels = each.map(functools.partial(self._image, augmentation), runtime.cores())
            whole = pixels.batch(tf.size(examples, tf.int64))
            return whole.map(lambda batch: assemble(batch, source, *rest))

        return pipeline.with_fixed_buffers(
            numbers.map(load).prefetch(1).flat_map(build).prefetch(1)
        )

    def _image(
        self, augmentation: Augmentation | None, encoded: Tensor, box: Tensor, seed: Tensor
    ) -> Tensor:
        """float32 [image_size, image_size, 3]."""
        size = self.preprocessing.image_size
        pixels = resizing.decode_and_resize(encoded, self.preprocessing)[None]
        if augmentation:
            pixels = resizing.crop_boxes(pixels, box[None], size, augmentation.jitter)
        else:
            pixels = resizing.centre_crop(pixels, size)
        pixels = tf.reshape(pixels, [size, size, 3]) * self._scale + self._shift
        if self._noise:
            pixels += tf.random.stateless_normal([size, size, 3], seed, stddev=self._noise)
        return pixels
