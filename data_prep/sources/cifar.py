"""The sources that are made of CIFAR-10 and CIFAR-100, from the Python or the binary version.

`cifar10` and `cifar100` are the test images, as the extra test sources of CNAPs. `cifar_fs`
(Bertinetto et al., 2019) and `fc100` (Oreshkin et al., 2018) divide all of CIFAR-100 by class, as
Torchmeta lists them. `cifar100_small` is our own, from a part of the training images.
"""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scone_tf.system import files

from .. import layout, pickles, splits
from ..download import Download
from ..inputs import Pixels, by_class, enlarged_test_classes
from ..plan import Options, Plan, assign

_PIXELS = 3 * 32 * 32
_SMALL_IMAGES_PER_CLASS = 300
_CIFAR_FS_VALID = """
beaver beetle butterfly camel cattle crab crocodile flatfish lamp maple_tree motorcycle otter sea
shark television tractor
"""
_CIFAR_FS_TEST = """
baby bed bicycle chimpanzee fox leopard man pickup_truck plain poppy rocket rose snail sweet_pepper
table telephone wardrobe whale woman worm
"""
_FC100_VALID = """
large_carnivores large_omnivores_and_herbivores non-insect_invertebrates small_mammals
"""
_FC100_TEST = "aquatic_mammals insects medium_mammals people"


class _Version(NamedTuple):
    """A folder, and its files of images by part and of names by kind of label.

    In the binary version, a row holds the labels in the order of `names`, and then the pixels.
    """

    folder: str
    images: dict[str, str]
    names: dict[str, str]


_PYTHON = {
    10: _Version("cifar-10-batches-py", {"test": "test_batch"}, {"": "batches.meta"}),
    100: _Version(
        "cifar-100-python", {"train": "train", "test": "test"}, {"coarse_": "meta", "fine_": "meta"}
    ),
}
_BINARY = {
    10: _Version("cifar-10-batches-bin", {"test": "test_batch.bin"}, {"": "batches.meta.txt"}),
    100: _Version(
        "cifar-100-binary",
        {"train": "train.bin", "test": "test.bin"},
        {"coarse_": "coarse_label_names.txt", "fine_": "fine_label_names.txt"},
    ),
}
_SHA256 = {
    10: "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
    100: "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
}


class _Part(NamedTuple):
    """One file: uint8 [count, 32, 32, 3], and each image's position in `names`."""

    path: Path
    pixels: np.ndarray
    labels: np.ndarray
    names: list[str]


def _size(source: str) -> int:
    return 10 if source == "cifar10" else 100


def downloads(source: str) -> list[Download]:
    """The binary version, since TFDS publishes its checksum."""
    size = _size(source)
    url = f"https://www.cs.toronto.edu/~kriz/cifar-{size}-binary.tar.gz"
    python, binary = _PYTHON[size], _BINARY[size]
    images = binary.images["train" if source == "cifar100_small" else "test"]
    unless = (python.folder, *python.names.values(), images)
    return [Download(url, f"{binary.folder}/{images}", _SHA256[size], unless)]


def _read(options: Options, part: str, kind: str = "fine_") -> _Part:
    def is_there(version: _Version) -> bool:
        folders = (options.data_root, options.data_root / version.folder)
        return any((folder / version.images[part]).is_file() for folder in folders)

    python, binary = _PYTHON[_size(options.source)], _BINARY[_size(options.source)]
    version = binary if is_there(binary) and not is_there(python) else python
    root = layout.locate(options, version.images[part], version.names[kind], wrapper=version.folder)
    path, names_path = root / version.images[part], root / version.names[kind]
    with files.fields_of(names_path):
        if version is binary:
            names = layout.lines(names_path)
        else:
            names = list(map(os.fsdecode, pickles.read(names_path)[f"{kind}label_names"]))
    with files.fields_of(path):
        if version is binary:
            rows = np.fromfile(path, np.uint8).reshape(-1, len(version.names) + _PIXELS)
            planes, labels = rows[:, -_PIXELS:], rows[:, list(version.names).index(kind)]
        else:
            content = pickles.read(path)
            planes, labels = content["data"], np.asarray(content[f"{kind}labels"])
        return _Part(path, planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels, names)


def _superclasses(options: Options, fine: _Part) -> dict[str, str]:
    coarse = _read(options, "test", "coarse_")
    with files.fields_of(coarse.path):
        pairs = zip(fine.labels, coarse.labels, strict=True)
        return layout.keyed(((fine.names[f], coarse.names[c]) for f, c in pairs), "the class")


def _divided(groups: dict[str, str], valid: str, test: str) -> list[list[str]]:
    """Puts each class into the split that names its group, or else into training."""
    split_of = dict.fromkeys(valid.split(), 1) | dict.fromkeys(test.split(), 2)
    return [[n for n in sorted(groups) if split_of.get(groups[n], 0) == s] for s in range(3)]


def plan(options: Options) -> Plan:
    if options.source in ("cifar10", "cifar100"):
        kind = "" if options.source == "cifar10" else "fine_"
        return enlarged_test_classes(*_read(options, "test", kind))
    classes = by_class(*_read(options, "train"))
    if options.source == "cifar100_small":
        classes = {name: own[:_SMALL_IMAGES_PER_CLASS] for name, own in classes.items()}
        names = splits.of_own_classes(options, sorted(classes))
    else:
        test = _read(options, "test")
        for name, own in by_class(*test).items():
            classes[name] = np.concatenate([classes.get(name, own[:0]), own])
        if options.source == "fc100":
            names = _divided(_superclasses(options, test), _FC100_VALID, _FC100_TEST)
        else:
            names = _divided({name: name for name in classes}, _CIFAR_FS_VALID, _CIFAR_FS_TEST)
    return Plan(assign({name: Pixels(own, lossless=True) for name, own in classes.items()}, names))
