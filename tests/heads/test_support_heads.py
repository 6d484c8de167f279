import numpy as np
import pytest
import tensorflow as tf

from scone_tf.heads.logistic import LogisticHead
from scone_tf.heads.whitened import WhitenedHead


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
