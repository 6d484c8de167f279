"""Oxford's 102 flowers."""

import collections
from pathlib import Path

import scipy.io

from scone_tf.core.errors import InputError

from .. import layout, splits, upstream
from ..download import Download
from ..inputs import Files
from ..plan import Options, Plan, assign

_ADDRESS = "https://www.robots.ox.ac.uk/~vgg/data/flowers/102"
_LABELS = "imagelabels.mat"
_CLASSES = 102


def downloads(source: str) -> list[Download]:
    labels = "4903e94206bac23bf772aadf06451916df56b58fc483a62db32a97b82656651d"
    images = "2d01ecc807db462958cfe3d92f57a8c252b4abd240eb955770201e45f783b246"
    return [
        Download(f"{_ADDRESS}/{_LABELS}", _LABELS, labels),
        Download(f"{_ADDRESS}/102flowers.tgz", "jpg", images),
    ]


def _labels(path: Path) -> list[int]:
    with open(path, "rb") as file:
        try:
            labels = [int(label) for label in scipy.io.loadmat(file)["labels"].ravel()]
        except Exception:  # SciPy raises many types on damaged input.
            labels = []
    if not labels or not 1 <= min(labels) <= max(labels) <= _CLASSES:
        raise InputError(f"{path} holds no `labels` from 1 to {_CLASSES}. Download it again.")
    return labels


def plan(options: Options) -> Plan:
    root = layout.locate(options, "jpg", _LABELS, wrapper="vgg_flower")
    numbers = [f"{label:03}" for label in range(1, _CLASSES + 1)]
    names = upstream.numbered_labels(options, "VggFlower_labels.txt", numbers)
    members = collections.defaultdict(list)
    for number, label in enumerate(_labels(root / _LABELS), 1):
        members[names[label - 1]].append(f"jpg/image_{number:05}.jpg")
    images = {name: Files(root, paths) for name, paths in members.items()}
    return Plan(assign(images, splits.of_benchmark(options, sorted(images), names)))
