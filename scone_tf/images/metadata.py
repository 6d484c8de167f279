"""What a file's header says about its picture. No pixel is decoded."""

import contextlib
import datetime
import io
import os
import re
from collections.abc import Iterator
from typing import Any

from PIL import ExifTags, Image

from scone_tf.images import decoding
from scone_tf.images.image_limits import UnreadableImage


@contextlib.contextmanager
def _header(source: Any) -> Iterator[Image.Image]:
    if isinstance(source, Image.Image):
        yield source
        return
    file = io.BytesIO(source) if isinstance(source, bytes) else os.path.expanduser(source)
    if isinstance(file, str) and not os.path.isfile(file):  # Opening a pipe would wait for ever.
        raise UnreadableImage("it is not a regular file")
    with decoding.open_header(file) as image:
        yield image


def _exif(image: Image.Image) -> Image.Exif:
    # A PNG's own method decodes the picture, in case the EXIF comes after it.
    return Image.Image.getexif(image)


def capture_time(source: Any) -> str | None:
    """When the photo was taken, in ISO 8601 and by the camera's clock, if its EXIF says so."""
    if not isinstance(source, str | os.PathLike | bytes | Image.Image):
        return None
    with contextlib.suppress(Exception), _header(source) as image:  # Decoding reports damage.
        tags = _exif(image).get_ifd(ExifTags.IFD.Exif)
        text = tags.get(ExifTags.Base.DateTimeOriginal) or tags[ExifTags.Base.DateTimeDigitized]
        year, month, day, hour, minute, second = map(int, re.findall(r"\d+", text)[:6])
        return datetime.datetime(year, month, day, hour, minute, second).isoformat()
    return None


def stored_shape(path: str | os.PathLike) -> tuple[tuple[int, int], int]:
    """The width and height as stored, and EXIF's orientation. Raises `UnreadableImage`."""
    with decoding.explained(), _header(path) as image:
        given = _exif(image).get(ExifTags.Base.Orientation, 1)
        orientation = int(given) if given in range(2, 9) else 1
        # Pillow gives a TIFF's size upright already.
        is_turned = image.format == "TIFF" and orientation > 4
        return (image.height, image.width) if is_turned else image.size, orientation


def upright_size(path: str | os.PathLike) -> tuple[int, int]:
    """The width and height that a viewer shows. Raises `UnreadableImage`."""
    (width, height), orientation = stored_shape(path)
    return (height, width) if orientation > 4 else (width, height)
