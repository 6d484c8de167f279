"""A part of a picture."""

from typing import NamedTuple


class Box(NamedTuple):
    """Its edges, as fractions of the upright picture's width and height."""

    left: float
    top: float
    right: float
    bottom: float

    def __str__(self) -> str:
        return " ".join(f"{edge:.6f}" for edge in self)
