"""The reader as a library: episodes and batches for any framework, without gin.

TensorFlow is imported by the first call, so that importing this module stays cheap.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from scone_tf.core.episode import Batch, Episode
from scone_tf.core.errors import InputError, check_integer, check_number
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.data import sampling
from scone_tf.data.augmentation import Augmentation
from scone_tf.data.episode_config import EpisodeConfig
from scone_tf.data.store import ClassStore, open_sources
from scone_tf.system import files
from scone_tf.system.console import log

if TYPE_CHECKING:
    import tensorflow as tf

    from scone_tf.data.pipeline import Reader

Root = str | os.PathLike[str]
Sources = str | Sequence[str]


def meta_dataset_preprocessing(image_size: int = 84) -> Preprocessing:
    """Returns Meta-Dataset's preprocessing: aligned corners, no antialiasing, pixels -1 to 1.

        dataset = episodes("RECORDS", "omniglot", preprocessing=meta_dataset_preprocessing(84))

    Meta-Dataset uses 84 px, and 126 px for its tuned ResNets.
    """
    return Preprocessing(image_size, "meta_dataset", mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))


def class_names(records_root: Root, source: str) -> tuple[str, ...]:
    """A source's class names, by the ids that episodes and batches carry as `class_ids`.

        names = class_names("RECORDS", "omniglot")

    The list covers all splits: first the training classes, then validation, then test.
    """
    return _open(records_root, source)[0].spec.class_names


def episodes(
    records_root: Root,
    sources: Sources,
    split: str = "train",
    config: EpisodeConfig | None = None,
    *,
    seed: int = 0,
    numbers: range | None = None,
    preprocessing: Preprocessing | None = None,
    augmentation: Augmentation | None = None,
    normalize: bool = True,
    noise: float = 0.0,
    cache_bytes: int = 0,
) -> "tf.data.Dataset":
    """Returns a dataset of `Episode`s, each from one uniformly drawn source.

        config = EpisodeConfig(way=5, shot=1, queries=15)
        dataset = episodes("RECORDS", "omniglot", "test", config, numbers=range(600))

    Args:
        records_root: The folder with one folder of records per source.
        sources: One name, or several.
        split: 'train', 'valid' or 'test'.
        config: The way, shots and queries; by default Meta-Dataset's variable ones.
        seed: With the source, the split and its number, it determines an episode.
        numbers: Which episodes, such as `range(600)`; by default 0, 1, 2 and so on for ever.
        preprocessing: The size, resizing and standardisation; by default `Preprocessing()`.
        augmentation: Random crops and flips, in place of the centre crop.
        normalize: Give standardised float32 images. Otherwise they are uint8.
        noise: Deviation of the Gaussian noise that is added to standardised images.
        cache_bytes: Memory for decoded uint8 images. A split is cached if all of it fits.

    Raises:
        InputError: At once, for missing records or if some episode would be impossible.
    """
    _check(seed, numbers, normalize, noise, cache_bytes)
    stores, config = _open(records_root, sources), config or EpisodeConfig()
    samplers = [sampling.EpisodeSampler(s.name, s.spec, split, config, seed) for s in stores]
    for sampler in samplers:
        log.info("%s", sampler.summary())
    reader = _reader(preprocessing or Preprocessing(), normalize, noise, cache_bytes)
    return reader.episodes(stores, samplers, _counter(numbers), augmentation)


def batches(
    records_root: Root,
    sources: Sources,
    split: str = "train",
    batch_size: int = 256,
    *,
    seed: int = 0,
    numbers: range | None = None,
    preprocessing: Preprocessing | None = None,
    augmentation: Augmentation | None = None,
    normalize: bool = True,
    noise: float = 0.0,
    cache_bytes: int = 0,
) -> "tf.data.Dataset":
    """Returns a dataset of `Batch`es, each drawn afresh from all images of one source's split.

    The other arguments are those of `episodes`.

        dataset = batches("RECORDS", "omniglot", "train", 64, numbers=range(100))
        pairs = dataset.map(lambda batch: (batch.images, batch.labels))  # For Keras's `fit`.
    """
    _check(seed, numbers, normalize, noise, cache_bytes)
    stores = _open(records_root, sources)
    samplers = [sampling.BatchSampler(s.name, s.spec, split, batch_size, seed) for s in stores]
    reader = _reader(preprocessing or Preprocessing(), normalize, noise, cache_bytes)
    return reader.batches(stores, samplers, _counter(numbers), augmentation)


def numpy_episodes(*args: Any, channels_first: bool = False, **options: Any) -> Iterator[Episode]:
    """Yields what `episodes` does, as writable NumPy arrays for PyTorch or JAX.

    With `channels_first`, images are [count, 3, size, size].

        episode = next(numpy_episodes("RECORDS", "omniglot", "test", channels_first=True))
    """
    _spare_the_gpu()
    return _as_numpy(episodes(*args, **options), channels_first)


def numpy_batches(*args: Any, channels_first: bool = False, **options: Any) -> Iterator[Batch]:
    """Yields what `batches` does, as NumPy arrays. See `numpy_episodes`.

        batch = next(numpy_batches("RECORDS", "omniglot", "train", 8, channels_first=True))

    Images are [batch, size, size, 3], or [batch, 3, size, size] with `channels_first`.
    """
    _spare_the_gpu()
    return _as_numpy(batches(*args, **options), channels_first)


def _spare_the_gpu() -> None:
    """TensorFlow would take all of its memory. A caller who imported TensorFlow may want that."""
    if "tensorflow" not in sys.modules:
        import tensorflow as tf

        tf.config.set_visible_devices([], "GPU")


def _as_numpy(dataset: "tf.data.Dataset", channels_first: bool) -> Iterator[Any]:
    from scone_tf.data.examples import iterate

    for element in iterate(dataset):
        views = (tensor.numpy() for tensor in element)
        yield element._make(
            x.transpose(0, 3, 1, 2) if channels_first and x.ndim == 4 else x for x in views
        )


def _reader(preprocessing: Preprocessing, normalize: bool, noise: float, cache: int) -> "Reader":
    from scone_tf.data.pipeline import Reader
    from scone_tf.data.standardizing import StandardizingReader

    return StandardizingReader(preprocessing, noise) if normalize else Reader(preprocessing, cache)


def _counter(numbers: range | None) -> "tf.data.Dataset":
    import tensorflow as tf

    numbers = range(2**62) if numbers is None else numbers
    return tf.data.Dataset.range(numbers.start, numbers.stop, numbers.step)


def _open(records_root: Root, sources: Sources) -> list[ClassStore]:
    names = [sources] if isinstance(sources, str) else list(sources)
    if not names:
        raise InputError("`sources` is empty. Name at least one source.")
    stores = open_sources(files.user_path(records_root, "`records_root`"), names)
    return [stores[name] for name in names]


def _check(seed: int, numbers: range | None, normalize: bool, noise: float, cache: int) -> None:
    check_integer("seed", seed, 0)
    check_number("cache_bytes", cache)
    check_number("noise", noise)
    if noise and not normalize:
        raise InputError("`noise` is added to standardised images. Leave `normalize` on.")
    if cache and normalize:
        raise InputError(
            "`cache_bytes` is for uint8 images. Pass normalize=False, and standardise them on "
            "the device."
        )
    if numbers is not None and not isinstance(numbers, range):
        raise InputError(f"`numbers` is {numbers!r}. Use a range, such as range(600).")
