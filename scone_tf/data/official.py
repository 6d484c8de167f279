"""The sizes and splits of the benchmark's sources, to tell a true copy from another."""

import functools
import hashlib
from typing import NamedTuple

from scone_tf.data.spec import SPLITS, DatasetSpec
from scone_tf.data.store import CONVERSION_FILE, MAX_CONVERSION_BYTES, ClassStore
from scone_tf.system import files


class Counts(NamedTuple):
    """Each in the order train, valid, test."""

    classes: tuple[int, ...]
    images: tuple[int, ...]

    @classmethod
    def of(cls, spec: DatasetSpec) -> "Counts":
        splits = map(spec.classes, SPLITS)
        images = (sum(spec.images_per_class[i] for i in split) for split in splits)
        return cls(spec.classes_per_split, tuple(images))

    def __str__(self) -> str:
        classes, images = ("/".join(f"{count:,}" for count in counts) for counts in self)
        return f"{classes} classes and {images} images"


COUNTS = {
    "ilsvrc_2012": Counts((712, 158, 130), (915_249, 199_833, 165_682)),
    "ilsvrc_2012_v2": Counts((1000, 0, 0), (1_280_764, 0, 0)),
    "omniglot": Counts((883, 81, 659), (17_660, 1_620, 13_180)),
    "aircraft": Counts((70, 15, 15), (7_000, 1_500, 1_500)),
    "cu_birds": Counts((140, 30, 30), (8_239, 1_779, 1_770)),
    "dtd": Counts((33, 7, 7), (3_960, 840, 840)),
    "quickdraw": Counts((241, 52, 52), (34_776_331, 7_939_640, 7_710_295)),
    "fungi": Counts((994, 200, 200), (64_449, 12_195, 13_116)),
    "vgg_flower": Counts((71, 15, 16), (5_655, 1_109, 1_425)),
    "traffic_sign": Counts((0, 0, 43), (0, 0, 39_209)),
    "mscoco": Counts((0, 40, 40), (0, 513_021, 346_980)),
    "mini_imagenet": Counts((64, 16, 20), (38_400, 9_600, 12_000)),
    "mnist": Counts((0, 0, 10), (0, 0, 10_000)),
    "cifar10": Counts((0, 0, 10), (0, 0, 10_000)),
    "cifar100": Counts((0, 0, 100), (0, 0, 10_000)),
    "cifar_fs": Counts((64, 16, 20), (38_400, 9_600, 12_000)),
    "fc100": Counts((60, 20, 20), (36_000, 12_000, 12_000)),
    "cub": Counts((100, 50, 50), (5_885, 2_950, 2_953)),
    "tiered_imagenet": Counts((351, 97, 160), (448_695, 124_261, 206_209)),
    "eurosat": Counts((0, 0, 10), (0, 0, 27_000)),
    "crop_disease": Counts((0, 0, 38), (0, 0, 43_456)),
    "isic": Counts((0, 0, 7), (0, 0, 10_015)),
    "chestx": Counts((0, 0, 7), (0, 0, 25_848)),
}
_HIERARCHIES = {"ilsvrc_2012": "895ada103a97f6e9", "ilsvrc_2012_v2": "634b5fa46d31b29e"}
# All classes of these sources are of one size, so their counts would fit any other split too.
_SPLITS = {"aircraft": "3da1bb7cc180e41e", "dtd": "c8074a03caba8d46"}


def _digest(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16]


def _split_digest(spec: DatasetSpec) -> str:
    return _digest([sorted(spec.class_names[i] for i in spec.classes(split)) for split in SPLITS])


def hierarchy_digest(spec: DatasetSpec) -> str:
    edges = [sorted(graph.children.items()) for _, graph in sorted((spec.graphs or {}).items())]
    return _digest(edges)


def difference(source: str, spec: DatasetSpec) -> str | None:
    """Says how a known source differs from the benchmark's, if it does."""
    found = Counts.of(spec)
    if COUNTS.get(source, found) == found:
        if source in _HIERARCHIES and hierarchy_digest(spec) != _HIERARCHIES[source]:
            return (
                f"{spec.name} has another class hierarchy than the benchmark's {source}, and so "
                "other episodes. Convert it again with the original wordnet.is_a.txt."
            )
        if source in _SPLITS and _split_digest(spec) != _SPLITS[source]:
            return (
                f"{spec.name} divides its classes otherwise than the benchmark's {source}. "
                "Results on it are not comparable with published ones."
            )
        return None
    return (
        f"{spec.name} has {found} (train/valid/test), where the benchmark's {source} has "
        f"{COUNTS[source]}. Results on it are not comparable with published ones."
    )


@functools.lru_cache(maxsize=32)
def difference_of(store: ClassStore) -> str | None:
    """The `difference` of records that bear a benchmark's name, or that its converter wrote."""
    source, path = store.name, store.folder / CONVERSION_FILE
    if source not in COUNTS:
        report = files.read_json(path, MAX_CONVERSION_BYTES) if path.exists() else {}
        source = str(report.get("source", store.spec.name))
    return difference(source, store.spec)
