"""The heads that read names, against NumPy's account of each paper."""

import numpy as np
import pytest
from scipy import linalg, special

from scone_tf import InputError, heads
from scone_tf.encoding import presets

WAY, SIZE = 6, 32


def unit(x):
    return np.float32(x / np.linalg.norm(x, axis=-1, keepdims=True))


def task(shots, noise=0.25, seed=0):
    """Names, and unit features around them: the support's, its labels, the queries', theirs."""
    rng = np.random.default_rng(seed)
    names = unit(rng.normal(size=(WAY, SIZE)))
    labels, truths = np.repeat(np.arange(WAY, dtype=np.int32), shots), np.arange(300) % WAY
    # As in a real model, all images share a direction, and lie far from any text.
    common = 8 * linalg.null_space(names)[:, 0]
    support, query = (
        unit(common + names[x] + noise * rng.normal(size=(len(x), SIZE))) for x in (labels, truths)
    )
    return names, support, labels, query, truths


def logits_of(head, names, support, labels, query):
    return np.asarray(head.classify(head.fitted(support, labels, names), query))


def named_ridge():
    head = heads.NamedRidgeHead(2)
    head.create_weights(SIZE, None)
    return head


def test_zero_shot_and_tip_adapter_follow_their_formulas():
    *given, _ = names, support, labels, query, _ = task([2, 1, 0, 3, 1, 0])
    zero_shot = 100 * query @ names.T
    np.testing.assert_allclose(logits_of(heads.ZeroShotHead(), *given), zero_shot, atol=1e-4)
    votes = np.exp(-3 * (1 - query @ support.T)) @ np.eye(WAY)[labels]
    found = logits_of(heads.TipAdapterHead(alpha=2, beta=3), *given)
    np.testing.assert_allclose(found, zero_shot + 2 * votes, atol=1e-4)
    with pytest.raises(InputError, match="needs the classes' names"):
        heads.TipAdapterHead().adapt(support, labels)


def test_clap_descends_its_loss_with_momentum():
    *given, _ = names, support, labels, query, _ = task(2)
    start, members = 10.0 * names.astype(float), np.eye(WAY)[labels]
    chances = special.softmax(100 * support @ names.T, 1)
    firmness = (chances * members).sum(0) / members.sum(0)
    vectors, velocity = start, 0
    for step in range(20):
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        units = vectors / lengths
        slope = 100 * (special.softmax(100 * support @ units.T, 1) - members).T @ support / 12
        gradient = (slope - (slope * units).sum(1, keepdims=True) * units) / lengths
        velocity = 0.9 * velocity + gradient + 2 * firmness[:, None] * (vectors - start) / WAY
        vectors = vectors - 0.05 * (1 + np.cos(np.pi * step / 20)) * velocity
    expected = 100 * query @ unit(vectors).T
    assert np.abs(expected - 100 * query @ names.T).max() > 0.1
    np.testing.assert_allclose(logits_of(heads.ClapHead(20), *given), expected, atol=2e-3)


def test_the_examples_decide_how_far_names_count():
    head, gains = named_ridge(), []
    for seed in range(8):
        names, support, labels, query, truths = task(1, seed=seed)
        right = [
            np.mean(logits_of(head, x, support, labels, query).argmax(1) == truths)
            for x in (None, names, np.roll(names, 1, 0))
        ]
        gains.append(np.subtract(right[1:], right[0]))
    with_right_names, with_wrong_names = np.mean(gains, 0)
    assert with_right_names > 0.1
    assert with_wrong_names > -0.02


@pytest.mark.parametrize("shots", [0, [3, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 1], [0, 5, 0, 5, 5, 0]])
def test_classes_with_and_without_examples_mix(shots):
    *given, truths = task(shots, noise=0.1)
    logits = logits_of(named_ridge(), *given)
    assert np.isfinite(logits).all()
    assert np.mean(logits.argmax(1) == truths) > 0.7


def test_a_cascade_asks_its_second_head_only_where_the_first_is_unsure():
    *given, _ = names, support, labels, query, _ = task(2)
    first, second = heads.WhitenedHead(scale=300), named_ridge()
    head = presets.cascade(first, second, (16, SIZE), sure=0.7)
    cheap = logits_of(first, None, support[:, :16], labels, query[:, :16])
    is_unsure = special.softmax(cheap, 1).max(1) < 0.7
    assert 0.1 < is_unsure.mean() < 0.9
    expected = np.where(is_unsure[:, None], logits_of(second, *given), cheap)
    np.testing.assert_allclose(logits_of(head, *given), expected, atol=1e-4)
    np.testing.assert_array_equal(
        head.needs_rest(head.fitted(support, labels, names), query), is_unsure
    )
    state = head.fitted(support[2:], labels[2:], names)
    assert np.all(head.needs_rest(state, query))
