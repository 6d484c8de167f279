"""Statistics over episodes, seeds and methods."""

from collections.abc import Sequence

import numpy as np


def mean_and_interval(values: Sequence[float] | np.ndarray) -> tuple[float, float]:
    """The mean and the half-width of its 95% interval, as Meta-Dataset computes them."""
    values = np.asarray(values, np.float64)
    return float(values.mean()), float(1.96 * values.std() / np.sqrt(len(values)))


def seed_interval(values: Sequence[float]) -> tuple[float, float]:
    """The mean of a few runs, and the half-width of its 95% interval by Student's t."""
    from scipy import stats  # Late, since it takes a second.

    return float(np.mean(values)), float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))


def ranks(figures: Sequence[tuple[float, float]]) -> list[float]:
    """Meta-Dataset's ranks, for (mean, half-width) pairs.

    The best that is left ties with all whose means cannot be told from its own, and they share
    their places. The test is unpaired, so it is more cautious than a paired difference.
    """
    found, left = [0.0] * len(figures), sorted(range(len(figures)), key=lambda i: -figures[i][0])
    while left:
        best, interval = figures[left[0]]
        tied = [i for i in left if best - figures[i][0] <= np.hypot(interval, figures[i][1])]
        for i in tied:
            found[i] = len(figures) - len(left) + (len(tied) + 1) / 2
        left = [i for i in left if i not in tied]
    return found
