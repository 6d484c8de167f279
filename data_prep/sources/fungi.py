"""FGVCx Fungi 2018: the competition's train and validation images together."""

from typing import Any

from scone_tf.system import files

from .. import layout, splits
from ..download import Download
from ..inputs import Files
from ..plan import Options, Plan, assign

_ADDRESS = "https://labs.gbif.org/fgvcx/2018"
_ADVICE = (
    "Fungi's host has refused downloads since December 2024, and we know of no official mirror. "
    "Its organisers are at https://github.com/visipedia/fgvcx_fungi_comp, and users discuss copies "
    "at https://github.com/google-research/meta-dataset/issues/121. `train` can run without Fungi. "
    "To convert it, you need your own copy of this archive."
)
_ANNOTATIONS = ("train.json", "val.json")
_CLASSES = 1394


def downloads(source: str) -> list[Download]:
    return [
        Download(f"{_ADDRESS}/train_val_annotations.tgz", "val.json", advice=_ADVICE),
        Download(f"{_ADDRESS}/fungi_train_val.tgz", "images", advice=_ADVICE),
    ]


def _category(entry: dict[str, Any]) -> tuple[int, str]:
    # Some species are listed twice, so the name alone would merge classes.
    return entry["id"], f"{entry['id']:04d}.{layout.checked_name(entry['name'])}"


def plan(options: Options) -> Plan:
    root = layout.locate(options, "images", *_ANNOTATIONS, wrapper="fungi")
    members: dict[str, list[str]] = {}
    for path in (root / name for name in _ANNOTATIONS):
        content = files.read_json(path)
        with files.fields_of(path):
            names = layout.keyed(map(_category, content["categories"]), "the category")
            notes = ((note["image_id"], note["category_id"]) for note in content["annotations"])
            categories = layout.keyed(notes, "a label for the image")
            for name in names.values():
                members.setdefault(name, [])
            for image in content["images"]:
                name = names[categories[image["id"]]]
                members[name].append(layout.checked_name(image["file_name"]))
    images = {name: Files(root, paths) for name, paths in members.items()}
    complete = splits.numbered(list(images), 0, _CLASSES)
    return Plan(assign(images, splits.of_benchmark(options, sorted(images), complete)))
