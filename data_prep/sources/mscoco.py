"""MSCOCO 2017's training images: one crop per annotated object."""

import array
from collections.abc import Sequence

import numpy as np

from scone_tf.core.errors import check_integer
from scone_tf.system import console, files

from .. import layout, splits
from ..download import Download
from ..inputs import Box, Crops
from ..plan import Options, Plan, assign

_ADDRESS = "http://images.cocodataset.org"
_IMAGES, _INSTANCES = "train2017", "instances_train2017.json"
_GROWTH = 1.2


def downloads(source: str) -> list[Download]:
    annotations = "113a836d90195ee1f884e704da6304dfaaecff1f023f49b6ca93c4aaae470268"
    images = "69a8bb58ea5f8f99d24875f21416de2e9ded3178e903f1f7603e283b9e06d929"
    url = f"{_ADDRESS}/annotations/annotations_trainval2017.zip"
    return [
        Download(url, f"annotations/{_INSTANCES}", annotations, unless=(_INSTANCES,)),
        Download(f"{_ADDRESS}/zips/{_IMAGES}.zip", _IMAGES, images),
    ]


def _grown_span(start: float, length: float, limit: int) -> tuple[int, int]:
    # Many edges fall on halves, so any other order of these operations would move some by a pixel.
    start -= 0.5 * length * (_GROWTH - 1.0)
    return max(round(start - 0.5), 0), min(round(start + length * _GROWTH - 0.5) + 1, limit)


def grown(box: Sequence[float], size: tuple[int, int]) -> Box:
    """The pixels of a box (x, y, width, height), enlarged about its centre, within the image."""
    left, right = _grown_span(box[0], box[2], size[0])
    top, bottom = _grown_span(box[1], box[3], size[1])
    return left, top, right, bottom


def plan(options: Options) -> Plan:
    # The archive has the file in a folder; upstream has users move it out.
    moved = (options.data_root / _INSTANCES).exists()
    instances = _INSTANCES if moved else f"annotations/{_INSTANCES}"
    root = layout.locate(options, _IMAGES, instances)
    path = root / instances
    with files.fields_of(path), console.progress("Listing", None, "box", leave=False) as bar:
        listed = [(item["id"], item["name"]) for item in layout.json_items(path, "categories")]
        names = layout.keyed(listed, "the category")
        layout.keyed(((layout.checked_name(name), id_) for id_, name in listed), "the category")
        rows = {category: array.array("d") for category in names}
        for item in layout.json_items(path, "annotations"):
            x, y, width, height = item["bbox"]
            check_integer("image_id", item["image_id"], 0, 10**12)
            rows[item["category_id"]].extend((item["image_id"], x, y, width, height))
            bar.update()
    images = {}
    for category, name in names.items():
        table = np.reshape(rows.pop(category), (-1, 5))
        paths = (f"{_IMAGES}/{int(number):012}.jpg" for number in table[:, 0])
        images[name] = Crops(root, paths, table[:, 1:], grown)
    return Plan(assign(images, splits.of_benchmark(options, list(images))))
