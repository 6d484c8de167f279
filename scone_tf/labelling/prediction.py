"""What a classifier says about one image."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

UNKNOWN = "unknown"


@dataclasses.dataclass(frozen=True)
class Prediction:
    """One image's result. If the image was unreadable, only `error` is set.

    Attributes:
        label: The best class, or 'unknown'.
        score: The best class's probability.
        distance: The cosine distance, from 0 to 2, to the nearest class's mean.
        top: The best classes and their probabilities, in descending order.
        probabilities: float32 [way], in the order of the classifier's `classes_`.
        error: Why the image gave no picture.
    """

    label: Any = None
    score: float = float("nan")
    distance: float = float("nan")
    top: tuple[tuple[Any, float], ...] = ()
    probabilities: np.ndarray | None = dataclasses.field(default=None, repr=False, compare=False)
    error: str | None = None


def decided(
    classes: Sequence[Any],
    probabilities: np.ndarray,
    distance: float,
    limit: float | None,
    top_k: int,
) -> Prediction:
    """The result for `probabilities` [way]. It is 'unknown' at a distance beyond the `limit`."""
    order = np.argsort(-probabilities, kind="stable")[:top_k]
    top = tuple((classes[i], float(probabilities[i])) for i in order)
    label = UNKNOWN if limit is not None and distance > limit else top[0][0]
    return Prediction(label, top[0][1], float(distance), top, probabilities)
