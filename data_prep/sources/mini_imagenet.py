"""miniImageNet in Ravi and Larochelle's split (2017), from ImageNet or from Ren et al.'s pickles.

The pickles hold 84 px images. Those from ImageNet keep their size.
"""

import collections
import csv
import re
from pathlib import Path

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.system import files

from .. import layout, pickles, splits, upstream
from ..inputs import Pixels
from ..plan import Images, Options, Plan, assign
from . import imagenet

_SPLITS = ("train", "val", "test")
_FILES = [f"mini-imagenet-cache-{split}.pkl" for split in _SPLITS]
_LISTS_ADDRESS = (
    "https://raw.githubusercontent.com/twitter-research/meta-learning-lstm/master/data/"
    "miniImagenet/"
)


def _classes(path: Path) -> list[tuple[str, Images]]:
    content = pickles.read(path)
    classes: list[tuple[str, Images]] = []
    with files.fields_of(path):
        pixels = content["image_data"]
        if pixels.dtype != np.uint8 or pixels.shape[3:] != (3,):
            raise ValueError("its `image_data` are not RGB images of bytes")
        for name, listed in sorted(content["class_dict"].items()):
            rows = [range(len(pixels))[row] for row in listed]
            run = range(rows[0], rows[0] + len(rows))
            # A slice shares the pickle's gigabyte, where a list of rows would copy it.
            chosen = pixels[run.start : run.stop] if rows == list(run) else pixels[rows]
            classes.append((name, Pixels(chosen)))
    return classes


def _places(path: Path) -> dict[str, list[int]]:
    """Each class's images, by their places in it: n0153282900000005.jpg is the fifth of its class.

    The order is that of the numbers in ImageNet's own file names, as Chen et al. (2019) read it.
    """
    places = collections.defaultdict(list)
    with files.fields_of(path):
        _, *rows = csv.reader(layout.lines(path))
        for image, name in rows:
            match = re.fullmatch(rf"{re.escape(name)}(\d{{8}})\.jpg", image)
            if not match or not int(match[1]):
                raise ValueError(f"{image[:80]!r} is not named like n0153282900000005.jpg")
            places[name].append(int(match[1]) - 1)
    return dict(places)


def _number(image: str) -> int:
    match = re.search(r"_(\d+)\.\w+$", image)
    if not match:
        raise InputError(
            f"{image} is not named as ImageNet's images are, like n01532829_2.JPEG. miniImageNet "
            "chooses its images by those numbers, so restore the original class."
        )
    return int(match[1])


def _from_imagenet(options: Options) -> Plan:
    lists = [upstream.find(options, f"{split}.csv", None, _LISTS_ADDRESS) for split in _SPLITS]
    by_split = list(map(_places, lists))
    places = collections.ChainMap(*by_split)

    def choose(name: str, images: list[str]) -> list[str]:
        if name not in places:
            return []
        if max(places[name]) >= len(images):
            raise InputError(
                f"The class {name} has {len(images):,} images, but miniImageNet takes its number "
                f"{max(places[name]) + 1:,}. Use ILSVRC 2012's whole training class."
            )
        ordered = sorted(images, key=_number)
        return [ordered[place] for place in places[name]]

    images = imagenet.classes(options, choose)
    return Plan(assign(images, splits.only(list(map(sorted, by_split)), list(images))))


def plan(options: Options) -> Plan:
    folders = (options.data_root, options.data_root / "mini-imagenet")
    if not any((folder / name).exists() for folder in folders for name in _FILES):
        return _from_imagenet(options)
    root = layout.locate(options, *_FILES, wrapper="mini-imagenet")
    return Plan([_classes(root / name) for name in _FILES])
