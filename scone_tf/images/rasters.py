"""A decoded image, before it becomes 8-bit RGB: either Pillow's, or a file's own samples."""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np
from PIL import ExifTags, Image

from scone_tf.images.image_limits import UnreadableImage
from scone_tf.images.notes import Note

Region = tuple[int, int, int, int]  # Left, top, right, bottom; the last two are exclusive.
Window = tuple[float, float]
DEPTHS = (8, 10, 12, 14, 16, 32, 64)  # The bits that cameras and programs fill.


@dataclasses.dataclass(kw_only=True)
class Raster:
    """What both kinds have.

    Attributes:
        orientation: EXIF's number for the turn that makes it upright.
        profile: Its ICC profile.
        notes: What was chosen for the user, such as one of several pages.
        is_lossy: Whether it came from a lossy format.
    """

    orientation: int = 1
    profile: bytes | None = None
    notes: list[Note] = dataclasses.field(default_factory=list)
    is_lossy: bool = False

    @property
    def size(self) -> tuple[int, int]:
        """The width and height as stored."""
        raise NotImplementedError

    @property
    def has_alpha(self) -> bool:
        raise NotImplementedError

    def part(self, box: Region, window: Window) -> Image.Image:
        """A part of it with 8 bits a channel, in any of Pillow's modes."""
        raise NotImplementedError


@dataclasses.dataclass(kw_only=True)
class Pixels(Raster):
    """An image of at most 8 bits a channel. `plain_jpeg` is its file, if a record can hold that."""

    image: Image.Image
    plain_jpeg: bytes | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.image.size

    @property
    def has_alpha(self) -> bool:
        return self.image.has_transparency_data

    def part(self, box: Region, window: Window) -> Image.Image:
        return self.image if box == (0, 0, *self.size) else self.image.crop(box)


@dataclasses.dataclass(kw_only=True)
class Samples(Raster):
    """Samples of any type.

    Attributes:
        bands: [height, width] each: grey; red and green; red, green and blue; or CMYK.
        bits: The declared depth, which may be less than the arrays'.
        alpha: [height, width].
        is_premultiplied: Whether the bands are already multiplied by `alpha`.
        no_data: The value that marks a missing sample.
        white_is_zero: Whether higher values are darker.
    """

    bands: Sequence[np.ndarray]
    bits: int
    alpha: np.ndarray | None = None
    is_premultiplied: bool = False
    no_data: float | None = None
    white_is_zero: bool = False

    def __post_init__(self) -> None:
        self._opaque = 1.0 if self.alpha is None else opaque_value(self.alpha, self.bits)

    @property
    def size(self) -> tuple[int, int]:
        height, width = self.bands[0].shape
        return width, height

    @property
    def has_alpha(self) -> bool:
        return self.alpha is not None

    @property
    def kind(self) -> str:
        """The type of sample: 'float', or the sign and the depth, as in 'uint12'."""
        sign = {"f": None, "i": "int"}.get(self.bands[0].dtype.kind, "uint")
        return f"{sign}{self.bits}" if sign else "float"

    @property
    def is_deep(self) -> bool:
        """Whether it takes a window to show the samples."""
        return self.bits > 8 or not self.kind.startswith("uint")

    @property
    def declared(self) -> Window:
        return declared_range(self.kind)

    def part(self, box: Region, window: Window) -> Image.Image:
        left, top, right, bottom = box
        planes = [self._levels(band[top:bottom, left:right], window) for band in self.bands]
        if len(planes) == 4:
            return Image.merge("CMYK", planes)
        if len(planes) == 1 and self.alpha is None:
            return planes[0]
        if len(planes) == 2:
            planes.append(Image.new("L", planes[0].size))
        colours = planes if len(planes) == 3 else planes * 3
        if self.alpha is None:
            return Image.merge("RGB", colours)
        alpha = Image.fromarray(to_levels(self.alpha[top:bottom, left:right], (0, self._opaque)))
        mode = "RGBa" if self.is_premultiplied else "RGBA"
        return Image.merge(mode, [*colours, alpha]).convert("RGBA")

    def _levels(self, values: np.ndarray, window: Window) -> Image.Image:
        levels = to_levels(values, window)
        if self.white_is_zero:
            levels = 255 - levels
        if self.no_data is not None and self.is_deep:
            with np.errstate(over="ignore"):
                levels[values == self.no_data] = 0
        return Image.fromarray(levels)


