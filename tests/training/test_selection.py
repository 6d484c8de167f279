import numpy as np
import pytest
import tensorflow as tf

from scone_tf.core.errors import InputError
from scone_tf.storage.run_dir import StageDir
from scone_tf.training.checkpoints import Checkpoints
from scone_tf.training.selection import best_step, smooth


def test_smoothing_is_a_normalised_exponential_average():
    values = np.random.default_rng(0).random(9)
    expected = [np.average(values[:n], weights=0.6 ** np.arange(n)[::-1]) for n in range(1, 10)]
    np.testing.assert_allclose(smooth(values, 0.6), expected)


def test_a_plateau_beats_a_spike_and_ties_go_to_the_earliest():
    curve = dict(enumerate([50, 50, 70, 50, 66, 66, 66, 40]))
    assert (best_step(curve, 0.6), best_step(curve, 0)) == (6, 2)
    assert best_step(dict.fromkeys(range(5), 33.3), 0.6) == 0


@pytest.fixture
def saved(tmp_path):
    """Six checkpoints were written, of which step 10 is the best."""
    variable, folder, curve = tf.Variable(0.0), StageDir(tmp_path), {}
    checkpoints = Checkpoints(folder, {"v": variable}, 10, 0.0, writes=True)
    for step, accuracy in zip(range(0, 60, 10), [1, 9, 2, 3, 4, 5], strict=True):
        variable.assign(step)
        curve[step] = accuracy
        checkpoints.save(step, curve)
    return checkpoints, folder, variable


def test_pruning_keeps_the_best_and_the_newest_two(saved):
    assert saved[1].checkpoint_steps() == [10, 40, 50]


def test_a_damaged_checkpoint_gives_way_to_an_earlier_one(saved, caplog):
    checkpoints, folder, variable = saved
    folder.checkpoint(50).write_bytes(folder.checkpoint(50).read_bytes()[:-1] + b"\1")
    step, curve = checkpoints.restore_newest()
    assert (step, max(curve), variable.numpy()) == (40, 40, 40)
    assert "00000050.safetensors is damaged" in caplog.text
    for step in (10, 40):
        folder.checkpoint(step).write_bytes(b"")
    with pytest.raises(InputError, match="Every checkpoint"):
        checkpoints.restore_newest()


def test_a_damaged_checkpoint_does_not_count_among_the_two_that_are_kept(saved):
    checkpoints, folder, _ = saved
    folder.checkpoint(50).write_bytes(b"")
    checkpoints.save(60, checkpoints.restore_newest()[1] | {60: 0})
    assert folder.checkpoint_steps() == [10, 40, 60]


@pytest.mark.parametrize("loss", ["damaged", "missing"])
def test_a_lost_best_checkpoint_gives_way_to_the_best_that_is_left(saved, caplog, loss):
    checkpoints, folder, variable = saved
    curve = checkpoints.restore(50) | {40: 6}
    assert checkpoints.restore_best(curve) == variable.numpy() == 10
    folder.checkpoint(10).write_bytes(b"") if loss == "damaged" else folder.checkpoint(10).unlink()
    assert checkpoints.restore_best(curve) == variable.numpy() == 40
    assert f"00000010.safetensors is {loss}" in caplog.text
