import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from scone_tf.devices.replicas import Replicas
from scone_tf.training.difficulty import DifficultySampling, Weighting
from scone_tf.training.schemes import importance_weight
from scone_tf.training.step import Step
from tests.miniatures import EPISODE_SPEC, distance, make_episode, make_learner
from tests.oracles import plain_computation

Z = [-3, -2.58, -1, 0, 1, 2, 2.58, 3]


def weights_at(scheme, z, progress=0.0):
    return importance_weight(scheme, *(tf.constant(x, tf.float64) for x in (z, progress))).numpy()


@pytest.mark.parametrize(
    ("scheme", "progress", "expected"),
    [
        ("uniform", 0, [1, 13.4136, 0.7930, 0.4810, 0.7930, 3.5540, 13.4136, 1]),
        ("easy", 0, [1, 26.8273, 1.5860, 0.9620, 0, 0, 0, 1]),
        ("hard", 0, [1, 0, 0, 0.9620, 1.5860, 7.1080, 26.8273, 1]),
        ("curriculum", 0, [1, 55.2251, 0.9371, 0.0710, 0.0054, 0.0004, 0.0001, 1]),
        ("curriculum", 0.5, [1] * 8),
        ("baseline", 0, [1] * 8),
    ],
)
def test_known_weights(scheme, progress, expected):
    np.testing.assert_allclose(weights_at(scheme, Z, progress), expected, atol=6e-5)


@pytest.mark.parametrize(
    ("scheme", "progress", "target"),
    [
        ("baseline", 0, stats.truncnorm(-2.58, 2.58)),
        ("uniform", 0, stats.uniform(-2.58, 5.16)),
        ("easy", 0, stats.uniform(-2.58, 2.58)),
        ("hard", 0, stats.uniform(0, 2.58)),
        ("curriculum", 0.25, stats.truncnorm(-1.29, 3.87, loc=-1.29)),
        ("curriculum", 1, stats.truncnorm(-5.16, 0, loc=2.58)),
    ],
)
def test_weighted_normal_difficulties_follow_the_target(scheme, progress, target):
    z, edges = np.random.default_rng(0).normal(size=400_000), np.linspace(-2.58, 2.58, 13)
    found = np.histogram(z, edges, weights=weights_at(scheme, z, progress))[0]
    np.testing.assert_allclose(found / found.sum(), np.diff(target.cdf(edges)), atol=0.005)


def plain_online_weights(difficulties, warmup, scheme="uniform", planned=1):
    """The estimator as its authors describe it, one episode at a time."""
    mean = variance = None
    for number, value in enumerate(difficulties):
        if number < warmup:
            yield 1.0
        else:
            yield float(weights_at(scheme, (value - mean) / variance**0.5, number / planned))
        if mean is None:
            mean = value
            continue
        square = (value - mean) ** 2
        variance = square if variance is None else 0.9 * variance + 0.1 * square
        mean = 0.9 * mean + 0.1 * value


def weigh(weighting, measures):
    traced = tf.function(lambda x: weighting.weigh([x]), autograph=False)
    return np.concatenate([traced(tf.constant(measure, tf.float32)) for measure in measures])


@pytest.mark.parametrize("scheme", ["uniform", "curriculum"])
def test_online_weights_use_the_estimates_before_each_episode(scheme):
    values = np.random.default_rng(0).normal(1.5, 0.3, 60).astype(np.float32).astype(float)
    weighting = Weighting(DifficultySampling(scheme, warmup_steps=2), steps=20, per_update=3)
    found = weigh(weighting, [[value, 0, 0] for value in values])
    np.testing.assert_allclose(found, list(plain_online_weights(values, 6, scheme, 60)), rtol=1e-5)


def test_equal_and_nan_difficulties_leave_the_estimates_sound():
    weighting = Weighting(DifficultySampling(warmup_steps=0), steps=10, per_update=1)
    found = weigh(weighting, [[value, 0, 0] for value in (2, 2, 2, np.nan, np.inf, 2)])
    assert np.isfinite(found).all()
    assert weighting.estimates() == {"difficulty/mean": 2, "difficulty/deviation": 0}


@pytest.mark.parametrize("by_shape", [False, True])
def test_by_shape_weights_follow_what_way_and_shot_leave_open(by_shape):
    rng = np.random.default_rng(0)
    log_way, log_shot = np.log(rng.integers(5, 51, 1500)), np.log(rng.integers(1, 41, 1500))
    luck = rng.normal(size=1500)
    values = 0.7 * log_way - 0.4 * log_shot + 1 + luck * (0.12 - 0.02 * log_shot)
    weighting = Weighting(DifficultySampling("hard", by_shape=by_shape), steps=1, per_update=4)
    heavy = weigh(weighting, np.transpose([values, log_way, log_shot]))[400:] > 0
    with_shot, with_luck = (np.corrcoef(heavy, x[400:])[0, 1] for x in (log_shot, luck))
    assert (abs(with_shot) < 0.1, with_luck > 0.6) == (by_shape, by_shape)


EPISODES = [make_episode((1, 3, 7), seed=seed) for seed in range(3)]


def update(learner, weighting):
    step = Step(learner, Replicas(), weighting=weighting)
    step.prepare(EPISODE_SPEC)
    outcome = step(EPISODES, 1e-3)
    applied = [10 * step.variables[f"adam/m/{w.path}"].numpy() for w in learner.trainable_weights]
    return outcome, applied


def test_an_offline_update_weights_live_gradients_by_the_frozen_models_difficulties():
    learner, judge = make_learner(weight_decay=0.05), make_learner(statistics="support")
    judged = np.array([plain_computation(judge, episode)[1] for episode in EPISODES])
    weights = weights_at("uniform", (judged - judged.mean()) / judged.std(ddof=1))
    size = weights.sum() ** 2 / np.sum(weights**2)
    gradients = zip(*(plain_computation(learner, e)[2] for e in EPISODES), strict=True)
    expected = [
        np.tensordot(weights, each, 1) / size + (0.1 * w.numpy() if w.name == "kernel" else 0)
        for each, w in zip(gradients, learner.trainable_weights, strict=True)
    ]
    weighting = Weighting(DifficultySampling(frozen_model="judge"), 1, 3, judge)
    weighting.estimate(EPISODES)
    estimates = weighting.estimates()
    outcome, applied = update(learner, weighting)
    np.testing.assert_allclose(np.hstack(outcome.weighed), [judged, weights], rtol=1e-3)
    assert float(outcome.sample_size) == pytest.approx(size, rel=1e-3) != 3
    assert distance(applied, expected) < 1e-3
    assert weighting.estimates() == estimates


def test_an_update_whose_weights_are_all_zero_steps_with_no_gradient():
    learner = make_learner()
    weighting = Weighting(DifficultySampling("hard", frozen_model="judge"), 1, 3, learner)
    weighting.variables["difficulty/mean"].assign(50)
    weighting.variables["difficulty/variance"].assign(50**2)
    outcome, applied = update(learner, weighting)
    assert outcome.sample_size == 0
    assert not any(gradient.any() for gradient in applied)
