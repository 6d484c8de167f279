"""SCONE's smoothing of shots, in NumPy, so that reports can draw it without TensorFlow."""

import numpy as np


def smoothing_kernel(max_shot: int, smoothing: float, decay: str = "squaring") -> np.ndarray:
    """Spreads each shot over its neighbours (SCONE, Algorithm 1).

    It must be float64: in float32 the paper's 1 - 1e-10 is 1, which would give all shots one row.

    Returns:
        float64 [max_shot, max_shot]; row k - 1 holds shot k's unnormalised weights.
    """
    rows = np.arange(max_shot)
    distance = np.abs(rows[:, None] - rows)
    exponent = np.exp2(np.minimum(distance - 1, 1000)) if decay == "squaring" else distance
    kernel = np.where(distance == 0, 1.0, float(smoothing) ** exponent)
    return np.where(kernel < 1e-20, 0, kernel)  # Subnormal floats would slow every product.
