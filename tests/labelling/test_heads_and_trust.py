import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

from scone_tf.heads.centroid import CosineHead
from scone_tf.heads.logistic import LogisticHead
from scone_tf.heads.whitened import WhitenedHead
from scone_tf.labelling import trust
from scone_tf.labelling.held_out import CrossValidator, HeldOut


def clusters(shots, size, spread=1.0):
    rng, labels = np.random.default_rng(0), np.repeat(range(len(shots)), shots).astype(np.int32)
    features = rng.normal(size=(len(shots), size))[labels] + rng.normal(
        0, spread, (len(labels), size)
    )
    order = rng.permutation(len(labels))
    return features[order].astype(np.float32), labels[order]


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


@pytest.mark.parametrize("size", [5, 40])
def test_whitened_logits_are_cosines_in_the_whitened_space(size):
    features, labels = clusters((1, 4, 9), size)
    head, units = WhitenedHead(2.0), unit(features.astype(float))
    means = np.stack([units[labels == label].mean(0) for label in range(3)])
    values, vectors = np.linalg.eigh((units - means[labels]).T @ (units - means[labels]))
    whiten = vectors / np.sqrt(1 + 2 * values)
    usual_length = np.linalg.norm(unit(means) @ whiten, axis=1).mean()
    expected = 20 * (units @ whiten) @ unit(means @ whiten).T / usual_length
    np.testing.assert_allclose(
        head.classify(head.adapt(features, labels), features), expected, atol=1e-4
    )


@pytest.mark.parametrize(("shots", "size"), [((1, 2, 4), 3), ((1, 2, 4), 9), ((1, 1, 1), 9)])
@pytest.mark.slow
def test_the_whitened_heads_gradient_matches_finite_differences(shots, size):
    features, labels = clusters(shots, size)
    head, query = WhitenedHead(2.0, 1.0), np.float32(np.cos(np.arange(size)))[None]
    logits = tf.function(lambda x: head.classify(head.adapt(x, labels), query))
    (found,), (expected,) = tf.test.compute_gradient(logits, [features], delta=1e-2)
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize("size", [5, 40])
def test_logistic_weights_zero_the_gradient_of_the_balanced_loss(size):
    features, labels = clusters((1, 4, 9), size)
    weights = tf.Variable(LogisticHead(0.1).adapt(tf.constant(features), labels))
    with tf.GradientTape() as tape:
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, unit(features) @ weights)
        per_class = tf.math.unsorted_segment_mean(losses, labels, 3)
        loss = 14 * tf.reduce_mean(per_class) + 0.1 * tf.nn.l2_loss(weights)
    assert np.abs(weights).max() > 0.5
    assert np.abs(tape.gradient(loss, weights)).max() < 2e-3


def test_leaving_one_out_matches_a_plain_loop():
    (features, labels), head = clusters((5, 1, 2, 6), 4, spread=1.5), CosineHead(1.0)
    head.create_weights(4, None)
    held, right = CrossValidator(head, 4)(features, labels), []
    for i in np.flatnonzero(labels != 1):
        others = np.arange(14) != i
        means = [features[others & (labels == label)].mean(0) for label in range(4)]
        right.append(np.argmax(unit(np.array(means)) @ features[i]) == labels[i])
    report = trust.report("abcd", labels, held, 0.5)
    assert (report.tested, report.rounds) == (13, 13)
    assert 0 < report.accuracy == pytest.approx(100 * np.mean(right)) != 100
    interval = stats.binomtest(int(sum(right)), 13).proportion_ci(method="wilson")
    assert f"{interval.low:.0%} to {interval.high:.0%}" in str(report)
    assert "one example each: 'b'" in str(report)


def test_a_large_support_is_left_out_in_groups_and_says_so():
    features, labels = clusters((2, 2, 150), 20, spread=0.1)
    report = trust.report("abc", labels, CrossValidator(LogisticHead(), 20)(features, labels), 0.5)
    assert "16-fold accuracy: 100.0% of 154" in str(report)


def test_one_shot_gives_no_accuracy_and_says_that_scores_are_uncalibrated():
    features, labels = clusters((1, 1, 1), 8)
    held = CrossValidator(WhitenedHead(), 8)(features, labels)
    report = trust.report("abc", labels, held, 0.5)
    assert (report.accuracy, report.calibrated, trust.calibration_factor(held)) == (None, False, 1)
    assert "uncalibrated" in str(report)


@pytest.mark.parametrize("truth", [0.01, 3.0])
def test_calibration_finds_the_factor_that_drew_the_labels(truth):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2 / truth, (3000, 4))
    labels = rng.multinomial(1, special.softmax(truth * logits, 1)).argmax(1)
    held = HeldOut(np.arange(3000), labels, logits, np.zeros((3000, 4)), 3000)
    assert trust.calibration_factor(held) == pytest.approx(truth, rel=0.1)


def test_ten_right_answers_do_not_give_certainty():
    labels = np.arange(10) % 2
    factor = trust.calibration_factor(
        HeldOut(np.arange(10), labels, 50 * np.eye(2)[labels], np.zeros((10, 2)), 10)
    )
    assert 0.99 < special.expit(50 * factor) < 1 - 1e-9
