"""What a classifier says about one image."""

import dataclasses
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
