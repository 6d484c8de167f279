import numpy as np
import pytest
import tensorflow as tf

from scone_tf.backbones.conv4 import Conv4
from scone_tf.backbones.embedding import Execution
from scone_tf.devices.replicas import Replicas
from scone_tf.heads.centroid import EuclideanHead
from scone_tf.learners.fixed_shapes import fixed_shapes
from scone_tf.training.step import Step
from tests.miniatures import EPISODE_SPEC, arrays, distance, make_episode, make_learner
from tests.oracles import plain_computation

EPISODES = [make_episode((1, 3, 7)), make_episode((2, 2), 5, seed=1)]


def prepared(learner, **options):
    step = Step(learner, Replicas(), **options)
    step.prepare(EPISODE_SPEC)
    return step


def applied_gradients(step, learner):
    """After one update, Adam's first moment is a tenth of the gradient that it was given."""
    return [10 * step.variables[f"adam/m/{w.path}"].numpy() for w in learner.trainable_weights]


def test_an_update_averages_its_episodes_and_adds_penalties_once():
    learner = make_learner(weight_decay=0.05)
    _, losses, gradients = zip(*(plain_computation(learner, e) for e in EPISODES), strict=True)
    expected = [
        (first + second) / 2 + (0.1 * weight.numpy() if weight.name == "kernel" else 0)
        for first, second, weight in zip(*gradients, learner.trainable_weights, strict=True)
    ]
    step, before = prepared(learner, film_rate_multiplier=10), arrays(learner)
    outcome = step(EPISODES, 1e-3)
    assert float(outcome.loss) == pytest.approx(np.mean(losses), rel=1e-4)
    assert outcome.images == 20 + 14
    assert distance(applied_gradients(step, learner), expected) < 1e-4
    for name, rate in (("conv1/kernel", 1e-3), ("conv1.norm/beta", 1e-2)):
        assert np.abs(arrays(learner)[name] - before[name]).max() == pytest.approx(rate, rel=0.01)


def test_float16_skips_overflows_then_agrees_with_float32():
    learner = make_learner()
    expected, before = plain_computation(learner, EPISODES[0])[2], arrays(learner)
    step = prepared(learner, execution=Execution("mixed_float16"))
    step.variables["loss_scale/scale"].assign(2.0**24)
    step(EPISODES[:1], 1e-3)
    assert (step.skipped.numpy(), step.variables["loss_scale/scale"].numpy()) == (1, 2**23)
    np.testing.assert_equal(arrays(learner), before)
    step.variables["loss_scale/scale"].assign(2.0**10)
    step(EPISODES[:1], 1e-3)
    assert (step.skipped.numpy(), step.skipped_in_a_row.numpy()) == (1, 0)
    assert distance(applied_gradients(step, learner), expected) < 0.1


@pytest.mark.slow
def test_200_random_episodes_trace_once(monkeypatch):
    learner, rng, traces = make_learner(Conv4(2), train_only="film"), np.random.default_rng(0), []
    objective = type(learner).objective
    monkeypatch.setattr(
        type(learner), "objective", lambda *pair: traces.append(1) or objective(*pair)
    )
    step = prepared(learner)
    for number in range(200):
        step(
            [make_episode(rng.integers(1, 4, rng.integers(2, 6)), rng.integers(1, 3))], number / 1e6
        )
    assert len(traces) == 1
    assert step.variables["adam/updates"].numpy() == 200


@pytest.mark.parametrize("statistics", ["frozen", "support", "batch", "running", "running_joint"])
def test_fixed_shapes_give_the_learners_objective(statistics):
    learner = make_learner(
        head=EuclideanHead(0.1) if statistics in ("support", "running") else None,
        statistics=statistics, film_penalty=0.1, penalised_rows="mixed",
    )  # fmt: skip

    def computed(objective, data):
        with tf.GradientTape() as tape:
            found = objective(data)
            loss = found.loss + found.extra_loss
        return tf.nest.flatten(found), tape.gradient(loss, learner.trainable_weights)

    expected = computed(learner.objective, EPISODES[0])
    fixed = fixed_shapes(learner, Execution(chunk_size=8, pad=True))
    values, gradients = computed(fixed.objective, fixed.pad(EPISODES[0]))
    assert distance(values, expected[0]) < 1e-5
    assert distance(gradients, expected[1]) < 1e-4


@pytest.mark.slow
def test_the_compiled_step_makes_the_plain_update_and_skips_a_bad_one():
    learner = make_learner()
    _, loss, expected = plain_computation(learner, EPISODES[0])
    step = prepared(learner, execution=Execution(chunk_size=32, pad=True, xla=True))
    outcome = step(EPISODES[:1], 1e-3)
    assert (float(outcome.loss), outcome.images) == (pytest.approx(loss, rel=1e-4), 20)
    assert distance(applied_gradients(step, learner), expected) < 1e-4
    shapes = [[x.shape for x in tf.nest.flatten(step.fixed.pad(e))] for e in EPISODES]
    assert shapes[0] == shapes[1]  # So another way and other shots need no new program.
    learner.head.factor.assign(np.nan)
    before = arrays(learner)
    step(EPISODES[1:], 1e-3)
    assert step.skipped.numpy() == 1
    np.testing.assert_equal(arrays(learner), before)
