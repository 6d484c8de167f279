"""Spoilt records, specs, tables and annotations: read right, or refused by name."""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import pytest

from data_prep import sources
from data_prep.plan import Options, Picture
from scone_tf import config
from scone_tf.core.errors import InputError
from scone_tf.data import records
from scone_tf.data.episode_config import EpisodeConfig
from scone_tf.data.sampling import EpisodeSampler
from scone_tf.data.spec import DatasetSpec, read_spec
from scone_tf.data.store import ClassStore
from scone_tf.evaluation.results import read_results
from scone_tf.items import label_table
from scone_tf.studies import definition
from scone_tf.system import files
from tests.data.helpers import plain_spec, tag, tree, write_source
from tests.data_prep.helpers import jpeg, write_files
from tests.faults.fuzzing import outcomes, spoilt_bytes, spoilt_json

NAMES = tuple("abcdef")
SPECS = {
    "plain": plain_spec([20] * 6),
    "bi-level": DatasetSpec("b", NAMES, (20,) * 6, (6, 0, 0), (("x", 3), ("y", 3))),
    "hierarchical": tree({"a": range(4), "b": range(2, 6)}, 6),
}
COCO = {
    "categories": [{"id": 1, "name": "cat"}, {"id": 3, "name": "dog"}],
    "annotations": [
        {"image_id": 1, "category_id": 1, "bbox": [1, 1, 5, 5]},
        {"image_id": 2, "category_id": 3, "bbox": [2, 2, 6.5, 4]},
    ],
}
FUNGI = {
    "categories": COCO["categories"],
    "images": [{"id": n, "file_name": f"images/{n}.jpg"} for n in (1, 2)],
    "annotations": [{"image_id": 1, "category_id": 1}, {"image_id": 2, "category_id": 3}],
}
LAYOUTS = {
    "mscoco": {
        "instances_train2017.json": json.dumps(COCO),
        **{f"train2017/{n:012}.jpg": jpeg(n) for n in (1, 2)},
    },
    "fungi": {
        "train.json": json.dumps(FUNGI),
        "val.json": json.dumps(FUNGI | {"images": []}),
        **{f"images/{n}.jpg": jpeg(n) for n in (1, 2)},
    },
    "aircraft": {
        "data/images_box.txt": "1 1 1 8 8\n2 2 2 9 9\n",
        "data/variants.txt": "A 1\nB\n",
        "data/images_variant_trainval.txt": "1 A 1\n",
        "data/images_variant_test.txt": "2 B\n",
        **{f"data/images/{n}.jpg": jpeg(n) for n in (1, 2)},
    },
}


@pytest.mark.parametrize("name", ["records.index", "1.tfrecords"])
def test_a_store_never_gives_another_image(tmp_path, name):
    folder, sizes = write_source(tmp_path / "toy", [3, 4]), [3, 4]
    everything = [(class_id, record) for class_id in (0, 1) for record in range(sizes[class_id])]
    ClassStore(folder)
    versions = spoilt_bytes((folder / name).read_bytes(), 300)

    def read():
        store = ClassStore(folder)
        return [store.image(*place) for place in everything]

    for _, found in outcomes(folder / name, versions, read, str(folder)):
        assert found == [tag(*place) for place in everything]


@pytest.mark.parametrize("kind", SPECS)
def test_a_spec_that_opens_says_what_its_file_says(tmp_path, kind):
    path, original = tmp_path / "dataset_spec.json", SPECS[kind].to_json("")
    for data, spec in outcomes(path, spoilt_json(original, 8, 200), lambda: read_spec(path)):
        given = json.loads(data)
        assert spec.to_json("")["class_names"] == given["class_names"]
        if kind != "hierarchical":
            assert spec.to_json("")["images_per_class"] == given["images_per_class"]
        spec.fingerprint()
        try:
            plan = EpisodeSampler("toy", spec, "train", EpisodeConfig(min_way=2), 0)(0)
        except InputError:
            continue
        assert (plan.image_records < np.take(spec.images_per_class, plan.image_classes)).all()


