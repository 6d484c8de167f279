"""Turns any image that a user has into bytes that the pipeline decodes correctly.

Conversion and prediction both pass through here, so an image looks the same to a model either way.
A source is a path, a file's bytes, a PIL image or an array.
"""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from scone_tf.core.reading import Reading
from scone_tf.images import decoding, in_memory, rendering
from scone_tf.images.decoding import opened as opened
from scone_tf.images.image_limits import FILE_BUDGET, MAX_FILE_BYTES
from scone_tf.images.image_limits import UnreadableImage as UnreadableImage
from scone_tf.images.mending import jpeg_frame
from scone_tf.images.notes import Note
from scone_tf.images.rasters import Pixels, Raster

SHORTER_SIDE = 512
_DEFAULTS = Reading()


class Prepared(NamedTuple):
    """A JPEG or PNG, its width and height, and what its owner should know about it."""

    data: bytes
    size: tuple[int, int]
    notes: list[Note]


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


@contextlib.contextmanager
def decoded(source: Any, reading: Reading, shorter_side: int = 0) -> Iterator[Raster]:
    """A source's raster, which lasts as long as the block."""
    with contextlib.ExitStack() as stack:
        if isinstance(source, Image.Image) and reading.window != "legacy":
            source = in_memory.unread_file(source) or source
        if isinstance(source, str | os.PathLike):
            path = Path(source).expanduser()
            with contextlib.suppress(OSError):
                stack.enter_context(FILE_BUDGET.holding(path.stat().st_size))
            source = read_file(path)
        if isinstance(source, bytes):
            yield stack.enter_context(decoding.decoded(source, reading, shorter_side))
            return
        stack.enter_context(decoding.explained())
        if isinstance(source, Image.Image):
            yield in_memory.from_pillow(source, reading)
        else:
            yield in_memory.from_array(source, reading)


def read(source: Any, reading: Reading = _DEFAULTS, shorter_side: int = SHORTER_SIDE) -> Prepared:
    """A source's picture as a record would hold it, before `invert` and `framing`.

    A plain JPEG is kept byte for byte. An image whose shorter side exceeds `shorter_side` shrinks
    to it, unless that is 0. Everything else is stored without loss.
    """
    with decoded(source, reading, shorter_side) as raster:
        if (
            isinstance(raster, Pixels)
            and raster.plain_jpeg
            and rendering.is_unchanged(raster, reading)
        ):
            return Prepared(raster.plain_jpeg, raster.size, rendering.notes_on_stored(raster))
        image, notes, has_shrunk = rendering.render(raster, reading, shorter_side)
        return Prepared(encode(image, lossy=has_shrunk and raster.is_lossy), image.size, notes)


def prepare(data: bytes, shorter_side: int = SHORTER_SIDE) -> bytes:
    """The bytes that `read` gives under the default settings."""
    return read(data, _DEFAULTS, shorter_side).data


def encode(image: Image.Image, lossy: bool = False) -> bytes:
    buffer = io.BytesIO()
    if lossy:
        image.save(buffer, "JPEG", quality=95, subsampling=0)
    else:
        image.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def to_rgb(image: Image.Image) -> Image.Image:
    """A PIL image as a viewer shows it: upright, 8-bit sRGB, and opaque."""
    return rendering.render(in_memory.from_pillow(image, _DEFAULTS), _DEFAULTS).image


def thumbnail(source: Any, side: int, reading: Reading | None = None) -> Image.Image:
    """A source's upright RGB picture, at most `side` wide and high, and without metadata."""
    reading = reading or _DEFAULTS
    with decoded(source, reading, side) as raster:
        image = rendering.render(raster, reading, side).image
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
