"""Takes the PIL images and arrays that a Python caller gives."""

from typing import Any

import numpy as np
from PIL import Image

from scone_tf.core.reading import Reading
from scone_tf.images import rasters
from scone_tf.images.image_limits import MAX_BANDS, MAX_FILE_BYTES, UnreadableImage
from scone_tf.images.rasters import Raster

_DEEP_TYPES = (np.uint16, np.int16)


def unread_file(image: Image.Image) -> bytes | None:
    """The bytes of a TIFF or PNG that Pillow has opened but not decoded, and may decode wrongly."""
    file = getattr(image, "fp", None)
    if image.format not in ("TIFF", "PNG") or file is None or not getattr(image, "tile", None):
        return None
    if image.tell() or getattr(file, "closed", False):
        return None
    position = file.tell()
    file.seek(0)
    data = file.read(MAX_FILE_BYTES + 1)
    file.seek(position)
    return data if len(data) <= MAX_FILE_BYTES else None


def from_pillow(image: Image.Image, reading: Reading) -> Raster:
    try:
        image.load()
        return rasters.from_pillow(image, reading.bands)
    except UnreadableImage:
        raise
    except (OSError, ValueError, SyntaxError, AssertionError) as error:  # Pillow decodes only now.
        raise UnreadableImage(f"it is damaged or closed ({error})") from None


def may_be_deep(source: Any) -> bool:
    if isinstance(source, Image.Image):
        return source.mode.startswith(("I", "F"))
    return str(getattr(source, "dtype", "")).rstrip("'>").endswith("int16")


def from_array(source: Any, reading: Reading) -> Raster:
    if not hasattr(source, "__array__"):
        raise UnreadableImage("give a path, a file's bytes, a PIL image or an array")
    try:
        array = np.asarray(source)
    except (TypeError, RuntimeError) as error:  # A tensor on a GPU, or one with a gradient.
        raise UnreadableImage(f"it does not convert to a NumPy array ({error})") from None
    _check_shape(array.shape, reading)
    if array.dtype.kind not in "fbiu":
        raise UnreadableImage(f"its values are of type {array.dtype}; give integers or floats")
    # Guessing the range from the values would misread a dark image.
    top = 1 if array.dtype.kind in "fb" else 255
    # No picture fills 32 or 64 bits, so 'full' takes small values in them for what they seem.
    is_wide_integer = reading.window == "full" and array.dtype.kind == "i" and array.itemsize > 2
    if (reading.window is None or is_wide_integer) and not _has_task_window(array, reading):
        if array.min() >= 0 and array.max() <= top:
            array = np.rint(array * np.float32(255 / top)).astype(np.uint8)
        elif array.dtype not in _DEEP_TYPES and not is_wide_integer:
            raise UnreadableImage(
                "give integers from 0 to 255, or floats from 0 to 1; for other values, pass "
                "reading=Reading(window=(low, high))"
            )
    return rasters.from_array(array, reading.bands)


def _has_task_window(array: np.ndarray, reading: Reading) -> bool:
    kind = "float" if array.dtype.kind == "f" else array.dtype.name
    return any(kind == each for each, _, _ in reading.task_windows)


def _check_shape(shape: tuple[int, ...], reading: Reading) -> None:
    channels = range(1, MAX_BANDS + 1) if reading.bands else (1, 3, 4)
    if all(shape) and (len(shape) == 2 or (len(shape) == 3 and shape[2] in channels)):
        return
    remedy = "give [height, width, channels]"
    if len(shape) == 3 and shape[0] in (1, 3, 4):
        remedy = f"its channels come first; {remedy}, with np.moveaxis(image, 0, -1)"
    elif len(shape) == 3:
        remedy += ", and choose among many channels with reading=Reading(bands=...)"
    raise UnreadableImage(f"its shape is {shape}; {remedy}")
