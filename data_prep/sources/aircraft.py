"""FGVC-Aircraft: one class per variant, cropped to the aircraft."""

import collections
from collections.abc import Sequence

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.system import files

from .. import layout, splits
from ..download import Download
from ..inputs import Box, Crops
from ..plan import Options, Plan, assign

_TOP = "fgvc-aircraft-2013b"
_IMAGES, _BOXES, _VARIANTS = "data/images", "data/images_box.txt", "data/variants.txt"
_LISTS = ("data/images_variant_trainval.txt", "data/images_variant_test.txt")


def downloads(source: str) -> list[Download]:
    url = f"http://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/archives/{_TOP}.tar.gz"
    return [Download(url, f"{_TOP}/{_IMAGES}", unless=(_IMAGES,))]


def _as_given(box: Sequence[float], size: tuple[int, int]) -> Box:
    left, top, right, bottom = map(int, box)
    return left, top, right, bottom


def plan(options: Options) -> Plan:
    root = layout.locate(options, _IMAGES, _BOXES, _VARIANTS, *_LISTS, wrapper=_TOP)
    with files.fields_of(root / _BOXES):
        rows = layout.columns(root / _BOXES, 5)
        boxes = layout.keyed(((name, list(map(int, box))) for name, *box in rows), "the image")
    members = collections.defaultdict(set)
    for path in _LISTS:
        for name, variant in layout.columns(root / path, 2):
            members[variant].add(name)
    if odd := sorted(members.keys() ^ set(layout.lines(root / _VARIANTS))):
        raise InputError(
            f"{root / _VARIANTS} and the lists of images disagree about the variant {odd[0]!r}. "
            "Unpack the archive again."
        )
    images = {}
    for variant, names in members.items():
        with files.fields_of(root / _BOXES):
            corners = np.array([boxes[name] for name in sorted(names)], np.int64)
        paths = (f"{_IMAGES}/{name}.jpg" for name in sorted(names))
        images[variant] = Crops(root, paths, corners, _as_given)
    return Plan(assign(images, splits.of_benchmark(options, sorted(images))))
