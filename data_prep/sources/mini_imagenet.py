"""miniImageNet, from the three pickles of Ren et al. (2018)."""

from pathlib import Path

import numpy as np

from scone_tf.system import files

from .. import layout, pickles
from ..inputs import Pixels
from ..plan import Images, Options, Plan

_FILES = [f"mini-imagenet-cache-{split}.pkl" for split in ("train", "val", "test")]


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


def plan(options: Options) -> Plan:
    root = layout.locate(options, *_FILES, wrapper="mini-imagenet")
    return Plan([_classes(root / name) for name in _FILES])
