import json

import pytest

from scone_tf.core.errors import InputError
from scone_tf.data.spec import DatasetSpec, read_spec


def node(name, children=(), parents=()):
    return {
        "wn_id": name,
        "words": name.upper(),
        "children_ids": [*children],
        "parents_ids": [*parents],
    }


COMMON = {"name": "toy", "path": "anything", "file_pattern": "{}.tfrecords"}
PLAIN = COMMON | {
    "__class__": "DatasetSpecification",
    "classes_per_split": {"TEST": 2, "TRAIN": 10, "VALID": 0},
    "images_per_class": {key: int(key) + 2 for key in sorted(map(str, range(12)))},
    "class_names": {key: f"c{key}" for key in sorted(map(str, range(12)))},
}
BILEVEL = COMMON | {
    "__class__": "BiLevelDatasetSpecification",
    "superclasses_per_split": {"TRAIN": 2, "VALID": 0, "TEST": 1},
    "classes_per_superclass": {"0": 2, "1": 1, "2": 1},
    "superclass_names": {"0": "A", "1": "B", "2": "C"},
    "images_per_class": dict.fromkeys("0123", 20),
    "class_names": {"0": "A-1", "1": "A-2", "2": "B-1", "3": "C-1"},
}
DIAMOND = [  # y has two parents.
    node("a", "xy", "r"), node("b", "yz", "r"), node("r", "ab"),
    node("x", parents="a"), node("y", parents="ab"), node("z", parents="b"),
]  # fmt: skip
HIERARCHICAL = COMMON | {
    "__class__": "HierarchicalDatasetSpecification",
    "split_subgraphs": {"TRAIN": DIAMOND, "VALID": [], "TEST": [node("t")]},
    "images_per_class": {
        "TRAIN": {"a": 30, "b": 60, "r": 70, "x": 10, "y": 20, "z": 40},
        "VALID": {},
        "TEST": {"t": 5},
    },
    "class_names": dict(zip("0123", "xyzt", strict=True)),
}


@pytest.mark.parametrize("content", [PLAIN, BILEVEL, HIERARCHICAL], ids=lambda c: c["__class__"])
def test_each_kind_is_written_as_it_was_read(content):
    assert DatasetSpec.from_json(content).to_json("anything") == content


def test_ids_are_ordered_as_numbers():
    spec = DatasetSpec.from_json(PLAIN)
    assert spec.images_per_class == tuple(range(2, 14))
    assert [spec.class_names[i] for i in spec.classes("test")] == ["c10", "c11"]


def test_superclasses_own_runs_of_classes():
    spec = DatasetSpec.from_json(BILEVEL)
    assert spec.classes_per_split == (3, 0, 1)
    assert spec.superclass_members("train") == [("A", range(2)), ("B", range(2, 3))]


def test_the_leaves_of_a_hierarchy_are_its_classes():
    spec = DatasetSpec.from_json(HIERARCHICAL)
    assert (spec.classes_per_split, spec.images_per_class) == ((3, 0, 1), (10, 20, 40, 5))


def test_upstreams_specs_are_written_as_they_were_read(real_data):
    paths = sorted(real_data("meta_dataset").glob("*_dataset_spec.json"))
    assert len(paths) == 11
    for path in paths:
        content = json.loads(path.read_text())
        assert read_spec(path).to_json(content["path"]) == content


def subgraphs(train, test):
    return HIERARCHICAL | {"split_subgraphs": {"TRAIN": train, "VALID": [], "TEST": test}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (PLAIN | {"__class__": "Other"}, "no kind of spec"),
        (PLAIN | {"file_pattern": "{}_{}.tfrecords"}, "file_pattern"),
        (PLAIN | {"classes_per_split": {"TRAIN": 3, "VALID": 0, "TEST": 0}}, "hold 3 classes"),
        (PLAIN | {"images_per_class": PLAIN["images_per_class"] | {"0": -1}}, "whole number"),
        ({key: value for key, value in PLAIN.items() if key != "class_names"}, "class_names"),
        (BILEVEL | {"classes_per_superclass": {"0": 4}}, "do not add up"),
        (subgraphs(DIAMOND, [node("x")]), "in two splits"),
        (subgraphs([node("a", "b"), node("b", "a")], []), "cycle"),
        (subgraphs([node("a", "q")], []), "no node 'q'"),
        ([], "no JSON object"),
    ],
)
def test_a_faulty_spec_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "dataset_spec.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=f"dataset_spec.json.*{cause}"):
        read_spec(tmp_path / "dataset_spec.json")


def test_a_pickled_spec_is_not_loaded(tmp_path):
    (tmp_path / "dataset_spec.pkl").write_bytes(b"anything")
    with pytest.raises(InputError, match="convert_from_pkl"):
        read_spec(tmp_path / "dataset_spec.json")
