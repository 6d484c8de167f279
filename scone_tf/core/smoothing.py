"""Each shot's weights on the FiLM rows, in NumPy, so that reports need no TensorFlow."""

import numpy as np

MAX_ROWS = 2000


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


def log_shot_kernel(max_shot: int, knots: int, shared: float) -> np.ndarray:
    """Interpolates linearly in log shot between knots at equal ratios from 1 to `max_shot`.

    Returns:
        float64 [max_shot, 1 + knots], the shared row first; or [1, 1] if there is one shot.
    """
    if max_shot == 1:
        return np.ones((1, 1))
    places = np.log(np.arange(max_shot) + 1) / np.log(max_shot) * (knots - 1)
    nearness = np.maximum(1 - np.abs(places[:, None] - np.arange(knots)), 0)
    return np.hstack([np.full((max_shot, 1), shared), (1 - shared) * nearness])
