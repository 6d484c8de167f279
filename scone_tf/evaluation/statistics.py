"""Statistics over episodes."""

from collections.abc import Sequence

import numpy as np


def mean_and_interval(values: Sequence[float] | np.ndarray) -> tuple[float, float]:
    """The mean and the half-width of its 95% interval, as Meta-Dataset computes them."""
    values = np.asarray(values, np.float64)
    return float(values.mean()), float(1.96 * values.std() / np.sqrt(len(values)))
