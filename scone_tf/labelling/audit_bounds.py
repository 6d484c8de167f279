"""Confidence bounds for counts in a pile, from a uniform sample without replacement."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
from scipy import special, stats

_MAX_POINTS = 2048  # Of one distribution, so that its cost does not grow with the pile.
_THRESHOLDS = 100
_STARTS = 3


@dataclasses.dataclass(frozen=True)
class Distribution:
    """A confidence distribution of a count: its quantiles are confidence bounds.

    Attributes:
        values: int [points], rising.
        weights: float [points], which sum to 1.
    """

    values: np.ndarray
    weights: np.ndarray

    def quantile(self, share: float) -> int:
        return int(self.values[np.searchsorted(np.cumsum(self.weights), share)])


def lower(size: int, checked: int, found: int) -> Distribution:
    """The lower bounds on how many of `size` rows are of a kind that `found` of `checked` were.

    Its quantiles invert the hypergeometric test, which is Clopper and Pearson's bound for a
    finite pile. That makes the rows that were not checked beta-binomial.
    """
    if found == 0:
        return Distribution(np.array([0]), np.array([1.0]))
    rest, a, b = size - checked, found, checked - found + 1
    mean = rest * a / (a + b)
    reach = 20 * math.sqrt(mean * b * (a + b + rest) / ((a + b) * (a + b + 1))) + 20
    first, last = max(0, math.floor(mean - reach)), min(rest, math.ceil(mean + reach))
    step = math.ceil((last - first + 1) / _MAX_POINTS)
    starts = np.arange(first, last + 1, step)
    widths = np.minimum(step, last + 1 - starts)
    middles = starts + (widths - 1) / 2
    log_density = special.betaln(middles + a, rest - middles + b) - special.betaln(
        middles + 1, rest - middles + 1
    )
    weights = widths * np.exp(log_density - log_density.max())
    # Each bin's weight lies at its start, which errs on the safe side.
    return Distribution(found + starts, weights / weights.sum())


def upper(size: int, checked: int, found: int) -> Distribution:
    """The upper bounds, which are the lower ones of the other rows."""
    others = lower(size, checked, checked - found)
    return Distribution(size - others.values[::-1], others.weights[::-1])


def _melded_quantile(
    first: Distribution,
    second: Distribution,
    share: float,
    top: float,
    greatest_first: Callable[[float], np.ndarray],
) -> float:
    """A quantile of a function of two counts that rises with the first and lies in [0, `top`].

    `greatest_first(x)` gives, for each value of the second count, the greatest first count at
    which the function is at most x. This is the melded bound of Fay, Proschan and Brittain (2015).
    """
    cumulative = np.concatenate([[0], np.cumsum(first.weights)])
    low, high = 0.0, top
    for _ in range(32):
        middle = (low + high) / 2
        positions = np.searchsorted(first.values, greatest_first(middle), side="right")
        if cumulative[positions] @ second.weights < share:
            low = middle
        else:
            high = middle
    return high


def quantile_of_sum(first: Distribution, second: Distribution, share: float) -> int:
    top = float(first.values[-1] + second.values[-1])
    return round(_melded_quantile(first, second, share, top, lambda x: x - second.values))


def quantile_of_fraction(first: Distribution, second: Distribution, share: float) -> float:
    """A quantile of first / (first + second). For 0 / 0 it takes the end that is safe."""
    if share > 0.5:
        return 1 - quantile_of_fraction(second, first, 1 - share)
    bound = _melded_quantile(first, second, share, 1, lambda x: second.values * x / (1 - x))
    return round(bound, 8)


def p_values(
    sizes: np.ndarray, checked: np.ndarray, wrong: np.ndarray, target: float
) -> np.ndarray:
    """For each set of rows, the chance of so few `wrong` if it is less than `target` right."""
    too_many = np.floor(sizes * (1 - target) + 1e-9).astype(int) + 1
    return stats.hypergeom.cdf(wrong, sizes, too_many, checked)


def vouched_score(
    scores: np.ndarray, rows: np.ndarray, is_wrong: np.ndarray, target: float, risk: float
) -> float | None:
    """The lowest score from which on labels are at least `target` right, or None.

    This is Learn then Test (Angelopoulos et al., 2021). Thresholds are tested from the highest
    down, and each that passes hands its share of `risk` to the next. A few get a share of their
    own, so that one confident mistake does not end the search.

    Args:
        scores: float [pile].
        rows: int [sample].
        is_wrong: bool [sample].
    """
    rising = np.sort(scores)
    steps = np.arange(_THRESHOLDS) * len(rising) // _THRESHOLDS
    thresholds = np.unique(rising[steps])[::-1]

    def reaching(values: np.ndarray) -> np.ndarray:
        return len(values) - np.searchsorted(np.sort(values), thresholds)

    sizes = reaching(rising)
    chances = p_values(sizes, reaching(scores[rows]), reaching(scores[rows[is_wrong]]), target)

    # The starts depend on the scores alone: where a flawless sample of the usual size would pass.
    usual = sizes * len(rows) // len(scores)
    could_pass = p_values(sizes, usual, np.zeros_like(usual), target) <= risk / _STARTS
    first = np.argmax(could_pass) if could_pass.any() else len(sizes) - 1
    starts = np.linspace(first, len(sizes) - 1, _STARTS).round().astype(int)
    own_risks = np.bincount(starts, minlength=len(sizes)) * risk / _STARTS

    lowest, available = None, 0.0
    for threshold, chance, own in zip(thresholds, chances, own_risks, strict=True):
        available += own
        if available and chance <= available:
            lowest = float(threshold)
        else:
            available = 0.0
    return lowest
