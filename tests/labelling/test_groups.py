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


def test_labels_keep_a_burst_that_is_most_of_the_examples_from_setting_the_limit():
    vectors, scenes = bursts([20, 1, 3, 1], 1)
    limit = groups.copy_distance(vectors, scenes // 2)
    assert is_same_division(groups.names(items(25), vectors, limit), scenes)
    firsts = [first for first, _ in groups.by_first(groups.near_copies(vectors, limit))]
    assert firsts == [0] * 19 + [21] * 2


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["T10:00:00", "T10:00:02", "T10:00:09", "T10:00:10"], [0, 0, 1, 2]),
        (["", "", "", ""], [0, 1, 2, 3]),
        ([" at noon"] * 4, [0, 1, 2, 3]),
    ],
)
def test_a_moving_subject_is_one_burst_while_the_frames_follow_quickly(times, expected):
    angles = np.array([0, 0.45, 0.9, 2])  # The first steps are a distance of 0.1.
    vectors = np.float32([np.cos(angles), np.sin(angles)]).T
    pile = [Item(digest=str(i), taken_at=f"2026-03-01{time}") for i, time in enumerate(times)]
    assert is_same_division(groups.names(pile, vectors, 0.05), expected)
    assert is_same_division(groups.Bursts(0.05).names(pile, vectors), expected)


def test_a_prefix_is_a_name_without_its_last_number(tmp_path):
    paths = ["fox/t0_21.ppm", "fox/t0_7.ppm", "fox/t1 (2).jpg", "b/t0-1.png", "fox/17.png"]
    found = groups.by_rule([Item(str(tmp_path / x), "fox") for x in paths], "prefix", tmp_path)
    assert [item.group for item in found] == ["t0", "t0", "t1", "b/t0", None]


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
