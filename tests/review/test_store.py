import contextlib
import secrets
import sqlite3
import stat

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scone_tf import InputError
from scone_tf.items import item
from scone_tf.items.item import NO_CLASS, Item
from scone_tf.review import database, merging
from scone_tf.review.store import AUDIT, NONE, UPHELD, Choice, Drawing, File, Store

FORMAT_1 = """
CREATE TABLE classes (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE);
CREATE TABLE labels (image TEXT PRIMARY KEY, class INTEGER NOT NULL);
CREATE TABLE upheld (image TEXT PRIMARY KEY, class INTEGER NOT NULL);
CREATE TABLE paths (image TEXT PRIMARY KEY, path BLOB NOT NULL);
CREATE TABLE imports (image TEXT PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE changes (id INTEGER PRIMARY KEY AUTOINCREMENT, edits TEXT NOT NULL);
INSERT INTO classes VALUES (1, 'cat'), (3, 'grün'), (4, 'unused');
INSERT INTO labels VALUES ('a', 1), ('b', 3), ('c', 0), ('d', 3);
INSERT INTO upheld VALUES ('a', 1), ('b', 1);
INSERT INTO paths VALUES ('a', x'61'), ('b', x'62'), ('c', x'63'), ('d', x'ff');
INSERT INTO imports VALUES ('a', 'cat'), ('b', 'cat'), ('c', 'Unknown');
PRAGMA application_id = 1935896430;
PRAGMA user_version = 1;
"""


def opened(path):
    store = Store(path)
    store.note({image: File(f"{image}.jpg") for image in "abcd"})
    return store


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(opened(tmp_path / "labels.sqlite")) as found:
        yield found


def new():
    return secrets.token_hex(8)


def label(store, images, target, action=None, why="next"):
    choices = {image: Choice(store.labels.get(image), target, why) for image in images}
    return store.decide(action or new(), choices)


def named(store):
    return {image: store.classes.get(number, "none") for image, number in store.labels.items()}


def everything(store):
    return dict(store.classes), dict(store.labels), dict(store.decisions), dict(store.digits)


def merge(store, labels, source="table", export=None, by=item.PERSON):
    columns = {merging.EXPORT_COLUMN: export} if export else {}
    rows = {image: Item(None, name, by, columns=columns) for image, name in labels.items()}
    return merging.merge(store, source, rows)


NAMES, NUMBERS = st.sampled_from(["cat", "Cat", "dog"]), st.integers(1, 3)
STEPS = st.one_of(
    st.tuples(st.just("label"), st.sets(st.sampled_from("abcd"), min_size=1), NAMES),
    st.tuples(st.just("label"), st.just("ab"), st.sampled_from([None, NONE, 1, 2])),
    st.tuples(st.just("add_class"), NAMES),
    st.tuples(st.just("rename_class"), NUMBERS, NAMES),
    st.tuples(st.just("remove_class"), NUMBERS, NUMBERS | st.none(), st.just(99)),
)


@settings(max_examples=20)
@given(st.lists(STEPS, min_size=8, max_size=16))
def test_every_change_is_on_the_disk_and_can_be_undone_and_redone(tmp_path_factory, steps):
    store, history = opened(tmp_path_factory.mktemp("store") / "labels"), []
    for method, *arguments in steps:
        before, action = everything(store), new()
        try:
            if method == "label":
                change = label(store, *arguments, action).change
            else:
                change = getattr(store, method)(action, *arguments).change
        except InputError:
            change = None
        assert (change is None) == (everything(store) == before)
        if change is not None:
            history.append((action, before))
    final = everything(store)
    assert everything(Store(store.path)) == final
    for action, before in reversed(history):
        store.set_undone(new(), action, True)
        assert everything(store) == before
    for action, _ in history:
        store.set_undone(new(), action, False)
    assert everything(store) == everything(Store(store.path)) == final


