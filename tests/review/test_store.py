import sqlite3

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scone_tf import InputError
from scone_tf.review.store import NONE, Store

PATHS = {image: image.encode() + b".jpg" for image in "abcd"}


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "labels.sqlite")


def label(store, images, target):
    return store.label({image: store.labels.get(image) for image in images}, target, PATHS)


def named(store):
    return {image: store.classes.get(number, "none") for image, number in store.labels.items()}


def everything(store):
    return dict(store.classes), dict(store.labels), dict(store.upheld)


NAMES, NUMBERS = st.sampled_from(["cat", "Cat", "dog", "eel"]), st.integers(1, 3)
IMAGES = st.sets(st.sampled_from("abcd"), min_size=1)
STEPS = st.one_of(
    st.tuples(st.just(label), IMAGES, NAMES),
    st.tuples(st.just(label), IMAGES, st.sampled_from([None, NONE, 1, 2])),
    st.tuples(
        st.just(Store.confirm), st.dictionaries(st.sampled_from("ab"), NUMBERS), st.just(PATHS)
    ),
    st.tuples(st.just(Store.add_class), NAMES),
    st.tuples(st.just(Store.rename_class), NUMBERS, NAMES),
    st.tuples(st.just(Store.remove_class), NUMBERS, NUMBERS | st.none()),
)


@settings(max_examples=20)
@given(st.lists(STEPS, min_size=8, max_size=20))
def test_every_change_is_on_the_disk_and_can_be_undone_and_redone(tmp_path_factory, steps):
    store, history = Store(tmp_path_factory.mktemp("store") / "labels"), []
    for method, *arguments in steps:
        before = everything(store)
        try:
            change = method(store, *arguments).change
        except InputError:
            change = None
        assert (change is None) == (everything(store) == before)
        if change is not None:
            history.append((change, before))
    final, redos = everything(store), []
    assert everything(Store(store.path)) == final
    for change, before in reversed(history):
        redos.append(store.undo(change).change)
        assert everything(store) == before
    for change in reversed(redos):
        store.undo(change)
    assert everything(Store(store.path)) == final


def test_a_stale_tab_changes_nothing_that_another_has_labelled(store):
    label(store, "a", "cat")
    label(store, "d", "dog")
    assert store.confirm({"a": 2, "b": 2}, PATHS)[1:] == (1, 1)
    assert store.label({"a": None, "c": None}, NONE, PATHS)[1:] == (1, 1)
    assert named(store) == {"a": "cat", "b": "dog", "c": "none", "d": "dog"}


def test_undo_leaves_what_another_tab_has_built_on_it(store):
    first = label(store, "ab", "cat").change
    label(store, "b", "dog")
    label(store, "c", "cat")
    assert store.undo(first)[1:] == (1, 1)
    assert named(store) == {"b": "dog", "c": "cat"}
    moved = label(store, "b", "cat").change
    store.remove_class(store.find("dog"))
    assert store.undo(moved) == (None, 0, 1)


def test_the_same_examples_again_overrule_nothing(store):
    examples = {"a": "cat", "b": "cat", "c": "dog", "d": "unknown"}
    store.take_examples(examples, PATHS)
    label(store, "a", "eel")
    store.remove_class(store.find("dog"))
    store.take_examples(examples | {"b": "eel"}, PATHS)
    assert named(store) == {"a": "eel", "b": "eel", "d": "none"}


@pytest.mark.parametrize("name", ["", " \n", "Unknown", "x" * 201, " CAT "])
def test_unusable_names_are_refused(store, name):
    store.add_class("cat")
    with pytest.raises(InputError):
        store.add_class(name)


def test_a_failed_write_changes_nothing(store):
    label(store, "a", "cat")
    before = everything(store)
    store._database.execute("PRAGMA query_only = ON")
    with pytest.raises(InputError, match="Nothing was changed"):
        label(store, "ab", "dog")
    assert everything(store) == everything(Store(store.path)) == before


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        ("PRAGMA user_version = 2", "Upgrade"),
        ("PRAGMA application_id = 1", "did not write"),
        ("DELETE FROM classes", "Restore the file"),
        (
            "PRAGMA writable_schema = ON; UPDATE sqlite_schema SET sql = 'CREATE ' || x'ff'",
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
