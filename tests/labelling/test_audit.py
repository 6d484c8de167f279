"""The audit's statistics, against SciPy, MAPIE, ppi_py and exhaustive counts."""

import json

import numpy as np
import pytest
from mapie.risk_control.methods import compute_hoeffding_bentkus_p_value
from scipy import stats

from scone_tf.core.errors import InputError
from scone_tf.items.item import NO_CLASS
from scone_tf.labelling import audit, audit_bounds, audit_report


def evaluated(predicted, truth, scores=None, count=200, seed=0, **options):
    sample = audit.draw(len(predicted), count, seed)
    answers = {row: truth[row] for row in sample.rows}
    return audit.evaluate(sample, answers, predicted, scores, **options)


def martens(size=100_000):
    """A third are martens. The model misses one in six, and takes one fox in twenty for one."""
    truth = ["marten" if row % 3 == 0 else "fox" for row in range(size)]
    wrong = {"marten": ("fox", 18), "fox": ("marten", 20)}
    predicted = [
        wrong[name][0] if row % wrong[name][1] == 0 else name for row, name in enumerate(truth)
    ]
    return predicted, truth


def test_every_row_is_as_likely_to_be_drawn_and_a_seed_gives_the_same_rows_for_ever():
    drawn = np.concatenate([audit.draw(40, 10, seed).rows for seed in range(2000)])
    assert stats.chisquare(np.bincount(drawn)).pvalue > 0.01
    assert audit.draw(1000, 5, 7).rows == [398, 858, 73, 371, 824]


def test_a_pile_that_numpy_made_from_the_same_seed_does_not_steer_the_sample():
    values = np.random.default_rng(0).random(5000)
    assert 0.4 < values[audit.draw(5000, 200, 0).rows].mean() < 0.6


def test_rounds_double_the_sample_and_share_five_percent():
    samples = [audit.draw(10**5, 100)]
    while len(samples[-1]) < 10**5:
        samples.append(samples[-1].extended())
    assert [len(sample) for sample in samples[:3]] == [100, 200, 400]
    assert samples[2].rows[:200] == samples[1].rows
    assert samples[-1].extended() == samples[-1]
    assert 0.0499 < sum(sample.risk for sample in samples) <= 0.05


@pytest.mark.parametrize("found", [0, 1, 17, 29, 30])
def test_the_bounds_invert_the_hypergeometric_test(found):
    totals = np.arange(301)
    plausible = totals[
        (stats.hypergeom.sf(found - 1, 300, totals, 30) >= 0.015)
        & (stats.hypergeom.cdf(found, 300, totals, 30) >= 0.015)
    ]
    assert audit_bounds.lower(300, 30, found).quantile(0.015) == plausible[0]
    assert audit_bounds.upper(300, 30, found).quantile(0.985) == plausible[-1]


@pytest.mark.parametrize("found", [0, 3, 100, 190, 200])
def test_in_a_huge_pile_they_are_clopper_and_pearsons(found):
    expected = stats.binomtest(found, 200).proportion_ci(0.97, "exact")
    low = audit_bounds.lower(10**9, 200, found).quantile(0.015) / 10**9
    high = audit_bounds.upper(10**9, 200, found).quantile(0.985) / 10**9
    assert expected.low - 1e-3 < low <= expected.low + 1e-6
    assert expected.high - 1e-6 <= high < expected.high + 1e-3


@pytest.mark.parametrize(("inside", "outside"), [((40, 10), (60, 12)), ((12, 2), (400, 40))])
def test_counts_and_recalls_cover_every_possible_truth(inside, outside):
    """Sums the chance of each sample whose bound is wrong, for all true hits and misses."""
    hits, misses = np.ogrid[: inside[0] + 1, : outside[0] + 1]
    recalls = hits / np.maximum(hits + misses, 1)
    too_high, too_low, recall_too_high, recall_too_low = np.zeros((4, *recalls.shape))
    for found in range(inside[1] + 1):
        few, many = audit_bounds.lower(*inside, found), audit_bounds.upper(*inside, found)
        for missed in range(outside[1] + 1):
            fewer, more = audit_bounds.lower(*outside, missed), audit_bounds.upper(*outside, missed)
            chance = stats.hypergeom.pmf(found, inside[0], hits, inside[1])
            chance = chance * stats.hypergeom.pmf(missed, outside[0], misses, outside[1])
            too_high += chance * (audit_bounds.quantile_of_sum(few, fewer, 0.015) > hits + misses)
            too_low += chance * (audit_bounds.quantile_of_sum(many, more, 0.985) < hits + misses)
            low = audit_bounds.quantile_of_fraction(few, more, 0.015)
            high = audit_bounds.quantile_of_fraction(many, fewer, 0.985)
            recall_too_high += chance * (low > recalls + 1e-7)
            recall_too_low += chance * (high < recalls - 1e-7)
    for errors in (too_high, too_low, recall_too_high, recall_too_low):
        assert 0.005 < errors.max() <= 0.015


def test_a_count_agrees_with_prediction_powered_inference():
    predicted, truth = martens()
    count = evaluated(predicted, truth, count=2000).classes["marten"].count
    # 100,000 times ppi_mean_ci(answers, their predictions, all predictions, alpha=0.03) of
    # ppi-python 0.2.3, which is a normal approximation.
    low, high = 31_993, 34_973
    assert count.estimate == pytest.approx((low + high) / 2, rel=0.002)
    assert (count.low, count.high) == pytest.approx((low, high), rel=0.005)
    assert count.low < truth.count("marten") < count.high < 1.1 * truth.count("marten")
    assert predicted.count("marten") < count.low