def test_an_action_that_arrives_again_is_not_done_again(store):
    first = label(store, "a", "cat", "first")
    store.set_undone("undo", "first", True)
    assert label(store, "a", "cat", "first") == first
    assert named(store) == {}
    store.set_undone("redo", "first", False)
    store.set_undone("undo", "first", True)
    assert named(store) == {"a": "cat"}


def test_a_stale_tab_changes_nothing_that_another_has_labelled(store):
    label(store, "a", "cat")
    stale = {image: Choice(None, "dog", "next") for image in "ab"}
    assert store.decide(new(), stale)[1:] == (1, 1)
    assert named(store) == {"a": "cat", "b": "dog"}


def test_undo_and_redo_never_take_another_tabs_decision(store):
    label(store, "abc", "cat", "one")
    store.decide("two", {"a": Choice(None, "cat", "confirmed")})
    assert store.set_undone(new(), "one", True)[1:] == (2, 1)
    assert named(store) == {"a": "cat"}
    store.set_undone(new(), "two", True)
    assert (named(store), store.classes) == ({}, {})
    label(store, "b", "dog")
    store.set_undone(new(), "one", False)
    assert named(store) == {"a": "cat", "b": "dog", "c": "cat"}


def test_deleting_a_class_takes_no_label_unseen(store):
    label(store, "a", "cat")
    seen = store.last_change
    store.remove_class("delete", 1, None, seen)
    store.set_undone(new(), "delete", True)
    label(store, "b", "cat")
    with pytest.raises(InputError, match="meanwhile"):
        store.remove_class(new(), 1, None, seen)
    with pytest.raises(InputError, match="meanwhile"):
        store.set_undone(new(), "delete", False)
    assert named(store) == {"a": "cat", "b": "cat"}


def test_digits_stay_with_their_classes(store):
    for name in ("cat", "dog", "eel"):
        store.add_class(new(), name)
    store.remove_class("merge", 1, 2, 99)
    assert store.digits == {2: 2, 3: 3}
    store.add_class(new(), "fox")
    store.set_undone(new(), "merge", True)
    assert store.digits == {2: 2, 3: 3, 4: 1}


@pytest.mark.parametrize(
    "name", ["", " ", "\u200b", "a\0", "\ud800", "Unknown", "No class", "x" * 201, "cat"]
)
def test_unusable_names_are_refused(store, name):
    store.add_class(new(), "cat")
    with pytest.raises(InputError):
        store.add_class(new(), name)
    assert store.classes == {1: "cat"}


def test_imported_names_stay_as_they_are_spelt(store):
    merge(store, {"a": "A", "b": "a", "c": "Unknown", "d": NO_CLASS})
    assert named(store) == {"a": "A", "b": "a", "c": "Unknown", "d": "none"}


def test_a_table_is_merged_against_its_own_export(store):
    label(store, "abcd", "cat")
    store.record_export("first", named(store))
    label(store, "ab", "dog")
    store.record_export("second", named(store))
    table = {"a": "cat", "b": "eel", "c": "eel", "d": None}
    done = merge(store, table, export="first")
    assert named(store) == {"a": "dog", "b": "dog", "c": "eel"}
    assert (done.before, done.new_classes) == ({"c": 1, "d": 1}, ["eel"])
    assert store.conflicts() == Store(store.path).conflicts() == {"b": "eel"}

    store.set_undone(new(), done.action, True)
    assert (named(store)["c"], named(store)["d"], store.conflicts()) == ("cat", "cat", {})
    merge(store, table, export="first")
    label(store, "bc", "dog")
    assert merge(store, table, export="first").change is None
    assert store.conflicts() == {}
    merge(store, {"a": "cat"}, "other table", "second")
    assert named(store) == {"a": "cat", "b": "dog", "c": "dog"}


def test_the_first_examples_again_revert_nothing_and_split_no_class(store):
    examples = {"a": "cat", "b": "cat", "c": "dog"}
    merge(store, examples, "examples")
    store.rename_class(new(), 1, "lynx")
    label(store, "a", "dog")
    store.record_export("first", named(store))
    merge(store, named(store) | {"c": "lynx"}, export="first")
    merge(store, examples, "moved examples")
    merge(store, examples | {"d": "cat"}, "examples")
    assert named(store) == {"a": "dog", "b": "lynx", "c": "lynx", "d": "lynx"}
    assert (sorted(store.classes.values()), store.conflicts()) == (["dog", "lynx"], {})


