"""Turns any image that a user has into bytes that the pipeline decodes correctly.

Conversion and prediction both pass through here, so an image looks the same to a model either way.
A source is a path, a file's bytes, a PIL image or an array.
"""

import contextlib
import copy
import io
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from scone_tf.core.box import Box
from scone_tf.core.reading import Reading
from scone_tf.images import decoding, in_memory, rendering
from scone_tf.images.decoding import opened as opened
from scone_tf.images.image_limits import FILE_BUDGET, MAX_FILE_BYTES
from scone_tf.images.image_limits import UnreadableImage as UnreadableImage
from scone_tf.images.mending import jpeg_frame
from scone_tf.images.metadata import capture_time as capture_time
from scone_tf.images.metadata import upright_size as upright_size
from scone_tf.images.notes import Note
from scone_tf.images.rasters import Pixels, Raster

SHORTER_SIDE = 512
_DEFAULTS = Reading()


class Prepared(NamedTuple):
    """A JPEG or PNG, its width and height, what its owner should know, and its capture time."""

    data: bytes
    size: tuple[int, int]
    notes: list[Note]
    taken_at: str | None = None


def read_file(path: Path) -> bytes:
    try:
        if path.is_dir():
            os.listdir(path)
        if path.exists() and not path.is_file():  # Opening a pipe would wait for ever.
            raise UnreadableImage("it is not a regular file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UnreadableImage(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise UnreadableImage(error.strerror or str(error)) from None
    except MemoryError:
        raise UnreadableImage("there is not enough memory to read it; make it smaller") from None


class _Frame:
    """A file that boxes are cut from. The latest is kept, since it may have hundreds more."""

    _latest: "_Frame | None" = None

    def __init__(self, data: bytes, reading: Reading) -> None:
        self._key, self._lock = (data, reading), threading.Lock()
        self._raster: Raster | None = None

    @classmethod
    def of(cls, data: bytes, reading: Reading) -> "_Frame":
        frame = cls._latest
        if frame is None or frame._key != (data, reading):
            frame = cls._latest = cls(data, reading)
        return frame

    def raster(self) -> Raster:
        with self._lock:
            if self._raster is None:
                with decoding.decoded(*self._key) as raster:
                    self._raster = copy.copy(raster)
            return self._raster


@contextlib.contextmanager
def decoded(
    source: Any, reading: Reading, shorter_side: int = 0, *, for_box: bool = False
) -> Iterator[Raster]:
    """A source's raster, which lasts as long as the block.

    Args:
        for_box: Decode a file at its full size, and only once for boxes that follow one another.
    """
    with contextlib.ExitStack() as stack:
        if isinstance(source, Image.Image):
            source = in_memory.unread_file(source) or source
        if isinstance(source, str | os.PathLike):
            path = Path(source).expanduser()
            with contextlib.suppress(OSError):
                stack.enter_context(FILE_BUDGET.holding(path.stat().st_size))
            source = read_file(path)
        if isinstance(source, bytes) and not for_box:
            yield stack.enter_context(decoding.decoded(source, reading, shorter_side))
            return
        stack.enter_context(decoding.explained())
        if isinstance(source, bytes):
            yield _Frame.of(source, reading).raster()
        elif isinstance(source, Image.Image):
            yield in_memory.from_pillow(source, reading)
        else:
            yield in_memory.from_array(source, reading)


def read(
    source: Any,
    reading: Reading = _DEFAULTS,
    shorter_side: int = SHORTER_SIDE,
    box: Box | None = None,
) -> Prepared:
    """A source's picture, or a `box` of it, as a record would hold it before inversion and framing.

    A plain JPEG is kept byte for byte. A picture whose shorter side exceeds `shorter_side` shrinks
    to it, unless that is 0. Everything else is stored without loss.
    """
    taken_at = capture_time(source)
    with decoded(source, reading, shorter_side, for_box=box is not None) as raster:
        is_whole_and_unchanged = box is None and rendering.is_unchanged(raster, reading)
        if isinstance(raster, Pixels) and raster.plain_jpeg and is_whole_and_unchanged:
            notes = rendering.notes_on_stored(raster)
            return Prepared(raster.plain_jpeg, raster.size, notes, taken_at)
        image, notes, has_shrunk = rendering.render(raster, reading, shorter_side, box)
        data = encode(image, lossy=has_shrunk and raster.is_lossy)
        return Prepared(data, image.size, notes, taken_at)


def _side_to_decode(shorter_side: int, box: Box | None) -> int:
    """The whole picture's shorter side at which the box still has `shorter_side` pixels."""
    if box is None:
        return shorter_side
    return math.ceil(shorter_side / max(min(box.right - box.left, box.bottom - box.top), 1e-6))


def encode(image: Image.Image, lossy: bool = False) -> bytes:
    buffer = io.BytesIO()
    if lossy:
        image.save(buffer, "JPEG", quality=95, subsampling=0)
    else:
        image.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def thumbnail(
    source: Any, side: int, reading: Reading | None = None, box: Box | None = None
) -> Image.Image:
    """A source's upright RGB picture, at most `side` wide and high, and without metadata."""
    reading = reading or _DEFAULTS
    with decoded(source, reading, _side_to_decode(side, box)) as raster:
        image = rendering.render(raster, reading, side, box).image
    image.thumbnail((side, side))
    return image


def check_stored(data: bytes) -> None:
    """Raises `UnreadableImage` unless a record's image is a whole JPEG or PNG."""
    if (frame := jpeg_frame(data)) and frame.is_lossless:
        raise UnreadableImage("its image is a lossless JPEG, which TensorFlow cannot decode")
    try:
        with Image.open(io.BytesIO(data), formats=["JPEG", "PNG"]) as image:
            image.draft(None, (1, 1))  # An eighth of a JPEG's size shows damage just as well.
            image.load()
    except Image.UnidentifiedImageError:
        raise UnreadableImage("its image is neither a JPEG nor a PNG") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UnreadableImage(f"its image does not decode ({error})") from None
