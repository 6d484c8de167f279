"""Class folders, split folders and tables, as `--support` and `fit` take them."""

import os
import subprocess

import pytest

from scone_tf.core.errors import InputError
from scone_tf.items import listing, reader
from scone_tf.items.label_table import LabelTable
from tests.data_prep.helpers import tar, write_files
from tests.items.helpers import rows


def layout(root, paths, **tables):
    write_files(root, dict.fromkeys(paths, "x") | tables)
    return reader.read(root)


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
    assert set(rows(found, tmp_path)) == set(expected)
    assert [origin for origin, _ in found.rejected] == ["to_predict"]


@pytest.mark.parametrize(
    "classes",
    [("bullet_train", "test_tube"), ("freight train", "steam train"), ("train", "bus", "contest")],
)
def test_classes_may_sound_like_splits(tmp_path, classes):
    found = layout(tmp_path, [f"{name}/{n}/1.jpg" for n, name in enumerate(classes)])
    assert {(row.label, row.split) for row in found} == {(name, None) for name in classes}
    assert not found.warnings


def test_splits_under_unknown_names_get_a_warning(tmp_path):
    found = layout(tmp_path, [f"{a}/{b}/1.jpg" for a in ("lernen", "prüfen") for b in "xy"])
    assert "'x', 'y' recur" in found.warnings[0]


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
    assert rows(found, tmp_path) == [
        ("test/3.png", "7", "test"),
        ("train/1.jpg", "dog", "train"),
        ("val/images/2.JPEG", "cat", "valid"),
    ]


def test_two_spellings_of_an_accent_are_one_class(tmp_path):
    found = layout(tmp_path, ["café/1.jpg", "cafe\u0301/2.jpg", "the\u0301/1.jpg"])
    assert [item.label for item in found] == ["café", "café", "the\u0301"]
    assert reader.read(tmp_path, classes=["thé"]).items[-1].label == "thé"


def test_folders_that_link_to_each_other_are_listed_once(tmp_path):
    names = [f"c{n}" for n in range(12)]
    layout(tmp_path, [f"{name}/1.jpg" for name in names])
    for name in names:
        for other in names:
            (tmp_path / name / f"a link to {other}").symlink_to(tmp_path / other)
    expected = {name: [tmp_path / name / "1.jpg"] for name in sorted(names)}
    assert [(x.label, x.path) for x in reader.read(tmp_path)] == [
        (k, str(v[0])) for k, v in expected.items()
    ]
    assert listing.list_files(tmp_path) == [paths[0] for paths in expected.values()]


@pytest.mark.slow
def test_a_very_deep_folder_is_listed(tmp_path):
    path = str(tmp_path)
    try:
        for _ in range(1100):
            os.mkdir(path := path + "/d")
        open(path + "/1.jpg", "w").close()
        assert [item.path for item in reader.queries(tmp_path)] == [path + "/1.jpg"]
    finally:
        subprocess.run(["rm", "-r", tmp_path / "d"], check=True)  # Python's own would recurse.


def test_an_archive_in_place_of_a_folder_is_to_be_unpacked(tmp_path):
    write_files(tmp_path, {"pets.tgz": tar({"a/1.jpg": b"x"})})
    for find in (reader.read, reader.queries):
        with pytest.raises(InputError, match="Unpack it"):
            find(tmp_path / "pets.tgz")


@pytest.mark.parametrize(
    "name", ["#recycle", "@Recycle", "#snapshot", "@Recently-Snapshot", "x.lrdata"]
)
def test_a_programs_own_folder_holds_neither_a_class_nor_photos(tmp_path, name):
    found = layout(tmp_path, ["a/1.jpg", "b/1.jpg", f"{name}/a/2.jpg", f"b/{name}/3.jpg"])
    assert rows(found, tmp_path) == [("a/1.jpg", "a", None), ("b/1.jpg", "b", None)]
    photos = reader.queries(tmp_path)
    assert len(photos) == 2 and not found.rejected
    assert photos.notes[0].count(name) == found.notes[0].count(name) == 2


def test_a_photo_library_gives_its_originals(tmp_path):
    inside = ["originals/A/1.jpeg", "resources/derivatives/1_c.jpeg", "database/x.db", "Info.plist"]
    write_files(tmp_path / "Field.photoslibrary", dict.fromkeys(inside, "x"))
    assert [row[0] for row in rows(reader.queries(tmp_path), tmp_path)] == [
        "Field.photoslibrary/originals/A/1.jpeg"
    ]


@pytest.mark.parametrize("name", ["_unlabeled", "Unlabeled", "unlabelled"])
def test_a_folder_of_unlabelled_images_is_no_class_but_unknown_is(tmp_path, name):
    found = layout(tmp_path, ["a/1.jpg", "unknown/1.jpg", f"{name}/1.jpg"])
    assert [item.label for item in found.examples()] == ["a", "unknown"]
    assert name in found.notes[0]


def test_folders_that_differ_in_case_stay_classes_with_a_warning(tmp_path):
    found = layout(tmp_path, ["fox/1.jpg", "Fox/1.jpg", "deer/1.jpg", "deer /1.jpg"])
    assert len({item.label for item in found}) == 4
    assert "'Fox' and 'fox', 'deer' and 'deer '" in found.warnings[0]


def test_classes_that_lie_deeper_are_offered_and_can_be_taken(tmp_path):
    taxa = layout(tmp_path / "taxa", ["Aves/owl/1.jpg", "Aves/wren/1.jpg", "Mammalia/fox/1.jpg"])
    assert "--class_level=2" in taxa.notes[0] and not taxa.warnings
    paths = ["A/fox/1.jpg", "A/deer/1.jpg", "B/boar/1.jpg", "B/fox/x/1.jpg", "C/deer/1.jpg"]
    assert "'deer', 'fox' recur" in layout(tmp_path / "sites", paths).warnings[0]
    found = reader.read(LabelTable(tmp_path / "sites", class_level=2))
    assert rows(found, tmp_path / "sites") == [(x, x.split("/")[1], None) for x in sorted(paths)]
    assert not found.warnings


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        ("JPEGImages/1.jpg Annotations/1.xml ImageSets/a.txt", "Pascal VOC.*as COCO, YOLO or CSV"),
        ("1.jpg 1.json 2.jpg 2.json", "LabelMe.*as COCO, YOLO or CSV"),
        ("train2017/1.jpg val2017/1.jpg annotations/coco.json", "coco.json. Give that file"),
        ("images/1.jpg coco.json", "coco.json. Give that file"),
    ],
)
def test_annotations_are_no_class_and_their_format_is_named(tmp_path, files, advice):
    write_files(tmp_path, {x: '{"images": []}' if "coco" in x else "{}" for x in files.split()})
    with pytest.raises(InputError, match=advice):
        reader.read(tmp_path)


def test_a_folder_that_may_mean_no_label_is_a_class_with_a_warning(tmp_path):
    folders = ["labels", "unknown", "To sort", "not_labelled", "Unlabeled images", "trashbox"]
    sidecars = {f"{name}/1.{ending}": name for name in folders for ending in ("jpg", "json")}
    found = reader.read(write_files(tmp_path, sidecars))
    assert {item.label for item in found} == set(folders[:3])
    assert [warning.split(" is ")[0] for warning in found.warnings] == ["'To sort'"]
