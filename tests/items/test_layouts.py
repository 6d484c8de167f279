"""Class folders, split folders and tables, as `--support` and `fit` take them."""

import csv
import io
import os
import subprocess

import numpy as np
import pytest
import tensorflow as tf

from scone_tf.core.errors import InputError
from scone_tf.items import class_folders, listing
from scone_tf.labelling import folders, inputs
from scone_tf.system import spreadsheet
from tests.data_prep.helpers import tar, write_files


def layout(root, paths, **tables):
    write_files(root, dict.fromkeys(paths, "x") | tables)
    return class_folders.read(root)[0]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("Train Data", "Testing-Images"),
        ("trainset", "TestSet"),
        ("train2017", "test2017"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train/images", "test/images"),
    ],
)
def test_splits_are_known_by_any_usual_name(tmp_path, train, test):
    paths = [f"{split}/{name}/1.jpg" for split in (train, test) for name in ("cat", "dog")]
    found = layout(tmp_path, [*paths, "to_predict/1.jpg"])
    expected = zip(paths, ["cat", "dog"] * 2, ["train", "train", "test", "test"], strict=True)
    assert set(found.rows) == set(expected)
    assert [origin for origin, _ in found.rejected] == ["to_predict"]


@pytest.mark.parametrize(
    "classes",
    [("bullet_train", "test_tube"), ("freight train", "steam train"), ("train", "bus", "contest")],
)
def test_classes_may_sound_like_splits(tmp_path, classes):
    found = layout(tmp_path, [f"{name}/{n}/1.jpg" for n, name in enumerate(classes)])
    assert {(row.label, row.split) for row in found.rows} == {(name, None) for name in classes}
    assert not found.warnings


def test_splits_under_unknown_names_get_a_warning(tmp_path):
    found = layout(tmp_path, [f"{a}/{b}/1.jpg" for a in ("lernen", "prüfen") for b in "xy"])
    assert "the others are splits" in found.warnings[0]


def test_splits_without_classes_are_refused(tmp_path):
    with pytest.raises(InputError, match="are splits, but hold no class folders"):
        layout(tmp_path, ["train/1.jpg", "test/1.jpg"])


def test_a_split_may_have_a_table_in_place_of_class_folders(tmp_path):
    tables = {
        "train/_classes.csv": "filename, cat, dog\n1.jpg, 0, 1\n",
        "val/val_annotations.txt": "2.JPEG\tcat\t0\t0\t9\t9\n",
        "test/metadata.jsonl": '{"file_name": "3.png", "label": 7}\n',
    }
    found = layout(tmp_path, ["train/1.jpg", "val/images/2.JPEG", "test/3.png"], **tables)
    assert sorted(found.rows) == [
        ("test/3.png", "7", "test"),
        ("train/1.jpg", "dog", "train"),
        ("val/images/2.JPEG", "cat", "valid"),
    ]


