import numpy as np
import pytest

from scone_tf import InputError
from scone_tf.items.item import Item
from scone_tf.labelling import groups


def bursts(lengths, spread, seed=0):
    """Frames that drift a little, of scenes that lie `spread` apart, and each one's scene."""
    rng, scenes = np.random.default_rng(seed), np.repeat(range(len(lengths)), lengths)
    vectors = 1 + rng.normal(0, spread, (len(lengths), 64))[scenes]
    vectors += rng.normal(0, spread / 10, vectors.shape)
    return np.float32(vectors / np.linalg.norm(vectors, axis=1, keepdims=True)), scenes


def items(count):
    return [Item(f"{number}.jpg", digest=f"{number:010}") for number in range(count)]


def is_same_division(found, expected):
    return len(set(found)) == len(set(expected)) == len(set(zip(found, expected, strict=True)))


@pytest.mark.parametrize("spread", [1, 0.05], ids=["varied", "all alike"])
@pytest.mark.parametrize("lengths", [[10] * 4, [1, 2, 6, 1, 700, *[1] * 600], [1] * 50])
def test_bursts_of_any_length_and_order_are_found(lengths, spread):
    vectors, scenes = bursts(lengths, spread)
    order = np.random.default_rng(1).permutation(len(scenes))
    pile, vectors, scenes = items(len(order)), vectors[order], scenes[order]
    assert is_same_division(groups.names(pile, vectors), scenes)
    stream = groups.Bursts(groups.copy_distance(vectors))
    batches = (slice(0, 1), slice(1, 9), slice(9, None))
    assert is_same_division([x for s in batches for x in stream.names(pile[s], vectors[s])], scenes)


def test_a_users_groups_a_files_boxes_and_near_copies_all_hold_together():
    found = [Item(digest=x, group=name) for x, name in zip("abcdde", "xx  y ", strict=True)]
    found = [Item(digest=item.digest, group=item.group.strip() or None) for item in found]
    assert is_same_division(groups.numbered(found, [(2, 1)]), [0, 0, 0, 1, 1, 2])


def test_a_folder_that_names_the_class_is_no_level(tmp_path):
    paths = ["fox/north/cam1/a.jpg", "deer/north/cam2/a.jpg", "deer/south/a.jpg", "deer/a.jpg"]
    examples = [Item(str(tmp_path / path), path.split("/")[0]) for path in paths]
    for rule, expected in {
        "folder:1": ["north", "north", "south", None],
        "Folder": ["north/cam1", "north/cam2", "south", None],
    }.items():
        assert [item.group for item in groups.by_rule(examples, rule, tmp_path)] == expected


def test_a_pause_ends_a_cameras_group(tmp_path):
    shots = [
        ("a", "10:02:00"),
        ("a", "10:00:00"),
        ("b", "10:00:01"),
        ("a", "10:01:00"),
        ("a", "10:03:01"),
    ]
    pile = [
        Item(str(tmp_path / camera / time), taken_at=f"2026-03-01T{time}") for camera, time in shots
    ]
    for rule in ("time:60", "time:1min"):
        found = [item.group for item in groups.by_rule(pile, rule, tmp_path)]
        assert is_same_division(found, [0, 0, 1, 0, 2])


def test_a_column_is_found_in_any_case_and_a_missing_one_is_refused():
    rows = [Item("a.jpg", columns={"Plant": "7 "}), Item("b.jpg", columns={"Plant": ""})]
    assert [item.group for item in groups.by_rule(rows, "plant", "t.csv")] == ["7", None]
    with pytest.raises(InputError, match="Did you mean 'Plant'"):
        groups.check_rule("Plants", groups.by_rule(rows, "Plants", "t.csv"))
