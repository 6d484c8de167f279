"""Chooses a checkpoint from the validation curve."""

from collections.abc import Mapping, Sequence


def smooth(values: Sequence[float], weight: float) -> list[float]:
    """TensorBoard's smoothing: an exponential moving average without its bias towards 0."""
    smoothed, average = [], 0.0
    for count, value in enumerate(values, 1):
        average = weight * average + (1 - weight) * value
        smoothed.append(average / (1 - weight**count))
    return smoothed


def best_step(curve: Mapping[int, float], weight: float) -> int:
    """The step at the peak of the smoothed curve; the earliest, if there are several."""
    steps = sorted(curve)
    smoothed = smooth([curve[step] for step in steps], weight)
    peak = max(smoothed) - 1e-9  # Rounding must not turn a flat curve into a rising one.
    return next(step for step, value in zip(steps, smoothed, strict=True) if value >= peak)
