import dataclasses
import json
import shutil
import struct

import psutil
import pytest

from scone_tf import data
from scone_tf.core.errors import InputError
from scone_tf.core.origin import Origin
from scone_tf.core.reading import Reading
from scone_tf.data import records
from scone_tf.data.spec import write_spec
from scone_tf.data.store import ClassStore, open_sources
from tests.data.helpers import flip_byte, plain_spec, read_with_tensorflow, tag, write_source

DEEP = Reading(invert=True, bands=(4, 3, 2), task_windows=(("uint16", 0, 4095),))


@pytest.fixture
def folder(tmp_path):
    return write_source(tmp_path / "toy", [3, 0, 5])


def listing(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_records_come_by_class_and_position(folder):
    wanted = [(2, 4), (0, 0), (2, 0), (2, 4), (0, 2)]
    examples = ClassStore(folder).examples(*zip(*wanted, strict=True))
    assert list(map(records.example_image, examples)) == [tag(*pair) for pair in wanted]
    for class_id, position in [(0, 3), (0, -1), (1, 0)]:
        with pytest.raises(IndexError):
            ClassStore(folder).image(class_id, position)


def test_no_file_stays_open(folder):
    store = ClassStore(folder)
    store.examples([0, 2, 0], [0, 1, 2])
    assert not [file for file in psutil.Process().open_files() if str(folder) in file.path]


@pytest.mark.parametrize("mode", [0o755, 0o555], ids=["writable", "read-only"])
def test_records_are_indexed_only_once(folder, monkeypatch, mode):
    folder.chmod(mode)
    ClassStore(folder)
    monkeypatch.delattr(records, "scan")
    assert ClassStore(folder).image(2, 1) == tag(2, 1)
    assert (folder / "records.index").exists() == (mode == 0o755)


@pytest.mark.parametrize("mode", [0o755, 0o555], ids=["writable", "read-only"])
def test_upstreams_records_open_as_they_are(real_data, tmp_path, mode):
    original = real_data("upstream_records") / "traffic_sign"
    folder = shutil.copytree(original, tmp_path / "traffic_sign")
    (folder / "records.index").unlink(missing_ok=True)
    before = listing(folder)
    folder.chmod(mode)
    store = ClassStore(folder)
    for class_id in range(43):
        expected = [image for image, _ in read_with_tensorflow(store.path(class_id))]
        assert [store.image(class_id, position) for position in range(210)] == expected
    config = data.EpisodeConfig(5, 1, 2)
    episode = next(data.numpy_episodes(tmp_path, "traffic_sign", "test", config))
    assert episode.query_images.shape == (10, 128, 128, 3)
    after = listing(folder)
    assert after.keys() - before.keys() == ({"records.index"} if mode == 0o755 else set())
    assert before.items() <= after.items()


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("count", [4, 6])
def test_a_count_that_is_off_by_one_is_refused(folder, indexed, count):
    if indexed:
        ClassStore(folder)
    write_spec(folder, plain_spec([3, 0, count]))
    with pytest.raises(InputError, match=f"'c2'.* holds 5 records, but .* says {count}"):
        ClassStore(folder)


def test_a_file_truncated_after_indexing_is_refused_on_opening(folder):
    ClassStore(folder)
    (folder / "2.tfrecords").write_bytes((folder / "2.tfrecords").read_bytes()[:-3])
    with pytest.raises(InputError, match=r"2\.tfrecords is damaged at record 4.*truncated"):
        ClassStore(folder)


def test_a_missing_file_is_refused_on_opening(folder):
    (folder / "0.tfrecords").unlink()
    with pytest.raises(InputError, match=r"'c0'\) is missing"):
        ClassStore(folder)


def test_a_changed_byte_is_found_on_reading(folder):
    flip_byte(folder / "2.tfrecords", -30)
    store = ClassStore(folder)
    assert store.image(2, 3) == tag(2, 3)
    with pytest.raises(InputError, match=r"record 4 .*checksum"):
        store.image(2, 4)


def test_a_cut_index_is_rebuilt_and_a_newer_one_refused(folder):
    ClassStore(folder)
    index = (folder / "records.index").read_bytes()
    (folder / "records.index").write_bytes(index[:-8])
    assert ClassStore(folder).image(2, 4) == tag(2, 4)
    (folder / "records.index").write_bytes(index[:8] + struct.pack("<q", 2) + index[16:])
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        ClassStore(folder)


def test_a_wrong_source_or_root_gets_advice(folder):
    (folder.parent / "half").mkdir()
    for root, name, advice in [
        (folder.parent, "toys", "Did you mean 'toy'"),
        (folder, "toy", "pass its parent"),
        (folder.parent, "half", "not a finished conversion"),
        (folder / "nowhere", "toy", "does not exist"),
    ]:
        with pytest.raises(InputError, match=advice):
            open_sources(root, [name])


@pytest.mark.parametrize(
    ("conversion", "expected"),
    [
        (None, Reading()),
        ({"source": "omniglot"}, Reading(invert="paper")),
        ({"source": "folder", "reading": dataclasses.asdict(DEEP)}, DEEP),
    ],
)
def test_a_model_keeps_how_its_records_were_read(folder, conversion, expected):
    if conversion:
        (folder / "conversion.json").write_text(json.dumps(conversion))
    origin = Origin("run", readings={"toy": ClassStore(folder).reading}, shots=(1, 5))
    assert origin.readings == {"toy": expected}
    assert Origin.from_json(origin.to_json()) == origin


@pytest.mark.parametrize(("stored", "inverted"), [({}, "omniglot"), ({"inverted": ["a"]}, "a")])
def test_earlier_models_get_readings(stored, inverted):
    origin = Origin.from_json({"name": "old", "trained_on": {"omniglot": [], "a": []}} | stored)
    plain = {"omniglot": Reading(), "a": Reading()}
    assert origin.readings == plain | {inverted: Reading(invert="paper")}


def test_other_pixels_of_the_same_size_change_the_id_and_a_move_does_not(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy", copy_function=shutil.copy)
    assert ClassStore(copy).pixels_id == ClassStore(folder).pixels_id
    records.write_class(copy / "0.tfrecords", [tag(0, n) for n in (1, 0, 2)], 0)
    assert ClassStore(copy).spec == ClassStore(folder).spec
    assert ClassStore(copy).pixels_id != ClassStore(folder).pixels_id
