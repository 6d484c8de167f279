"""FGVCx Fungi 2018: the competition's train and validation images together."""

from scone_tf import files

from .. import layout, splits
from ..download import Download
from ..inputs import Files
from ..plan import Options, Plan, assign

_ADDRESS = "https://labs.gbif.org/fgvcx/2018"
_ANNOTATIONS = ("train.json", "val.json")


def downloads(source: str) -> list[Download]:
    return [
        Download(f"{_ADDRESS}/train_val_annotations.tgz", "val.json"),
        Download(f"{_ADDRESS}/fungi_train_val.tgz", "images"),
    ]


def plan(options: Options) -> Plan:
    root = layout.locate(options, "images", *_ANNOTATIONS, wrapper="fungi")
    members: dict[str, list[str]] = {}
    for path in (root / name for name in _ANNOTATIONS):
        content = files.read_json(path)
        with files.fields_of(path):
            # Some species are listed twice, so the name alone would merge classes.
            names = {c["id"]: f"{c['id']:04}.{c['name']}" for c in content["categories"]}
            categories = {note["image_id"]: note["category_id"] for note in content["annotations"]}
            for name in names.values():
                members.setdefault(name, [])
            for image in content["images"]:
                members[names[categories[image["id"]]]].append(image["file_name"])
    images = {name: Files(root, paths) for name, paths in members.items()}
    return Plan(assign(images, splits.of_benchmark(options, sorted(images))))
