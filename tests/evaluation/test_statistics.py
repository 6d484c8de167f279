import numpy as np
import pytest
import scipy.stats

from scone_tf.evaluation.statistics import mean_and_interval, ranks, seed_interval


def test_interval_matches_scipy():
    values = np.random.default_rng(0).uniform(20, 90, 37)
    low, high = scipy.stats.norm.interval(0.95, values.mean(), scipy.stats.sem(values, ddof=0))
    assert mean_and_interval(values) == pytest.approx(((low + high) / 2, (high - low) / 2), 1e-4)


def test_interval_covers_the_true_mean_95_times_in_100():
    samples = np.random.default_rng(0).binomial(50, 0.7, (2000, 600)) * 2
    covered = [abs(mean - 70) < half for mean, half in map(mean_and_interval, samples)]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize(
    ("figures", "expected"),
    [
        ("70 1  69 1  68 1", [1.5, 1.5, 3]),
        ("64.80 1.00  55.75 1.06  54.03 0.96  52.80 1.10", [1, 2, 3.5, 3.5]),
        ("50.90 1.12  51.81 1.06  52.17 1.09  52.36 1.08  52.98 1.09  52.51 1.11", [6] + [3] * 5),
        (
            "66.62 .90  68.33 .81  68.20 .77  69.61 .80  68.68 .78  69.58 .77",
            [6, 4.5, 4.5, 2, 2, 2],
        ),
        (
            "48.64 1.06  46.54 1.03  48.41 1.07  50.26 1.16  47.61 1.05  48.24 1.09",
            [3.5, 6, 3.5, 1, 3.5, 3.5],
        ),
        ("70 3  65 4", [1.5, 1.5]),  # A difference must exceed the limit, not just reach it.
    ],
)
def test_ranks_of_published_rows(figures, expected):
    assert ranks(np.array(figures.split(), float).reshape(-1, 2).tolist()) == expected


def test_the_interval_over_seeds_is_students():
    # The t table gives 4.303 for two degrees of freedom.
    assert seed_interval([1, 2, 3]) == pytest.approx((2, 4.303 / 3**0.5), abs=1e-3)
