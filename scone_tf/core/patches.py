"""The constants of a vision transformer's grid of patches. They need no TensorFlow."""

import functools

import numpy as np

FOCUS = 4.0
LEAST_SPREAD = 1e-3


def centre_weights(side: int, focus: float = FOCUS) -> np.ndarray:
    """float32 [side²]: exp(-focus r²), where r is 0 in the middle and 1 at an edge."""
    axis = np.exp(-focus * np.linspace(-1, 1, side) ** 2)
    return np.outer(axis, axis).ravel().astype(np.float32)


@functools.cache
def bicubic_weights(old: int, new: int, antialias: bool) -> np.ndarray:
    """PyTorch's bicubic resize of one axis as a matrix [new, old]. No TensorFlow op equals it."""
    sharpness, stretch = (-0.5, max(old / new, 1)) if antialias else (-0.75, 1)
    sources = np.arange(old) if antialias else np.arange(-2, old + 2)
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    gap = np.abs(centres[:, None] - sources) / stretch
    near = ((sharpness + 2) * gap - (sharpness + 3)) * gap**2 + 1
    far = sharpness * (gap - 1) * (gap - 2) ** 2
    weights = np.select([gap < 1, gap < 2], [near, far]) @ np.eye(old)[sources.clip(0, old - 1)]
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)
