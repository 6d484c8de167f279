"""A part of a picture."""

import math
from typing import NamedTuple

_DIGITS = 6  # What a table holds, so that a box is the same after a round trip.


class Box(NamedTuple):
    """Its edges, as fractions of the upright picture's width and height."""

    left: float
    top: float
    right: float
    bottom: float

    def __str__(self) -> str:
        return " ".join(f"{edge:.{_DIGITS}f}" for edge in self)

    @classmethod
    def checked(cls, left: float, top: float, right: float, bottom: float) -> "Box":
        """The part of a box that lies in the picture. Raises a `ValueError` if that is too little.

        Detectors overshoot an edge slightly. A box that is mostly outside has other units.
        """
        edges = (left, top, right, bottom)
        if not all(map(math.isfinite, edges)):
            raise ValueError("its box is not four numbers")
        if left >= right or top >= bottom:
            raise ValueError("its box has no area")
        box = cls(*(round(min(max(0.0, edge), 1.0), _DIGITS) for edge in edges))
        inside = (box.right - box.left) * (box.bottom - box.top)
        if inside <= (right - left) * (bottom - top) / 4:
            raise ValueError("its box lies mostly outside the picture")
        return box

    def in_pixels(self, width: int, height: int) -> tuple[int, int, int, int]:
        """The edges around at least one pixel. The last two are exclusive."""
        left = min(round(self.left * width), width - 1)
        top = min(round(self.top * height), height - 1)
        right = max(round(self.right * width), left + 1)
        bottom = max(round(self.bottom * height), top + 1)
        return left, top, right, bottom
