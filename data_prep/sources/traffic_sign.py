"""Traffic Sign (GTSRB's training images): all test, shuffled within each class."""

import numpy as np

from .. import layout, splits, upstream
from ..download import Download
from ..inputs import Files
from ..plan import Options, Plan, assign

_IMAGES = "Final_Training/Images"
_CLASSES = 43
_SEED = 23


def downloads(source: str) -> list[Download]:
    url = (
        "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370/"
        "GTSRB_Final_Training_Images.zip"
    )
    return [Download(url, f"GTSRB/{_IMAGES}", unless=(_IMAGES,))]


def plan(options: Options) -> Plan:
    root = layout.locate(options, _IMAGES, wrapper="GTSRB")
    numbers = [f"{number:02}" for number in range(_CLASSES)]
    names = upstream.numbered_labels(options, "TrafficSign_labels.txt", numbers)
    images = {}
    for number, name in enumerate(names):
        folder = f"{_IMAGES}/{number:05}"
        if (root / folder).is_dir():
            frames = [file for file in layout.file_names(root, folder) if not file.endswith(".csv")]
            # Files come in runs of 30 frames of one sign, which a sequential reader must not see.
            np.random.RandomState(_SEED).shuffle(frames)
            images[name] = Files(root, frames)
    return Plan(assign(images, splits.of_benchmark(options, list(images))))