def test_support_pools_splits_and_says_so(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(folders.console.log, "propagate", True)
    layout(tmp_path, ["train/a/1.jpg", "train/b/1.jpg", "test/a/2.jpg"])
    assert sorted(folders.examples(tmp_path, 2)[1]) == ["a", "a", "b"]
    assert "are splits, not classes" in caplog.text


def test_two_spellings_of_an_accent_are_one_class(tmp_path):
    layout(tmp_path, ["café/1.jpg", "cafe\u0301/2.jpg", "the\u0301/1.jpg"])
    sizes = {name: len(paths) for name, paths in folders.class_folders(tmp_path).items()}
    assert sizes == {"café": 2, "the\u0301": 1}
    assert inputs.listed([b"", b""], ["thé", "x"], ["the\u0301"])[1] == ["the\u0301", "x"]


def test_folders_that_link_to_each_other_are_listed_once(tmp_path):
    names = [f"c{n}" for n in range(12)]
    layout(tmp_path, [f"{name}/1.jpg" for name in names])
    for name in names:
        for other in names:
            (tmp_path / name / f"a link to {other}").symlink_to(tmp_path / other)
    expected = {name: [tmp_path / name / "1.jpg"] for name in sorted(names)}
    assert folders.class_folders(tmp_path) == expected
    assert listing.list_files(tmp_path) == [paths[0] for paths in expected.values()]


@pytest.mark.slow
def test_a_very_deep_folder_is_listed(tmp_path):
    path = str(tmp_path)
    try:
        for _ in range(1100):
            os.mkdir(path := path + "/d")
        open(path + "/1.jpg", "w").close()
        assert folders.queries(tmp_path) == [path + "/1.jpg"]
    finally:
        subprocess.run(["rm", "-r", tmp_path / "d"], check=True)  # Python's own would recurse.


def test_an_archive_in_place_of_a_folder_is_to_be_unpacked(tmp_path):
    write_files(tmp_path, {"pets.tgz": tar({"a/1.jpg": b"x"})})
    for find in (folders.class_folders, folders.queries):
        with pytest.raises(InputError, match="Unpack it"):
            find(tmp_path / "pets.tgz")


@pytest.mark.parametrize(
    ("separator", "encoding"), [(",", "utf-8"), (";", "cp1252"), ("\t", "utf-16")]
)
def test_corrected_predictions_are_examples(tmp_path, monkeypatch, separator, encoding):
    monkeypatch.chdir(tmp_path)
    labels = {"=1.jpg": "-grün", "x/a;=1+1.jpg": "owl", "x/b.jpg": "unknown", "x/c.jpg": ""}
    ours = spreadsheet.csv_line(["path", "label", "score", "distance", "labelled_by"])
    for path, label in labels.items():
        cells = [spreadsheet.as_text(path, "./"), spreadsheet.as_text(label), "0.5", "1", "model"]
        ours += spreadsheet.csv_line(cells)
    assert '"x/a;=1+1.jpg"' in ours
    saved = io.StringIO()
    csv.writer(saved, delimiter=separator).writerows(csv.reader(io.StringIO(ours)))
    write_files(
        tmp_path, dict.fromkeys(labels, "x") | {"out/a.csv": saved.getvalue().encode(encoding)}
    )
    paths, names = inputs.listed("out/a.csv", None, ())
    assert dict(zip(map(str, paths), names, strict=True)) == dict(list(labels.items())[:2])
    last = folders.table_rows("out/a.csv")[-1]
    assert (last.label, last.cells) == ("unknown", {"labelled_by": "model", "score": "0.5"})


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (tf.constant([2, 0, 1]), [2, 0, 1]),
        (np.uint8([[2], [0], [1]]), [2, 0, 1]),
        ([[2], [0], [1]], [2, 0, 1]),
        (list(tf.constant([2, 0, 1])), [2, 0, 1]),
        (tf.constant([["grün"], ["a"], ["a"]]), ["grün", "a", "a"]),
    ],
)
def test_labels_may_be_tensors_or_columns(labels, expected):
    names = inputs.listed(np.zeros((3, 8, 9)), labels, ())[1]
    assert names == expected and type(names[0]) is type(expected[0])


def test_one_hot_labels_are_refused_by_their_shape():
    with pytest.raises(InputError, match=r"shape \(3,\).*argmax"):
        inputs.listed(np.zeros((3, 8, 9)), np.eye(3, dtype=int), ())


def test_three_planes_stay_a_batch_but_the_order_of_axes_is_named(caplog, monkeypatch):
    monkeypatch.setattr(folders.console.log, "propagate", True)
    assert len(inputs.as_sources(np.zeros((5, 8, 9)))) == 5
    assert len(inputs.listed(np.zeros((3, 8, 9)), [0, 1, 1], ())[0]) == 3 and not caplog.text
    assert len(inputs.as_sources(np.zeros((3, 8, 9)))) == 3 and "channels first" in caplog.text