def test_a_strangers_table_overrules_nothing_and_a_guess_never_does(store):
    label(store, "a", "cat")
    merge(store, {"a": "eel", "b": "eel"}, "guesses", by=item.ACCEPTED)
    assert (store.decisions["b"].why, store.conflicts()) == ("accepted", {})
    merge(store, {"a": "dog", "b": "dog"})
    assert (named(store), store.conflicts()) == ({"a": "cat", "b": "dog"}, {"a": "dog"})


def test_an_audits_answers_are_held_back_until_the_next_other_change(store):
    label(store, "a", "cat")
    store.begin_audit(new(), Drawing(["b", "c"], np.array([1, 0]), np.ones(2), {1: 1}, 2, 7))
    label(store, "b", "dog", why=AUDIT)
    label(store, "c", None, why=AUDIT)
    assert store.held_answers() == {"b", "c"}
    label(store, "b", "cat")
    store.carry_over({"b": "b2"})
    drawing = Store(store.path).drawing()
    assert (drawing.images, drawing.known, drawing.seed) == (["b2", "c"], {1: 1}, 7)
    assert (store.answers(drawing), store.held_answers()) == ({"b2": 2, "c": None}, set())


def test_a_store_of_format_1_opens_whole(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "old")) as old:
        old.executescript(FORMAT_1)
    Store(tmp_path / "old").close()
    store = Store(tmp_path / "old")
    assert named(store) == {"a": "cat", "b": "grün", "c": "none", "d": "grün"}
    assert (store.classes[4], store.digits) == ("unused", {1: 1, 3: 2, 4: 3})
    assert [image for image, each in store.decisions.items() if each.why == UPHELD] == ["a"]
    assert store.files["d"].path == "\udcff"
    merge(store, {"a": "eel", "b": "cat", "c": NO_CLASS})
    assert named(store) == {"a": "eel", "b": "grün", "c": "none", "d": "grün"}


def test_the_file_is_private(store):
    assert stat.S_IMODE(store.path.stat().st_mode) == 0o600


def test_a_locked_store_is_not_called_damaged_and_takes_the_change_later(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_SECONDS_FOR_A_LOCK", 0)
    store = opened(tmp_path / "labels")
    with contextlib.closing(sqlite3.connect(store.path, isolation_level=None)) as viewer:
        viewer.execute("BEGIN EXCLUSIVE")
        with pytest.raises(InputError, match="Your labels are intact"):
            Store(store.path)
        with pytest.raises(database.NotSaved, match="Your labels are intact"):
            label(store, "a", "cat", "first")
        viewer.executescript("BEGIN; SELECT * FROM changes")  # Now the commit fails.
        with pytest.raises(database.NotSaved):
            label(store, "a", "cat", "first")
    assert named(store) == {}
    label(store, "a", "cat", "first")
    assert named(store) == named(Store(store.path)) == {"a": "cat"}


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        ("PRAGMA user_version = 3", "Upgrade"),
        ("PRAGMA application_id = 1", "did not write"),
        ("DELETE FROM namings", "Restore the file"),
        (
            "PRAGMA writable_schema = ON; UPDATE sqlite_master SET sql = 'CREATE ' || x'ff'",
            "Restore the file",
        ),
        (None, "Restore the file"),
    ],
)
def test_another_or_a_damaged_store_is_refused_and_left_as_it_is(store, damage, phrase):
    label(store, "a", "cat")
    store.close()
    if damage:
        sqlite3.connect(store.path, isolation_level=None).executescript(damage)
    else:
        store.path.write_bytes(store.path.read_bytes()[:5000])
    before = store.path.read_bytes()
    with pytest.raises(InputError, match=phrase):
        Store(store.path)
    assert store.path.read_bytes() == before
