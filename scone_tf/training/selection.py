"""Chooses a checkpoint from the validation curve."""

from collections.abc import Mapping, Sequence


def smooth(values: Sequence[float], weight: float) -> list[float]:
    """TensorBoard's smoothing: an exponential moving average without its bias towards 0."""
    smoothed, average = [], 0.0
    for count, value in enumerate(values, 1):
        average = weight * average + (1 - weight) * value
        smoothed.append(average / (1 - weight**count))
    return smoothed


def ranking(curve: Mapping[int, float], weight: float) -> list[int]:
    """The steps by the smoothed curve, the highest first; of equal ones, the earliest."""
    steps = sorted(curve)
    smoothed = dict(zip(steps, smooth([curve[step] for step in steps], weight), strict=True))
    # Rounding errors must not turn a flat curve into a rising one.
    return sorted(steps, key=lambda step: -round(smoothed[step], 9))


def best_step(curve: Mapping[int, float], weight: float) -> int:
    return ranking(curve, weight)[0]


def has_stalled(curve: Mapping[int, float], weight: float, patience: int | None) -> bool:
    """Whether the last `patience` validations have all stayed below the smoothed peak."""
    if patience is None or not curve:
        return False
    peak = best_step(curve, weight)
    return sum(step > peak for step in curve) >= patience
