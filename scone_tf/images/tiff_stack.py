"""Finds a page's bands among the axes of a TIFF's series."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from scone_tf.core.reading import Reading
from scone_tf.images import image_limits as limits
from scone_tf.images.image_limits import Reserve

_MOST_TRAILING_BANDS = 16


class Stack:
    """A series of pictures of one size, seen as pages of bands, however its axes lie."""

    def __init__(self, series: Any, reading: Reading) -> None:
        self._series, self.tags = series, series.keyframe
        self._shape, axes = tuple(series.shape), series.axes
        if _has_trailing_bands(series):
            axes = "YXS"
        if not {"Y", "X"} <= set(axes):  # A side of 1 was dropped, or the axes have other names.
            self._shape = (series.size // self.tags.size, *self.tags.shaped)
            axes = "QSZYXS"
        self._picture_axes = [axes.index("Y"), axes.index("X")]
        self._band_axes = [i for i, axis in enumerate(axes) if axis in "CSE"]
        self._page_axes = [i for i, axis in enumerate(axes) if axis not in "CSEYX"]
        if reading.bands and self.bands == 1 and (reading.page or 1) == 1:
            # Many programs write channels as pages, and do not say so.
            self._band_axes += self._page_axes[-1:]
            self._page_axes = self._page_axes[:-1]
        limits.check_pages(self.pages)

    @property
    def bands(self) -> int:
        return math.prod(self._shape[axis] for axis in self._band_axes)

    @property
    def pages(self) -> int:
        return math.prod(self._shape[axis] for axis in self._page_axes)

    def planes(self, page: int, bands: Sequence[int], reserve: Reserve) -> list[np.ndarray]:
        """[height, width] for each band. Only the directories that hold them are decoded."""
        limits.check_pixels(*(self._shape[axis] for axis in self._picture_axes))
        places = [self._place(page, band) for band in bands]
        outer = self._outer_axes()
        keys = [_flat(place[:outer], self._shape[:outer]) for place in places]
        itemsize = self._series.dtype.itemsize
        size = len(set(keys)) * math.prod(self._shape[outer:]) * itemsize
        segment = math.prod(self.tags.chunks) * itemsize
        limits.check_sample_bytes(max(size, segment))
        reserve(size + segment)
        options = {"maxworkers": 1}
        blocks = {
            key: (
                self._series.asarray(key=key, **options)
                if outer
                else self._series.asarray(**options)
            )
            for key in set(keys)
        }
        planes = [
            blocks[key].reshape(self._shape[outer:])[place[outer:]]
            for key, place in zip(keys, places, strict=True)
        ]
        is_turned = self._picture_axes[0] > self._picture_axes[1]
        return [plane.T if is_turned else plane for plane in planes]

    def _place(self, page: int, band: int) -> tuple[Any, ...]:
        place: list[Any] = [slice(None)] * len(self._shape)
        for position, axes in ((page, self._page_axes), (band, self._band_axes)):
            for axis in sorted(axes, reverse=True):
                position, place[axis] = divmod(position, self._shape[axis])
        return tuple(place)

    def _outer_axes(self) -> int:
        """How many leading axes count directories. It is 0 if the series has to be read whole."""
        for count in range(1, min(self._picture_axes) + 1):
            if math.prod(self._shape[:count]) == len(self._series) > 1:
                return count if math.prod(self._shape[count:]) == self.tags.size else 0
        return 0


def _flat(place: Sequence[int], shape: Sequence[int]) -> int:
    return int(np.ravel_multi_index(place, shape)) if shape else 0


def _has_trailing_bands(series: Any) -> bool:
    """Unless told, tifffile writes [height, width, 5] as `height` pages that are 5 wide."""
    shape = series.shape
    is_unnamed = series.kind == "shaped" and series.axes == "QYX"
    return is_unnamed and shape[2] <= _MOST_TRAILING_BANDS and shape[2] < min(shape[:2])
