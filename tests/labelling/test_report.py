"""Cross-validation and the report, on arrays alone."""

import tracemalloc

import numpy as np
import pytest
from scipy import special, stats
from sklearn import model_selection, neighbors

from scone_tf.labelling import report
from scone_tf.labelling.report import Report
from scone_tf.labelling.validation import OutOfFold, out_of_fold


def clusters(shots, spread=1.0, size=4):
    rng, labels = np.random.default_rng(0), np.repeat(range(len(shots)), shots).astype(np.int32)
    features = rng.normal(size=(len(shots), size))[labels] + rng.normal(
        0, spread, (len(labels), size)
    )
    order = rng.permutation(len(labels))
    return features[order].astype(np.float32), labels[order]


def by_means(features, labels):
    def judge(kept, out):
        sums = np.zeros((labels.max() + 1, features.shape[1]), np.float32)
        np.add.at(sums, labels[kept], features[kept])
        means = sums / np.bincount(labels[kept])[:, None]
        distances = np.linalg.norm(features[out, None] - means, axis=2).astype(np.float32)
        return -distances, distances

    return judge


def report_of(features, labels, folds=99, **options):
    held = out_of_fold(labels, by_means(features, labels), folds, **options)
    return Report.of("abcdefgh"[: labels.max() + 1], labels, held, 0.5)


def results(labels, logits):
    count = len(labels)
    return OutOfFold(np.arange(count), labels, logits, logits, np.ones(count), np.arange(count))


def test_leaving_groups_out_gives_scikit_learns_labels():
    (features, labels), groups = clusters((9, 8, 7), 1.5), np.arange(24) % 6
    held = out_of_fold(labels, by_means(features, labels), 99, groups)
    expected = model_selection.cross_val_predict(
        neighbors.NearestCentroid(),
        features,
        labels,
        groups=groups,
        cv=model_selection.LeaveOneGroupOut(),
    )
    assert sorted(held.positions) == list(range(24)) and not held.is_right.all()
    np.testing.assert_array_equal(held.logits.argmax(1), expected[held.positions])


def test_a_classs_only_example_is_never_left_out():
    found = report_of(*clusters((5, 1, 2, 6), 1.5))
    assert (found.tested, found.rounds) == (13, 13)
    interval = stats.binomtest(round(found.accuracy * 0.13), 13).proportion_ci(method="wilson")
    assert f"{interval.low:.0%} to {interval.high:.0%}" in str(found)
    assert "Not tested: 'b'" in str(found)


@pytest.mark.parametrize("seed", range(10))
def test_every_fit_has_every_class_and_none_of_a_tested_examples_own_kind(seed):
    rng = np.random.default_rng(seed)
    labels, groups = np.arange(20) % 7, rng.integers(0, 8, 20)

    def judge(kept, out):
        assert set(labels[kept]) == set(range(7))
        assert not {*zip(labels[kept], groups[kept], strict=True)} & {
            *zip(labels[out], groups[out], strict=True)
        }
        return np.zeros((2, len(out), 7), np.float32)

    assert len(out_of_fold(labels, judge, 3, groups).positions) > 5


def test_a_burst_counts_once():
    (features, labels), bursts = clusters((2, 2), 0.01), np.repeat(range(4), 10)
    found = report_of(features[bursts], labels[bursts], groups=bursts)
    assert "100.0% of 4 independent examples (95% interval: 51% to 100%)" in str(found)
    assert not found.has_temperature


def test_accepted_guesses_are_not_tested():
    features, labels = clusters((9, 9))
    assert report_of(features, labels, is_testable=np.arange(18) < 3).tested == 3
    assert report_of(features, labels, is_testable=np.zeros(18, bool)).accuracy is None


def test_a_class_that_is_mostly_missed_is_named_whatever_the_accuracy():
    labels = np.repeat([0, 1, 2], [20, 6, 2])
    held = results(labels, np.eye(3)[np.minimum(labels, 1)])
    text = str(Report.of(["empty", "fox", "marten"], labels, held, 0.5))
    assert "92.9%" in text and "Mostly missed: 'marten' (0% right of 2)" in text
    assert "add examples of 'marten':" in text


def test_many_examples_are_left_out_in_folds_and_no_score_is_called_calibrated():
    found = report_of(*clusters((2, 2, 150), 0.1), folds=16)
    assert "16-fold accuracy: 100.0% of 154" in str(found)
    assert found.has_temperature and not found.calibrated and "calibrated" not in str(found)


def test_one_shot_gives_no_accuracy():
    assert "No leave-one-out accuracy" in str(report_of(*clusters((1, 1, 1))))


def test_classes_that_overlap_get_advice_and_a_warning_about_unknown():
    close, apart = (str(report_of(*clusters([8] * 4, spread))) for spread in (2, 0.05))
    for phrase in ("add examples of", "too close together for 'unknown'"):
        assert phrase in close and phrase not in apart


def test_leaving_out_holds_a_bounded_number_of_logits():
    labels = np.arange(9000, dtype=np.int32) // 3
    tracemalloc.start()
    held = out_of_fold(labels, lambda _, out: np.zeros((2, len(out), 3000), np.float32), 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(held.labels)) == len(held.labels) > 500
    assert peak < 9000 * 3000 * 4 / 2


@pytest.mark.parametrize("truth", [0.01, 3.0])
def test_the_factor_is_the_one_that_drew_the_labels(truth):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2 / truth, (3000, 4))
    labels = rng.multinomial(1, special.softmax(truth * logits, 1)).argmax(1)
    assert report.logit_factor(results(labels, logits)) == pytest.approx(truth, rel=0.1)


def test_ten_right_answers_do_not_give_certainty():
    labels = np.arange(10) % 2
    factor = report.logit_factor(results(labels, 50 * np.eye(2)[labels]))
    assert 0.99 < special.expit(50 * factor) < 1 - 1e-9
