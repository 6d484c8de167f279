"""The default head of `predict`, against scikit-learn and a plain Gaussian process."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import special
from sklearn import linear_model

from scone_tf import heads, layers
from scone_tf.encoding import presets
from tests.oracles import algorithm_1

SHOTS = (1, 3, 7)
LABELS = np.repeat(np.arange(3, dtype=np.int32), SHOTS)


def views_of(labels, width, useful, seed=0, views=3):
    """Unit views side by side, of which only the `useful` one tells the classes apart."""
    noise = np.random.default_rng(seed).normal(size=(len(labels), views, width)) + 1
    noise[:, useful] += (
        1.5 * np.random.default_rng(99).normal(size=(labels.max() + 1, width))[labels]
    )
    return np.float32(noise / np.linalg.norm(noise, axis=2, keepdims=True)).reshape(len(labels), -1)


def plain_logits(head, support, query):
    rows = algorithm_1(SHOTS, 4, 0.5)
    starts = [-1, 1, 0, 0.5, 0, 2, 0.3]
    ridge, trust, power, balance, length, temperature, way = (
        starts + rows @ head.settings_table.numpy()
    )
    views = np.split(np.float64(support - support.mean(0)), 3, axis=1)
    spreads = np.array([view.var(0, ddof=1).sum() for view in views])
    targets = np.eye(3)[LABELS] * (np.array(SHOTS) / np.mean(SHOTS)) ** -balance
    prior = head.prior.numpy() + head.prior_slope.numpy() * (np.log(spreads[0]) + 1)
    scores = rows @ prior + power * np.log(spreads)
    kernels = np.stack([view @ view.T for view in views]) / spreads[:, None, None]
    covariance = np.tensordot(special.softmax(scores), kernels, 1) + np.exp(ridge) * np.eye(11)
    dual = np.linalg.solve(covariance, targets - targets.mean(0))
    explained = [np.trace(dual.T @ kernel @ dual) for kernel in kernels]
    freedom = [np.trace(np.linalg.solve(covariance, kernel)) for kernel in kernels]
    shares = special.softmax(scores + trust * np.log(np.divide(explained, freedom)))
    factors = np.repeat(np.sqrt(shares / spreads), support.shape[1] // 3)
    kernel = linear_model.Ridge(np.exp(ridge)).fit(support * factors, targets).coef_
    sizes = (kernel**2).sum(1)
    logits = (query - support.mean(0)) * factors @ kernel.T * (sizes / sizes.mean()) ** -length
    return np.exp(temperature) * 0.3**way * logits


@pytest.mark.parametrize("width", [2, 16], ids=["more examples", "more features"])
def test_it_matches_the_plain_computation(width):
    head, rng = heads.ViewRidgeHead(3, layers.ShotConditioning(4, 0.5)), np.random.default_rng(0)
    head.create_weights(3 * width, rng)
    for table in head.trainable_weights:
        table.assign(rng.normal(0, 0.3, table.shape))
    support, query = (views_of(LABELS, width, 1, seed) for seed in (0, 1))
    found = head.classify(head.adapt(tf.constant(support), tf.constant(LABELS)), query)
    np.testing.assert_allclose(found, plain_logits(head, support, query), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("shot", [10, 300], ids=["all examples", "a sample"])
@pytest.mark.parametrize("useful", [0, 5])
def test_the_shipped_tables_follow_the_view_that_tells_the_classes_apart(useful, shot):
    labels, head = np.repeat(np.arange(4, dtype=np.int32), shot), presets.shipped_head(8 * 12)
    kernel, _ = head.adapt(tf.constant(views_of(labels, 12, useful, views=8)), tf.constant(labels))
    by_view = np.square(kernel).reshape(8, -1).sum(1)
    assert by_view[useful] > 0.5 * by_view.sum()


def test_equal_examples_give_finite_logits():
    features, head = tf.ones([4, 96]) / 12**0.5, presets.shipped_head(96)
    assert np.isfinite(
        head.classify(head.adapt(features, tf.constant([0, 0, 1, 1])), features)
    ).all()
