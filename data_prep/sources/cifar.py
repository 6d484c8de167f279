"""The test images of CIFAR-10 and CIFAR-100, as the extra test sources of CNAPs.

`cifar100_small` is our own source, which can be trained on: a part of the training images.
Both the Python and the binary version are read. They hold the same images.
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
_SMALL, _SMALL_IMAGES_PER_CLASS = "cifar100_small", 300


class _Version(NamedTuple):
    folder: str
    images: str
    names: str


_PYTHON = {
    "cifar10": _Version("cifar-10-batches-py", "test_batch", "batches.meta"),
    "cifar100": _Version("cifar-100-python", "test", "meta"),
    _SMALL: _Version("cifar-100-python", "train", "meta"),
}
_BINARY = {
    "cifar10": _Version("cifar-10-batches-bin", "test_batch.bin", "batches.meta.txt"),
    "cifar100": _Version("cifar-100-binary", "test.bin", "fine_label_names.txt"),
    _SMALL: _Version("cifar-100-binary", "train.bin", "fine_label_names.txt"),
}
_SHA256 = {
    "cifar10": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
    "cifar100": "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
}


def downloads(source: str) -> list[Download]:
    """The binary version, since TFDS publishes its checksum."""
    dataset = source.removesuffix("_small")
    url = f"https://www.cs.toronto.edu/~kriz/cifar-{dataset.removeprefix('cifar')}-binary.tar.gz"
    python, binary = _PYTHON[source], _BINARY[source]
    unless = (python.folder, python.names, binary.images)
    return [Download(url, f"{binary.folder}/{binary.images}", _SHA256[dataset], unless)]


def _has(root: Path, version: _Version) -> bool:
    return any((folder / version.images).is_file() for folder in (root, root / version.folder))


def plan(options: Options) -> Plan:
    python, binary = _PYTHON[options.source], _BINARY[options.source]
    is_binary = _has(options.data_root, binary) and not _has(options.data_root, python)
    version, fine = binary if is_binary else python, options.source != "cifar10"
    root = layout.locate(options, version.images, version.names, wrapper=version.folder)
    path, prefix = root / version.images, "fine_" if fine else ""
    with files.fields_of(root / version.names):
        if is_binary:
            names = layout.lines(root / version.names)
        else:
            listed = pickles.read(root / version.names)[f"{prefix}label_names"]
            names = list(map(os.fsdecode, listed))
    with files.fields_of(path):
        if is_binary:  # A row is the coarse label if there is one, the label, then the pixels.
            rows = np.fromfile(path, np.uint8).reshape(-1, fine + 1 + _PIXELS)
            planes, labels = rows[:, -_PIXELS:], rows[:, -_PIXELS - 1]
        else:
            content = pickles.read(path)
            planes, labels = content["data"], np.asarray(content[f"{prefix}labels"])
        pixels = planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    if options.source != _SMALL:
        return enlarged_test_classes(path, pixels, labels, names)
    images = {
        name: Pixels(own[:_SMALL_IMAGES_PER_CLASS])
        for name, own in by_class(path, pixels, labels, names).items()
    }
    return Plan(assign(images, splits.of_own_classes(options, sorted(images))))
