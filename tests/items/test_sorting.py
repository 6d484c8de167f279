"""Sorted folders: the user's files stay, and a guess stays a guess."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from scone_tf.core.box import Box
from scone_tf.core.errors import InputError
from scone_tf.items import reader
from scone_tf.items.item import NO_CLASS, Item
from scone_tf.items.sorted_folder import RECORD
from scone_tf.labelling import sorting
from tests.data.helpers import decoded, encoded, photo
from tests.data_prep.helpers import write_files

both_modes = pytest.mark.parametrize("mode", sorting.MODES)


@pytest.fixture(autouse=True)
def _photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, {f"photos/{name}/x.jpg": name for name in "abc"})
    Path("out").mkdir()


def sort(mode, *labels, by="model", photos="photos", out="out"):
    items = [
        Item(f"{photos}/{name}/x.jpg", label, by)
        for name, label in zip("abc", labels, strict=False)
    ]
    assert not sorting.sort_into(Path(out), items, mode)
    return {path.relative_to(out).as_posix(): path.read_text() for path in Path(out).glob("*/*")}


def verdicts(folder="out"):
    return {Path(x.path).read_text(): (x.label, x.labelled_by) for x in reader.read(folder)}


@both_modes
def test_sorting_touches_no_file_of_the_users(mode):
    write_files(Path("out"), {"cat/x.jpg": "mine"})
    first = {"cat/x.jpg": "mine", "cat/x-2.jpg": "a", "cat/x-3.jpg": "b", "dog/x.jpg": "c"}
    assert sort(mode, "cat", "cat", "dog") == sort(mode, "cat", "cat", "dog") == first
    assert Path("out/dog/x.jpg").is_symlink() == (mode == "link")
    Path("out/cat/x-3.jpg").unlink()
    Path("out/cat/x-3.jpg").write_text("edited")
    assert sort(mode, "dog", "dog", "dog") == {
        "cat/x.jpg": "mine", "cat/x-3.jpg": "edited", "dog/x.jpg": "c", "dog/x-2.jpg": "a",
    }  # fmt: skip
    assert verdicts()["edited"] == ("cat", "model")


def test_a_copy_is_never_replaced_by_a_link_and_keeps_its_permissions():
    os.chmod("photos/a/x.jpg", 0o600)
    sort("copy", "cat", "cat")
    sort("link", "cat", "dog")
    shutil.rmtree("photos")
    assert verdicts() == {"a": ("cat", "model"), "b": ("dog", "model")}
    assert os.stat("out/cat/x.jpg").st_mode & 0o777 == 0o600


@both_modes
@pytest.mark.parametrize("label", ["cat", "dog"])
def test_a_copy_that_has_become_the_only_picture_stays(mode, label):
    sort("copy", "cat")
    Path("photos/a/x.jpg").unlink()
    Path("photos/a/x.jpg").symlink_to(Path("out/cat/x.jpg").absolute())
    assert sort(mode, label) == {"cat/x.jpg": "a"}
    assert Path("photos/a/x.jpg").read_text() == "a"


@both_modes
def test_moving_either_folder_doubles_nothing(mode):
    first = sort(mode, "cat", "cat", "dog")
    Path("photos").rename("pics")
    assert sort(mode, "cat", "cat", "dog", photos="pics") == first
    shutil.copytree("out", "out2", symlinks=True, copy_function=shutil.copyfile)
    assert sort(mode, "cat", "cat", "dog", photos="pics", out="out2") == first
    assert {by for _, by in verdicts("out2").values()} == {"model"}


@both_modes
def test_what_a_person_moved_is_theirs_and_what_they_deleted_stays_away(mode):
    sort(mode, "cat", "cat", "dog")
    Path("out/cat/x.jpg").rename("out/dog/moved.jpg")
    Path("out/cat/x-2.jpg").unlink()
    Path("out/dog/x.jpg").rename("out/dog/renamed.jpg")
    for labels in (["cat", "cat", "dog"], ["owl", "cat", "owl"], ["dog", "cat", "dog"]):
        assert sort(mode, *labels) == {"dog/moved.jpg": "a", "dog/renamed.jpg": "c"}
        assert verdicts() == {"a": ("dog", "person"), "c": ("dog", "model")}


@both_modes
def test_renaming_a_folder_confirms_nothing(mode):
    sort(mode, "cat", "dog")
    Path("out/cat").rename("out/lynx")
    assert verdicts() == {"a": ("lynx", "model"), "b": ("dog", "model")}


@both_modes
def test_a_guess_does_not_overrule_a_persons_label(mode):
    sort(mode, "cat", NO_CLASS, "unknown", by="person")
    sort(mode, "dog", "dog", "dog")
    assert verdicts() == {
        "a": ("cat", "person"),
        "b": (NO_CLASS, "person"),
        "c": ("unknown", "person"),
    }


def test_a_link_to_a_replaced_photo_gives_it_no_label():
    sort("link", "cat", "dog", by="person")
    Path("photos/a/x.jpg").write_text("the next card's")
    assert verdicts() == {"b": ("dog", "person")}


@both_modes
def test_photos_that_swap_names_keep_their_entries_also_where_those_were_moved(mode):
    sort(mode, "cat", "dog", "dog")
    Path("out/cat/x.jpg").rename("out/dog/moved.jpg")
    Path("photos/a/x.jpg").write_text("b")
    Path("photos/b/x.jpg").write_text("a")
    assert sorted(sort(mode, "dog", "cat", "dog").values()) == ["a", "b", "c"]
    assert verdicts() == {"a": ("dog", "person"), "b": ("dog", "model"), "c": ("dog", "model")}


def test_a_moved_link_does_not_label_the_photo_that_takes_its_originals_name():
    sort("link", "cat", "dog")
    Path("out/cat/x.jpg").rename("out/dog/moved.jpg")
    Path("photos/a/x.jpg").write_text("next")
    sort("link", "cat", "dog")
    assert verdicts() == {"next": ("cat", "model"), "b": ("dog", "model")}


def test_any_label_gets_a_plain_folder_of_its_own_and_keeps_it():
    labels = ["../up", "/", "..", ".hidden", "a/b", "a:b", "cat", "Cat", "é" * 300, RECORD, "con"]
    labels += ["#recycle", "x.", "a\0"]
    items = [Item(f"{number}.jpg", label, "person") for number, label in enumerate(labels)]
    write_files(Path(), {item.path: item.label for item in items})
    for item in items:
        sorting.sort_into(Path("out"), [item], "link")
    assert sorting.sort_into(Path("out"), [*items, Item("gone.jpg", "cat", "model")], "link") == [
        "gone.jpg"
    ]
    folders = {path.name.casefold() for path in Path("out").iterdir() if path.is_dir()}
    assert len(folders) == len(labels) and "con" not in folders
    assert verdicts() == {label: (label, "person") for label in labels}


def test_a_drive_without_links_gets_copies(monkeypatch):
    def refuse(*_):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    assert sort("link", "cat", "dog") == {"cat/x.jpg": "a", "dog/x.jpg": "b"}


def test_a_sorted_folder_is_no_query_for_itself():
    sort("link", "cat")
    for query in ("out/cat", "out/cat/x.jpg", "."):
        with pytest.raises(InputError, match="Choose another --sort_into"):
            sorting.check_destination(Path("out"), [Path(query)], "--sort_into")


def test_each_box_becomes_a_file():
    Path("a.png").write_bytes(encoded(photo(0, 40, 60)))
    for label in ("cat", "dog"):
        items = [Item("a.png", label, "model", Box(x, 0, x + 0.5, 1)) for x in (0, 0.5)]
        sorting.sort_into(Path("out"), items, "link")
    assert [(x.path, x.labelled_by) for x in reader.read("out")] == [
        ("out/dog/a-2.png", "model"),
        ("out/dog/a.png", "model"),
    ]
    assert (decoded(Path("out/dog/a-2.png").read_bytes()) == photo(0, 40, 60)[:, 30:]).all()


@both_modes
def test_a_record_without_digests_still_tells_who_labelled_what(mode):
    sort(mode, "cat", "dog", "dog")
    earlier = ("path", "original", "label", "labelled_by", "mark", "format")
    entries = map(json.loads, Path("out", RECORD).read_text().splitlines())
    Path("out", RECORD).write_text(
        "".join(json.dumps({k: x[k] for k in earlier}) + "\n" for x in entries)
    )
    Path("out/dog/x.jpg").rename("out/cat/b.jpg")
    assert verdicts() == {"a": ("cat", "model"), "b": ("cat", "person"), "c": ("dog", "model")}
    assert sort(mode, "owl", "dog", "dog") == {
        "owl/x.jpg": "a",
        "cat/b.jpg": "b",
        "dog/x-2.jpg": "c",
    }
