"""Turns a decoded image into the picture that a viewer shows: upright, opaque, 8-bit sRGB."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from scone_tf.core.box import Box
from scone_tf.core.reading import Reading
from scone_tf.images import profiles, windows
from scone_tf.images.image_limits import MAX_SIDE, UnreadableImage
from scone_tf.images.notes import BLANK, Note
from scone_tf.images.rasters import Pixels, Raster, Region, Samples, Window

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_STRIP_PIXELS = 1 << 22
_REDUCING_GAP = 3  # Averaging boxes stops at this multiple of the size, and Lanczos does the rest.
BLANK_LEVELS = 16  # Of noise on a black or a white picture.
FLAT_LEVELS = 2  # Of rounding in a JPEG of one colour.
BLANK_SHARE = 0.0005  # Of the pixels at each end, which are too few to be a subject.


class Rendered(NamedTuple):
    """An RGB picture, what its owner should know, and whether it is smaller than its file's."""

    image: Image.Image
    notes: list[Note]
    has_shrunk: bool


def is_blank(image: Image.Image) -> bool:
    """Whether an RGB or grey picture is one flat colour, or nearly black or white all over.

    Any other faint texture is a picture, such as a satellite's view of water or an empty slide.
    """
    # A few pixels of one channel settle it for almost every picture.
    few = sorted(image.resize((12, 12), Image.Resampling.NEAREST).getchannel(0).tobytes())
    if few[-3] - few[2] > BLANK_LEVELS:
        return False
    lowest, highest = _levels(image)
    is_flat = (highest - lowest).max() <= FLAT_LEVELS
    return bool(is_flat or highest.max() <= BLANK_LEVELS or lowest.min() >= 255 - BLANK_LEVELS)


