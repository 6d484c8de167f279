"""What a long run meets: a full disk, damaged checkpoints, and records that go bad."""

import resource
import shutil

import pytest

from scone_tf.data import records
from scone_tf.data.store import ClassStore
from scone_tf.storage.run_dir import RunDir
from scone_tf.training.monitor import Monitor
from tests.data.helpers import flip_byte
from tests.miniatures import assert_refused, assert_same_run, call_train

pytestmark = pytest.mark.slow


@pytest.fixture
def at_step(monkeypatch):
    """Returns a function that has an action happen once, when a stage reaches a step."""

    def arrange(step, action):
        flush, actions = Monitor.flush, [action]

        def flush_and_act(self, reached, **scalars):
            flush(self, reached, **scalars)
            if reached == step and actions:
                actions.pop()()

        monkeypatch.setattr(Monitor, "flush", flush_and_act)

    return arrange


@pytest.mark.parametrize(("room", "file"), [(20_000, "00000015.safetensors"), (100, "tiny: ")])
def test_a_full_disk_loses_no_checkpoint(glyph_records, tiny_run, tmp_path, at_step, room, file):
    """The first size stops a checkpoint half way, and the second TensorFlow's event writer."""
    folder, limits = tmp_path / "tiny", resource.getrlimit(resource.RLIMIT_FSIZE)
    step = 15 if room > 100 else 10
    at_step(step, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1])))
    try:
        finished = call_train(glyph_records, folder)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_refused(finished, file, "Free some space", "Saved work is intact")
    assert RunDir(folder).pretrain.checkpoint_steps() == [step - 10, step - 5]
    assert not list(folder.rglob("*.unfinished"))
    assert f"resumes at step {step - 5}" in call_train(glyph_records, folder).err
    assert_same_run(folder, tiny_run[0])


def test_a_damaged_newest_checkpoint_changes_no_result(glyph_records, tiny_run, tmp_path):
    run = RunDir(shutil.copytree(tiny_run[0], tmp_path / "tiny"))
    run.results.unlink()
    flip_byte(run.finetune.checkpoint(20), -9)
    finished = call_train(glyph_records, run.path)
    assert "00000020.safetensors is damaged" in finished.err
    assert "Fine-tuning resumes at step 15" in finished.err
    assert_same_run(run.path, tiny_run[0])


@pytest.mark.parametrize("damage", ["bytes", "image", "lost"])
def test_a_record_that_goes_bad_is_named(glyph_records, tmp_path, at_step, damage):
    root = shutil.copytree(glyph_records, tmp_path / "records")
    store = ClassStore(root / "glyphs")
    images = [store.image(3, position) for position in range(16)]
    images[7] = images[7][:40].ljust(len(images[7]), b"\0")
    spoil = {
        "bytes": lambda: flip_byte(store.path(3), int(records.scan(store.path(3))[7]) + 50),
        "image": lambda: records.write_class(store.path(3), images, 3),
        "lost": store.path(3).unlink,
    }
    at_step(5, spoil[damage])
    bindings = ("Hardware.image_cache_gib=0", "pretrain_steps=2000", "validate_every=2000")
    finished = call_train(root, tmp_path / "run", *bindings)
    place = "" if damage == "lost" else "7 (byte"
    named = f"{store.path(3)} is damaged at record {place}"
    assert_refused(finished, "data_prep verify" if damage == "image" else named)
    assert RunDir(tmp_path / "run").pretrain.checkpoint_steps()[-1] >= 5
