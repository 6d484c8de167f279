"""What `predict`'s default changes, what it leaves alone, and what it says of itself."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats

from scone_tf import FewShotClassifier, heads
from scone_tf.labelling import held_out, trust
from tests.labelling import samples

QUERIES, _ = samples.pictures(dict.fromkeys(samples.SHOTS, 2), seed=1)


@pytest.mark.slow
def test_a_distance_means_the_same_under_the_default_as_under_class_means(public, models, folders):
    means = FewShotClassifier(models["public"], head="means").fit(folders / "support")
    assert isinstance(public._fitted.decision.head, heads.ViewRidgeHead)
    assert isinstance(means._fitted.decision.head, heads.WhitenedHead)
    found, expected = ([each.distance for each in x.stream(QUERIES)] for x in (public, means))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def report_of(gap, shot=8):
    labels = np.arange(4 * shot, dtype=np.int32) % 4
    features = np.random.default_rng(0).normal(3, 1, (len(labels), 16)) + gap * np.eye(16)[labels]
    held = held_out.by_refitting(heads.WhitenedHead(), np.float32(features), labels)
    return trust.report(list("abcd"), labels, held, 1.0)


def test_classes_that_overlap_get_advice_and_a_warning_about_unknown():
    close, apart = str(report_of(1)), str(report_of(12))
    for phrase in ("add examples of", "too close together for 'unknown'"):
        assert phrase in close and phrase not in apart


def test_the_area_under_the_curve_is_mann_and_whitneys():
    lower, higher = np.random.default_rng(0).integers(0, 6, (2, 40)) + np.arange(2)[:, None]
    expected = 100 * stats.mannwhitneyu(higher, lower).statistic / 40**2
    assert trust.area_under_curve(lower, higher) == pytest.approx(expected)


def test_leaving_out_holds_a_bounded_number_of_logits():
    labels = np.arange(9000, dtype=np.int32) // 3
    features = np.random.default_rng(0).normal(size=(9000, 4)).astype(np.float32)
    tracemalloc.start()
    held = held_out.by_refitting(heads.WhitenedHead(), features, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(held.labels)) == len(held.labels) > 500
    assert peak < 9000 * 3000 * 4 / 3