def test_a_table_keeps_its_sound_lines(tmp_path):
    write_files(tmp_path, {f"{n}.jpg": "" for n in range(6)})
    pairs = [(f"{n}.jpg", f"class {n}, adult") for n in range(6)]
    text = "path,label\n" + "".join(f'{name},"{label}"\n' for name, label in pairs)
    path = tmp_path / "labels.csv"

    def read():
        return label_table.read(label_table.LabelTable(path), tmp_path).examples()

    for data, rows in outcomes(path, spoilt_bytes(text.encode(), 400), read):
        found = {(os.path.basename(row.path), row.label) for row in rows}
        lines = data.splitlines()
        intact = {
            pair
            for line, pair in zip(text.splitlines()[1:], pairs, strict=True)
            if line.encode() in lines
        }
        # A spoilt line may give what it now says, but it must not cost another line.
        assert intact <= found and len(found - intact) <= len(lines) - len(intact), data


@pytest.mark.parametrize(
    ("source", "name"),
    [(source, name) for source in LAYOUTS for name in LAYOUTS[source] if name[-4:] != ".jpg"],
)
def test_annotations_give_a_plan_or_a_message(tmp_path, source, name):
    text = LAYOUTS[source][name]
    write_files(tmp_path, LAYOUTS[source])
    is_json = name.endswith(".json")
    versions = (
        spoilt_json(json.loads(text), 12, 100) if is_json else spoilt_bytes(text.encode(), 150)
    )

    def read():
        plan = sources.load(source).plan(Options(source, tmp_path, tmp_path, source))
        spec = plan.spec(source, [len(images) for _, images in plan.classes])
        for _, images in plan.classes:
            images.fingerprint()
        return spec, [list(images.read()) for _, images in plan.classes]

    for _, (spec, classes) in outcomes(tmp_path / name, versions, read, str(tmp_path)):
        assert tuple(map(len, classes)) == spec.images_per_class
        origins = [each.origin for found in classes for each in found if isinstance(each, Picture)]
        assert all((tmp_path / origin).is_file() for origin in origins)


@pytest.mark.parametrize(
    ("source", "name", "old", "new"),
    [
        ("mscoco", "instances_train2017.json", '"dog"', '"cat"'),
        ("mscoco", "instances_train2017.json", '"image_id": 2', '"image_id": 1.5'),
        ("fungi", "train.json", '"image_id": 2', '"image_id": 1'),
        ("fungi", "train.json", '"id": 3,', '"id": 3, "id": 1,'),
        ("aircraft", "data/images_box.txt", "2 2 2", "1 2 2"),
    ],
)
def test_annotations_that_contradict_themselves_are_refused(tmp_path, source, name, old, new):
    write_files(tmp_path, LAYOUTS[source] | {name: LAYOUTS[source][name].replace(old, new)})
    with pytest.raises(InputError, match=rf"{Path(name).name}.*(twice|whole number)"):
        sources.load(source).plan(Options(source, tmp_path, tmp_path, source))


def test_a_study_file_is_read_or_refused(tmp_path):
    path, original = tmp_path / "study.toml", config.find_config("studies/shots_small.toml")
    versions = spoilt_bytes(original.read_bytes(), 300)
    for _, study in outcomes(path, versions, lambda: definition.read(path)):
        assert all(study.method(name) for method in study.methods for name in method.parents)


@pytest.mark.parametrize(
    "read",
    [
        read_spec,
        read_results,
        definition.read,
        lambda path: label_table.read(label_table.LabelTable(path)),
        sources.load("aircraft").layout.lines,
    ],
)
def test_huge_and_endless_files_are_refused_unread(tmp_path, read):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(files.MAX_TEXT_BYTES + 1)
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (("huge", "larger than"), ("pipe", "not a regular file")):
        with pytest.raises(InputError, match=cause):
            read(tmp_path / name)


def test_a_hierarchy_that_would_fill_the_memory_is_refused(tmp_path):
    content = SPECS["hierarchical"].to_json("")
    chain = {f"n{i}": [f"leaf{i}", f"n{i + 1}"] for i in range(3300)}
    chain |= {name: [] for name in ("n3300", *(f"leaf{i}" for i in range(3300)))}
    nodes = [{"wn_id": name, "words": "", "children_ids": below} for name, below in chain.items()]
    content["split_subgraphs"]["TRAIN"] = nodes
    files.write_json(tmp_path / "spec", content)
    with pytest.raises(InputError, match="span over 5,000,000"):
        read_spec(tmp_path / "spec")


def test_compressed_records_are_called_so(tmp_path):
    path = write_source(tmp_path / "toy", [3]) / "0.tfrecords"
    path.write_bytes(gzip.compress(path.read_bytes()))
    with pytest.raises(InputError, match="compressed with gzip"):
        records.scan(path)
