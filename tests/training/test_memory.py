import pytest
import tensorflow as tf

from scone_tf.core.errors import InputError
from scone_tf.devices.hardware import Hardware
from scone_tf.devices.replicas import Replicas, native_precisions
from scone_tf.system import runtime
from scone_tf.training import memory
from tests.miniatures import make_learner


@pytest.mark.parametrize(
    ("gpus", "cpu_has_bfloat16", "expected"),
    [
        ([(9, 0)], False, "mixed_bfloat16"),
        ([(8, 0), (7, 5)], True, "mixed_float16"),
        ([(6, 1)], False, "float32"),
        ([], True, "mixed_bfloat16"),
        ([], False, "float32"),
    ],
)
def test_automatic_precision(gpus, cpu_has_bfloat16, expected, monkeypatch):
    monkeypatch.setattr(runtime, "has_bfloat16", lambda: cpu_has_bfloat16)
    assert native_precisions(gpus)[0] == expected


def test_a_smaller_budget_keeps_fewer_activations():
    embedder = make_learner().embedder
    assert embedder.activations_per_image == 8 * (16**2 + 8**2 + 4**2 + 2**2)
    roomy, tight, tighter = (
        Hardware("float32", memory_gib=gib).execution(embedder, Replicas(), 1000)
        for gib in (1, 0.01, 0.001)
    )
    assert roomy.taped_images is None
    assert tighter.taped_images < tight.taped_images < 1000
    assert tighter.chunk_size < tight.chunk_size


@pytest.mark.parametrize(
    ("statistics", "support", "expected"),
    [("support", 500, True), ("support", 50, False), ("batch", 50, True), ("frozen", 500, False)],
)
def test_segments_are_recomputed_only_where_one_pass_is_too_large(statistics, support, expected):
    learner = make_learner(statistics=statistics)
    found = memory.fit_to_memory(
        learner, Hardware("float32", memory_gib=0.01), Replicas(), (5, support, 500)
    )
    assert found.by_segments == expected


def test_xla_comes_with_padding():
    execution = Hardware(xla=True).execution(make_learner().embedder, Replicas())
    assert (execution.xla, execution.pad, execution.for_cpu) == (True, True, False)


@pytest.mark.parametrize(
    ("capacity", "error"),
    [
        (100, tf.errors.ResourceExhaustedError(None, None, "OOM")),
        (100, tf.errors.InternalError(None, None, "Autotuning failed for HLO: %cudnn-conv")),
        (1, tf.errors.ResourceExhaustedError(None, None, "OOM")),
    ],
)
def test_the_largest_episode_is_tried_until_it_fits(capacity, error, monkeypatch):
    def small_device(learner, execution, episode):
        assert (len(episode.support_images), len(episode.query_images)) == (500, 400)
        if (execution.taped_images or 900) > capacity:
            raise error

    monkeypatch.setattr(memory, "_try_gradients", small_device)
    learner = make_learner()
    arguments = (learner, Hardware(memory_gib=1), Replicas(), (50, 500, 400), True)
    if capacity == 1:
        with pytest.raises(InputError, match=r"900 images.*max_support"):
            memory.fit_to_memory(*arguments)
    else:
        assert 50 <= memory.fit_to_memory(*arguments).taped_images <= 100


def test_the_trial_runs_real_gradients_and_leaves_the_weights(monkeypatch):
    norms, global_norm = [], tf.linalg.global_norm
    monkeypatch.setattr(tf.linalg, "global_norm", lambda x: norms.append(len(x)) or global_norm(x))
    learner = make_learner(train_only="film")
    before = learner.get_weights()
    memory.fit_to_memory(learner, Hardware("float32"), Replicas(), (3, 7, 6), trial=True)
    assert norms == [len(learner.trainable_weights)]
    assert all((old == new).all() for old, new in zip(before, learner.get_weights(), strict=True))
