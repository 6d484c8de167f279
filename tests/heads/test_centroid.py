import numpy as np
import pytest
from scipy.spatial.distance import cdist

from scone_tf.heads.base import shots_of
from scone_tf.heads.centroid import CosineHead, EuclideanHead
from scone_tf.heads.projection import ProjectedHead
from scone_tf.layers.conditioning import LogShotConditioning

RNG = np.random.default_rng(0)
LABELS = np.array([2, 0, 1, 1, 2, 2, 2], np.int32)
SUPPORT, QUERY = RNG.normal(size=(7, 5)), RNG.normal(size=(4, 5))
MEANS = np.array([SUPPORT[label == LABELS].mean(0) for label in range(3)])


def logits(head, support=SUPPORT, labels=LABELS, query=QUERY):
    if not head.weights:
        head.create_weights(5, None)
    return head.classify(head.adapt(np.float32(support), labels), np.float32(query)).numpy()


def test_euclidean_head_matches_scipy():
    expected = -0.5 * cdist(QUERY, MEANS, "sqeuclidean")
    np.testing.assert_allclose(logits(EuclideanHead(0.5)), expected, rtol=1e-5)


def test_euclidean_head_is_accurate_far_from_the_origin():
    found = logits(EuclideanHead(), SUPPORT + 1000, query=QUERY + 1000)
    np.testing.assert_allclose(found, -cdist(QUERY, MEANS, "sqeuclidean"), atol=5e-3)


def test_cosine_head_matches_scipy():
    expected = 10 * (1 - cdist(QUERY, MEANS, "cosine"))
    np.testing.assert_allclose(logits(CosineHead()), expected, atol=1e-5)


def test_cosine_head_survives_zero_features():
    assert not logits(CosineHead(), query=0 * QUERY).any()


def test_automatic_scale_makes_the_mean_logit_minus_ten():
    head = EuclideanHead("auto")
    head.create_weights(5, None)
    head.calibrate([(np.float32(SUPPORT), LABELS, np.float32(QUERY))])
    assert logits(head).mean() == pytest.approx(-10, rel=1e-5)


@pytest.mark.parametrize("kind", [EuclideanHead, CosineHead])
def test_padding_reaches_no_prototype(kind):
    support, labels = np.vstack([SUPPORT, np.full(5, 99)]), np.append(LABELS, -1)
    np.testing.assert_allclose(logits(kind(), support, labels), logits(kind()), rtol=1e-6)
    assert shots_of(labels).numpy().tolist() == [1, 2, 4]


def test_the_projected_head_mixes_its_maps_and_scales_by_log_shot():
    rng = np.random.default_rng(0)
    head = ProjectedHead(EuclideanHead(), LogShotConditioning(9, knots=2, shared=0.2))
    head.create_weights(4, rng)
    support, query = rng.normal(size=(2, 6, 4)).astype(np.float32)
    labels = np.int32([0, 0, 0, 1, 1, 1])  # Shot 3 is half way from 1 to 9.

    def expected(matrix, scale):
        means = (support @ matrix).reshape(2, 3, 4).mean(1)
        return -scale * np.square((query @ matrix)[:, None] - means).sum(2)

    def found():
        return head.classify(head.adapt(support, labels), query)

    np.testing.assert_allclose(found(), expected(np.eye(4), 1), rtol=1e-4)
    offsets, rows = rng.normal(size=(3, 4, 4)), np.array([0.2, 0.4, 0.4])
    head.offsets.assign(offsets)
    head.log_scales.assign(np.log([2, 3, 5]) / 30)
    matrix = np.eye(4) + np.einsum("r,rij->ij", rows, offsets)
    np.testing.assert_allclose(found(), expected(matrix, np.prod([2, 3, 5] ** rows)), rtol=1e-4)
