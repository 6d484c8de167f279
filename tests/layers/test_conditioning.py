import json

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

from scone_tf.core.errors import InputError
from scone_tf.heads.projection import ProjectedHead
from scone_tf.layers.conditioning import LogShotConditioning, ShotConditioning, set_trained_shots
from tests.miniatures import make_learner
from tests.oracles import algorithm_1


def rows(shots, training=True, **settings):
    conditioning = ShotConditioning(**settings)
    conditioning.create_weights()
    return conditioning(np.array(shots), training=training).numpy()


@pytest.mark.parametrize(
    ("shots", "expected"),
    [
        ([3], [0.097561, 0.195122, 0.390244, 0.195122, 0.097561, 0.024390]),
        ([1, 3], [0.285458, 0.228367, 0.285458, 0.128456, 0.057984, 0.014276]),
        ([2, 9], [0.120986, 0.242910, 0.136105, 0.120983, 0.136105, 0.242910]),
    ],
)
def test_worked_examples(shots, expected):
    np.testing.assert_allclose(rows(shots, max_shot=6, smoothing=0.5), expected, atol=1e-6)


@hypothesis.given(
    shots=st.lists(st.integers(1, 250), min_size=1, max_size=8),
    max_shot=st.sampled_from([1, 2, 40, 200]),
    smoothing=st.sampled_from([0.0, 0.2, 0.9, 1 - 1e-6, 1 - 1e-10, 1.0]),
)
def test_matches_algorithm_1(shots, max_shot, smoothing):
    found = rows(shots, max_shot=max_shot, smoothing=smoothing)
    np.testing.assert_allclose(found, algorithm_1(shots, max_shot, smoothing), atol=1e-6)


def test_a_smoothing_that_float32_rounds_to_one_still_tells_shots_apart():
    low, high = (rows([shot], max_shot=200, smoothing=1 - 1e-10) for shot in (1, 100))
    assert np.minimum(low, high).sum() < 1e-6


def test_geometric_decay():
    found = rows([1], max_shot=4, smoothing=0.5, decay="geometric")
    np.testing.assert_allclose(found, np.array([8, 4, 2, 1]) / 15, rtol=1e-6)


def test_evaluation_has_its_own_smoothing():
    settings = {"max_shot": 3, "smoothing": 0.5, "eval_smoothing": 0.0}
    assert rows([2], training=False, **settings).tolist() == [0, 1, 0]
    assert rows([2], training=True, **settings).tolist() == [0.25, 0.5, 0.25]


@hypothesis.given(*[st.lists(st.integers(1, 4), min_size=1, max_size=3)] * 2)
def test_episodes_with_one_key_have_the_same_rows(first, second):
    key = ShotConditioning(3).key
    if key(np.array(first)) == key(np.array(second)):
        np.testing.assert_allclose(algorithm_1(first, 3, 0.3), algorithm_1(second, 3, 0.3))


@pytest.mark.parametrize(
    "settings",
    [
        {"max_shot": 0},
        {"smoothing": 1.5},
        {"decay": "x"},
        {"eval_candidates": 0.5},
        {"trained_shots": (3, 2)},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        ShotConditioning(**settings)


@hypothesis.given(st.lists(st.integers(1, 60), min_size=1, max_size=5), st.integers(2, 6))
def test_log_shot_rows_interpolate_between_their_knots(shots, knots):
    conditioning = LogShotConditioning(40, knots, shared=0.25)
    conditioning.create_weights()
    table = np.random.default_rng(0).normal(size=1 + knots)
    own = np.interp(np.log(shots), np.log(np.geomspace(1, 40, knots)), table[1:]).mean()
    mixed = conditioning(np.array(shots)).numpy() @ table
    assert mixed == pytest.approx(0.25 * table[0] + 0.75 * own, abs=1e-5)


def test_log_shot_conditioning_of_one_shot_is_plain_normalisation():
    conditioning = LogShotConditioning(1)
    conditioning.create_weights()
    assert (conditioning.rows, conditioning(np.array([7, 1])).numpy().tolist()) == (1, [1])


@pytest.mark.parametrize("training", [True, False])
def test_an_untrained_shot_counts_as_the_nearest_trained_one(training):
    settings = {"max_shot": 200, "smoothing": 1 - 1e-10, "trained_shots": (2, 10)}
    found = rows([1, 5, 100, 900], training, **settings)
    np.testing.assert_allclose(found, algorithm_1([2, 5, 10, 10], 200, 1 - 1e-10), atol=1e-6)
    key = ShotConditioning(**settings).key
    assert key(np.array([100])) == key(np.array([10])) != key(np.array([9]))


def test_a_wider_smoothing_in_evaluation_stays_on_trained_rows():
    found = rows([2], False, max_shot=6, eval_smoothing=1.0, trained_shots=(2, 3))
    assert found.tolist() == [0, 0.5, 0.5, 0, 0, 0]


def test_trained_shots_reach_a_heads_conditioning_and_are_saved():
    head = ProjectedHead(conditioning=LogShotConditioning(40))
    learner = make_learner(head=head)
    set_trained_shots(learner, (1, 3))
    loaded = type(learner).from_config(json.loads(json.dumps(learner.get_config())))
    for model in (learner, loaded):
        for conditioning in (model.conditioning, model.head.conditioning):
            high, trained, low = (conditioning(np.array([shot])).numpy() for shot in (30, 3, 2))
            assert high.tolist() == trained.tolist() != low.tolist()
