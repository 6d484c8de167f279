import numpy as np
import pytest
import scipy.stats

from scone_tf.evaluation.statistics import mean_and_interval


def test_interval_matches_scipy():
    values = np.random.default_rng(0).uniform(20, 90, 37)
    low, high = scipy.stats.norm.interval(0.95, values.mean(), scipy.stats.sem(values, ddof=0))
    assert mean_and_interval(values) == pytest.approx(((low + high) / 2, (high - low) / 2), 1e-4)


def test_interval_covers_the_true_mean_95_times_in_100():
    samples = np.random.default_rng(0).binomial(50, 0.7, (2000, 600)) * 2
    covered = [abs(mean - 70) < half for mean, half in map(mean_and_interval, samples)]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)