def _levels(image: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's lowest and highest level, without its few darkest and lightest pixels."""
    counts = np.reshape(image.histogram(), (-1, 256)).cumsum(1)  # [channels, levels]
    total = image.width * image.height
    strays = int(BLANK_SHARE * total)
    return (counts <= strays).sum(1), (counts < total - strays).sum(1)


def is_unchanged(raster: Raster, reading: Reading) -> bool:
    """Whether rendering an opaque 8-bit image at its own size would give its stored pixels."""
    has_profile = reading.profiles and profiles.transform(raster.profile)
    return raster.orientation == 1 and not reading.bands and not has_profile


def notes_on_stored(raster: Pixels) -> list[Note]:
    """What `render` would note, for an image that `is_unchanged`."""
    return [_why_blank(raster, (0, 255))] if is_blank(raster.image) else []


def render(
    raster: Raster, reading: Reading, shorter_side: int = 0, box: Box | None = None
) -> Rendered:
    """Cuts out the `box`, and shrinks it to `shorter_side` unless that is 0 or it is smaller."""
    window: Window = (0, 255)
    notes = list(raster.notes)
    if isinstance(raster, Samples):
        window, more = windows.choose(raster, reading)
        notes += more
    painter = _Painter(raster, reading, window, shorter_side, box)
    image = painter.paint(reading.background or "white")
    if not is_blank(image):
        return Rendered(image, notes + _notes_on_faint(image, raster, window), painter.shrinks)
    if raster.has_alpha and reading.background is None and not reading.bands:
        for background, text in (
            ("black", "it is blank on white, so it is laid over black; --background sets that"),
            (None, "it is transparent all over, so its hidden colours are used; check its alpha"),
        ):
            if not is_blank(other := painter.paint(background)):
                return Rendered(other, [*notes, Note("background", text)], painter.shrinks)
    return Rendered(image, [*notes, _why_blank(raster, window, reading)], painter.shrinks)


def _why_blank(raster: Raster, window: Window, reading: Reading | None = None) -> Note:
    cause = "the file has almost no contrast; check it, raise its contrast, or remove it"
    if raster.has_alpha and reading and reading.background:
        cause = (
            f"little shows through its transparency on {reading.background}; change --background, "
            "or ignore alpha with --bands=1,2,3"
        )
    elif raster.notes or (reading and (reading.bands or reading.page)):
        cause = "the page and bands that were read hold little; try another --page or --bands"
    cause = _blame_window(raster, window) or cause
    return Note(BLANK, f"it is blank or nearly so, since {cause}")


def _notes_on_faint(image: Image.Image, raster: Raster, window: Window) -> list[Note]:
    """A note if the window has left a picture little of its contrast."""
    if not (isinstance(raster, Samples) and raster.is_deep):
        return []
    lowest, highest = _levels(image)
    cause = (highest - lowest).max() <= BLANK_LEVELS and _blame_window(raster, window)
    return [Note("faint", f"it has little contrast, since {cause}")] if cause else []


def _blame_window(raster: Raster, window: Window) -> str | None:
    if not (isinstance(raster, Samples) and raster.is_deep):
        return None
    spread = windows.measure(raster)
    if spread is None:
        return "all its values are missing; remove it"
    if spread.low < spread.high and _levels_between(spread, window) <= 4 * BLANK_LEVELS:
        return (
            f"its values run from {spread}, and the window from {windows.describe(window)}; if "
            "its detail matters, set --window=LOW,HIGH or --window=image"
        )
    return None


def _levels_between(spread: windows.Spread, window: Window) -> float:
    low, high = window
    return 255 * (min(spread.high, high) - max(spread.low, low)) / (high - low)


class _Painter:
    """Converts and shrinks strip by strip, so that a large image is never held twice."""

    def __init__(
        self, raster: Raster, reading: Reading, window: Window, shorter_side: int, box: Box | None
    ) -> None:
        self._raster, self._reading, self._window = raster, reading, window
        width, height = raster.size
        self._upright = (height, width) if raster.orientation > 4 else (width, height)
        self._region = box.in_pixels(*self._upright) if box else (0, 0, *self._upright)
        left, top, right, bottom = self._region
        self._full = (right - left, bottom - top)
        self.shrinks = 0 < shorter_side < min(self._full)
        self._size = self._full
        if self.shrinks:
            width, height = (round(side * shorter_side / min(self._full)) for side in self._full)
            self._size = width, height
        if max(self._size) > MAX_SIDE:
            raise UnreadableImage(f"it is more than {MAX_SIDE:,} pixels long; cut it into pieces")
        self._transform = None if reading.bands else profiles.transform(raster.profile)

    def paint(self, background: str | None) -> Image.Image:
        """The picture over `background`, or without its alpha if that is None."""
        width, height = self._full
        across, down = (
            int(full / side / _REDUCING_GAP) or 1
            for full, side in zip(self._full, self._size, strict=True)
        )
        rows = down * max(1, _STRIP_PIXELS // (width * down))
        if rows >= height:
            image = self._strip(0, height, background, (across, down))
        else:
            image = Image.new("RGB", (math.ceil(width / across), math.ceil(height / down)))
            for top in range(0, height, rows):
                strip = self._strip(top, min(top + rows, height), background, (across, down))
                image.paste(strip, (0, top // down))
        if self.shrinks:
            box = (0, 0, width / across, height / down)
            image = image.resize(self._size, Image.Resampling.LANCZOS, box)
        if self._reading.profiles and self._transform and self._transform.input_mode != "CMYK":
            image = self._transform.apply(image.convert(self._transform.input_mode))
        image.info = {}
        return image

    def _strip(
        self, top: int, bottom: int, background: str | None, factors: tuple[int, int]
    ) -> Image.Image:
        """Rows of the upright picture as a new RGB image, smaller by whole `factors`."""
        part = self._raster.part(self._stored_region(top, bottom), self._window)
        if self._raster.orientation in _TURNS:
            part = part.transpose(_TURNS[self._raster.orientation])
        if part.mode == "CMYK" and self._transform and self._transform.input_mode == "CMYK":
            part = self._transform.apply(part)
        if self._reading.bands and isinstance(self._raster, Pixels):
            channels = part.convert("RGBA").split()
            chosen = [channels[number - 1] for number in self._reading.bands]
            part = Image.merge("RGB" if len(chosen) == 3 else "L", chosen)
        if part.has_transparency_data:
            part = part.convert("RGBA")
            if background:
                part = Image.alpha_composite(Image.new("RGBA", part.size, background), part)
        part = part.convert("RGB")
        return part if factors == (1, 1) else part.reduce(factors)

    def _stored_region(self, first_row: int, end_row: int) -> Region:
        """Where the file has these rows of the upright region."""
        (width, height), orientation = self._upright, self._raster.orientation
        left, start, right, _ = self._region
        top, bottom = start + first_row, start + end_row
        if orientation in (2, 3, 6, 7):
            left, right = width - right, width - left
        if orientation in (3, 4, 7, 8):
            top, bottom = height - bottom, height - top
        return (top, left, bottom, right) if orientation > 4 else (left, top, right, bottom)