def declared_range(kind: str) -> Window:
    if kind == "float":
        return 0, 1
    count = 2 ** int(kind.partition("int")[2])
    return (0, count - 1) if kind.startswith("u") else (-count // 2, count // 2 - 1)


def opaque_value(alpha: np.ndarray, bits: int) -> float:
    """Alpha follows the other samples, which often fill fewer bits than their type has."""
    if bits <= 8:
        return 127 if alpha.dtype.kind == "i" else 2**bits - 1
    highest = float(np.fmax.reduce(alpha, None))
    top = next((2**depth - 1 for depth in (1, *DEPTHS) if highest <= 2.0**depth - 1), 1)
    return min(top, np.iinfo(alpha.dtype).max) if alpha.dtype.kind == "i" else top


def to_levels(values: np.ndarray, window: Window) -> np.ndarray:
    """uint8 of the same shape: the window's ends become 0 and 255, and NaN becomes 0."""
    low, high = window
    if values.dtype == np.uint8 and window == (0, 255):
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        scaled: np.ndarray = values.astype(np.float64 if values.itemsize > 2 else np.float32)
        scaled -= low
        scaled *= 255 / (high - low)
    np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled)
    return np.rint(scaled, out=scaled).astype(np.uint8)


def chosen_bands(count: int, wanted: Sequence[int] | None) -> tuple[list[int], list[Note]]:
    """The positions of the bands to show, and a note if others were left out unasked."""
    if wanted and count == 1 and max(wanted) <= 3:
        return [0], []  # Grey is the same in red, green and blue.
    if wanted and max(wanted) > count:
        raise UnreadableImage(f"it has no band {max(wanted)}, only {count}; change --bands")
    if wanted:
        return [number - 1 for number in wanted], []
    if count in (1, 3):
        return list(range(count)), []
    shown = "they are read as red and green" if count == 2 else "only the first three are read"
    note = Note("bands", f"it has {count} bands, and {shown}; choose with --bands")
    return list(range(min(count, 3))), [note]


def from_array(array: np.ndarray, wanted_bands: Sequence[int] | None) -> Samples:
    """For [height, width] or [height, width, channels]. The last of 2 or 4 channels is alpha."""
    planes = [array] if array.ndim == 2 else list(np.moveaxis(array, -1, 0))
    alpha = planes.pop() if len(planes) in (2, 4) and not wanted_bands else None
    positions, notes = chosen_bands(len(planes), wanted_bands)
    bits = 1 if array.dtype == bool else 8 * array.itemsize
    return Samples(bands=[planes[i] for i in positions], bits=bits, alpha=alpha, notes=notes)


def from_pillow(image: Image.Image, wanted_bands: Sequence[int] | None) -> Raster:
    """For an image that is loaded."""
    raster: Raster
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        array = np.asarray(image)
        if image.format == "PPM" and image.mode == "I":
            array = array.astype(np.uint16)  # Pillow widens these.
        raster = from_array(array, wanted_bands)
        if isinstance(clear := image.info.get("transparency"), int):
            raster = dataclasses.replace(raster, alpha=array != clear)
    else:
        if wanted_bands:
            chosen_bands(4 if image.has_transparency_data else 3, wanted_bands)
        raster = Pixels(image=image)
    raster.orientation = orientation_of(image)
    if isinstance(profile := image.info.get("icc_profile"), bytes):
        raster.profile = profile
    return raster


def orientation_of(image: Image.Image) -> int:
    with contextlib.suppress(Exception):  # Viewers show a picture whatever its EXIF holds.
        if (found := image.getexif().get(ExifTags.Base.Orientation, 1)) in range(2, 9):
            return int(found)
    return 1