def test_p_values_are_mapies_in_a_huge_pile():
    wrong = np.arange(9)
    expected = compute_hoeffding_bentkus_p_value(wrong / 256, 256, 0.05, binary=True)[:, 0]
    found = audit_bounds.p_values(np.full(9, 10**8), np.full(9, 256), wrong, 0.95)
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_it_vouches_for_the_sure_part_and_for_no_row_that_was_found_wrong():
    scores = np.linspace(0, 1, 4000)
    truth = np.where((scores < 0.3) | (np.arange(4000) % 200 == 0), "fox", "marten")
    result = evaluated(["marten"] * 4000, truth, scores, count=400)
    assert 0.26 < result.threshold < 0.32
    assert (truth[result.vouched] == "marten").mean() >= 0.95
    assert all(truth[row] == "marten" for row in result.sample.rows if result.vouched[row])
    done = {*result.sample.rows, *np.flatnonzero(result.vouched)}
    assert result.left_to_check == 4000 - len(done)


def test_a_pile_just_under_the_target_is_seldom_vouched_for_however_often_one_looks():
    scores, rng, fooled = np.linspace(0, 1, 3000), np.random.default_rng(0), 0
    is_wrong = np.arange(3000)[::-1] % 19 == 0  # Every part from the top is under 95% right.
    for seed in range(100):
        sample = audit.draw(3000, int(rng.choice([100, 200])), seed)
        for _ in range(3):
            rows = np.array(sample.rows)
            found = audit_bounds.vouched_score(scores, rows, is_wrong[rows], 0.95, sample.risk)
            if found is not None:
                fooled += 1
                break
            sample = sample.extended()
    assert fooled <= 5


def test_without_scores_it_vouches_for_all_or_nothing():
    right = ["a"] * 5000
    assert evaluated(right, right, count=100).vouched.all()
    assert not evaluated(right, right, count=60).vouched.any()


def test_skipping_the_models_errors_does_not_flatter_it():
    predicted, truth = martens(5000)
    honest = evaluated(predicted, truth, np.ones(5000))
    evasive = [audit.SKIPPED if a != b else a for a, b in zip(truth, predicted, strict=True)]
    result = evaluated(predicted, evasive, np.ones(5000))
    assert result.skipped == 200 - honest.right > 0
    assert (result.accuracy.estimate, result.accuracy.low) == (
        honest.right / 200,
        honest.accuracy.low,
    )
    assert result.threshold is None and result.more_checks(0.02) is None
    for name, row in result.classes.items():
        for field in ("count", "precision", "recall"):
            wide, narrow = getattr(row, field), getattr(honest.classes[name], field)
            assert wide.low <= narrow.low and wide.high >= narrow.high
        assert row.precision.estimate == honest.classes[name].precision.estimate
        assert row.recall.estimate < 1


def test_checking_everything_gives_the_truth_and_a_missing_class_shows():
    predicted = ["fox"] * 6 + ["marten"] * 3 + [NO_CLASS]
    truth = ["fox"] * 4 + ["badger", "marten"] + ["marten"] * 3 + [NO_CLASS]
    result = evaluated(predicted, truth, known={"fox": 5, "owl": 2})
    content = json.loads(json.dumps(audit_report.as_json(result), allow_nan=False))
    assert content["accuracy"] == {"estimate": 0.8, "low": 0.8, "high": 0.8}
    counts = {name: set(row["count"].values()) for name, row in content["classes"].items()}
    assert counts == {"fox": {9}, "marten": {4}, "owl": {2}, "badger": {1}, "unknown": {1}}
    assert list(content["classes"]["marten"]["recall"].values()) == pytest.approx([0.75] * 3)
    assert list(content["classes"]["fox"]["precision"].values()) == pytest.approx([4 / 6] * 3)
    assert content["lacking_classes"] == ["badger"]
    assert sorted(result.confusions) == [("fox", "badger", 1), ("fox", "marten", 1)]
    assert 'between 4 and 4 of "marten"' in content["sentence"]


def test_only_complete_rounds_count():
    sample = audit.draw(1000, 50).extended()
    answers = dict.fromkeys(sample.rows[:49], "a")
    assert audit.evaluate(sample, answers, ["a"] * 1000) is None
    answers = dict.fromkeys(sample.rows[:99], "a")
    assert len(audit.evaluate(sample, answers, ["a"] * 1000).sample) == 50


def test_the_checks_that_it_asks_for_give_the_width_and_fewer_do_not():
    result = evaluated(*martens())
    growth = (200 + result.more_checks(0.05)) // 200

    def width(times):
        risk = audit.Sample(10**5, 200, 0, rounds=times.bit_length()).risk
        found = stats.binomtest(result.right * times, 200 * times).proportion_ci(1 - risk)
        return found.high - found.low

    assert width(growth) <= 0.05 < width(growth // 2)
    assert result.more_checks(0.2) == 0


@pytest.mark.parametrize(
    ("count", "bias", "expected"), [(800, 0, True), (800, 0.12, False), (30, 0, False)]
)
def test_scores_are_calibrated_only_if_the_sample_shows_it(count, bias, expected):
    rng = np.random.default_rng(0)
    scores = rng.uniform(0.6, 1, 10_000)
    truth = rng.random(10_000) < scores - bias
    assert evaluated([True] * 10_000, truth, scores, count).calibrated is expected


@pytest.mark.parametrize("target", [95, 1, 0, float("nan")])
def test_a_target_must_be_a_fraction(target):
    with pytest.raises(InputError, match="`target`"):
        evaluated(["a"], ["a"], target=target)
