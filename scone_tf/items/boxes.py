"""Turns the coordinates that detectors and annotation tools write into boxes."""

import dataclasses
import functools
import re
import statistics
import unicodedata
from collections.abc import Iterable, Sequence

from scone_tf.core.box import Box
from scone_tf.images import metadata
from scone_tf.images.image_limits import UnreadableImage
from scone_tf.items.table_text import Line

Size = tuple[float, float]
CORNERS, CORNER_AND_SIZE, CENTRE_AND_SIZE = "corners", "corner and size", "centre and size"

_CORNERS = ("xmin ymin", "x1 y1", "x0 y0", "left top", "x y", "bboxx bboxy")
_SIZES = ("w h", "bboxwidth bboxheight", "bboxw bboxh", "boxwidth boxheight", "width height")
_CENTRES = ("xcenter ycenter", "centerx centery", "xcentre ycentre", "cx cy", "xc yc")
# Headings without case and punctuation. The first set that a table has is the one that counts.
_LAYOUTS = {
    "box": CORNERS,
    "xmin ymin xmax ymax": CORNERS,
    "x1 y1 x2 y2": CORNERS,
    "x0 y0 x1 y1": CORNERS,
    "left top right bottom": CORNERS,
    "xtl ytl xbr ybr": CORNERS,
    **{f"{centre} {size}": CENTRE_AND_SIZE for centre in _CENTRES for size in _SIZES},
    **{f"{corner} {size}": CORNER_AND_SIZE for corner in _CORNERS for size in _SIZES},
    "bbox": CORNER_AND_SIZE,  # As in COCO.
}
_PICTURE_SIZES = ("imagewidth imageheight", "imgwidth imgheight", "width height")
_NUMBER = re.compile(r"[+-]?\d+\.?\d*(?:e[+-]?\d+)?", re.IGNORECASE)
_LARGEST_FRACTION = 1.5
_THOUSANDS = r"[1-9]\d?{}\d{{3}}([.,]\d*)?"  # No picture is 100,000 pixels wide.


def number(value: object) -> float:
    """Also of text with a decimal comma or spaces. Raises a `ValueError` for anything else."""
    if isinstance(value, int | float):
        return value
    try:
        return float(str(value))
    except ValueError:
        text = unicodedata.normalize("NFKC", str(value))
        return float(re.sub(r"[\s'’]", "", text).replace(",", "."))


def _thousands_mark(cells: Sequence[str]) -> str:
    """The sign in 1,050 or 1.050 if it groups digits, as it does if small numbers lack it."""
    for mark in ",.":
        marked = [cell for cell in cells if mark in cell]
        pattern = _THOUSANDS.format(re.escape(mark))
        has_plain = any(cell[:1].isdigit() and mark not in cell for cell in cells)
        if marked and has_plain and all(re.fullmatch(pattern, cell) for cell in marked):
            return mark
    return ""


def edges(layout: str, numbers: Iterable[object]) -> tuple[float, float, float, float]:
    """Left, top, right and bottom. Raises a `ValueError` unless there are four numbers."""
    try:
        x, y, third, fourth = map(number, numbers)
    except (TypeError, ValueError):
        raise ValueError("its box is not four numbers") from None
    if layout == CORNERS:
        return x, y, third, fourth
    if layout == CENTRE_AND_SIZE:
        x, y = x - third / 2, y - fourth / 2
    return x, y, x + third, y + fourth


class PixelBoxes:
    """Makes boxes of coordinates in pixels. It reads each picture's header once."""

    def __init__(self) -> None:
        self._shape = functools.cache(metadata.stored_shape)

    def box(self, path: str, pixels: Sequence[float], declared: Size | None) -> Box:
        """Raises a `ValueError` for a bad box.

        Args:
            declared: The picture's width and height as the annotator saw them, if that is known.
        """
        stored: Size
        try:
            stored, orientation = self._shape(path)
        except UnreadableImage as error:
            if not declared:
                raise ValueError(str(error)) from None
            stored, orientation = declared, 1
        upright = stored[::-1] if orientation > 4 else stored
        width, height = declared or upright
        box = Box.checked(*(x / side for x, side in zip(pixels, (width, height) * 2, strict=True)))
        # A tool that ignores EXIF shows the photo on its side, and the size gives that away.
        was_on_its_side = orientation > 4 and (width > height) != (upright[0] > upright[1])
        return _turned(box, orientation) if was_on_its_side else box


def _turned(box: Box, orientation: int) -> Box:
    """A box of the stored picture, in the upright one. `orientation` is from 5 to 8."""
    top, left, bottom, right = box
    if orientation in (6, 7):
        left, right = 1 - right, 1 - left
    if orientation in (7, 8):
        top, bottom = 1 - bottom, 1 - top
    return Box.checked(left, top, right, bottom)


def declared_size(width: object, height: object) -> Size | None:
    try:
        size = number(width), number(height)
    except ValueError:
        return None
    return size if min(size) > 0 else None


@dataclasses.dataclass
class BoxColumns:
    """The columns of a table that hold a box, and those that hold its picture's size."""

    columns: list[int]
    layout: str
    size: list[int]
    in_pixels: bool = False
    thousands: str = ""
    _pixels: PixelBoxes = dataclasses.field(default_factory=PixelBoxes)

    @classmethod
    def find(cls, headings: Sequence[str], sample: Iterable[Line]) -> "BoxColumns | None":
        """`headings` are without case and punctuation. The `sample` shows the units."""

        def positions(names: str) -> list[int]:
            is_there = set(names.split()) <= set(headings)
            return [headings.index(name) for name in names.split()] if is_there else []

        sample = list(sample)
        for names, layout in _LAYOUTS.items():
            if not (columns := positions(names)):
                continue
            sizes = (each for each in map(positions, _PICTURE_SIZES) if each)
            found = cls(columns, layout, next((x for x in sizes if x[0] not in columns), []))
            if len(columns) > 1:
                cells = [line.cell(i) for line in sample for i in (*columns, *found.size)]
                found.thousands = _thousands_mark(cells)
            largest = [max(box) for line in sample if (box := found._edges_or_none(line))]
            # Such headings mean boxes, so a row with a bad one must not pass for its whole picture.
            if largest or len(columns) > 1 or (names == "box" and "labelledby" in headings):
                found.in_pixels = bool(largest) and statistics.median(largest) > _LARGEST_FRACTION
                return found
        return None

    def _cells(self, line: Line, columns: Sequence[int]) -> list[str]:
        return [line.cell(column).replace(self.thousands, "") for column in columns]

    def _edges(self, line: Line) -> tuple[float, float, float, float] | None:
        cells = self._cells(line, self.columns)
        if not any(cells):
            return None
        return edges(self.layout, cells if len(cells) > 1 else _NUMBER.findall(cells[0]))

    def _edges_or_none(self, line: Line) -> tuple[float, float, float, float] | None:
        try:
            return self._edges(line)
        except ValueError:
            return None

    def box(self, line: Line, path: str) -> Box | None:
        """None if the row means the whole picture. Raises a `ValueError` for a bad box."""
        found = self._edges(line)
        if found is None:
            return None
        if not self.in_pixels:
            return Box.checked(*found)
        size = declared_size(*self._cells(line, self.size)) if self.size else None
        return self._pixels.box(path, found, size)
