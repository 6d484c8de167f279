"""Drawn pictures, and the files that scientific programs make of them."""

import io
import struct

import numpy as np
import tifffile
from PIL import Image

from scone_tf.core.reading import Reading
from scone_tf.images import intake


def scene(seed=0, height=24, width=32, bands=3):
    """uint8 [height, width, bands]. Each band is smooth, has no symmetry, and spans 0 to 255."""
    coarse = np.random.default_rng(seed).integers(0, 256, (bands, 3, 4), np.uint8)
    planes = [np.array(Image.fromarray(plane).resize((width, height))) for plane in coarse]
    pixels = np.dstack(planes)
    pixels[:3, :3], pixels[-3:, -4:] = 0, 255
    return pixels


def grey(seed=0, height=24, width=32):
    return scene(seed, height, width, 1)[..., 0]


def as_rgb(plane):
    return np.dstack([plane] * 3)


def stretched(pixels, low, high, dtype):
    """Maps 0 to 255 onto `low` to `high`."""
    values = low + pixels / 255 * (high - low)
    return (values if np.dtype(dtype).kind == "f" else values.round()).astype(dtype)


def tiff(array, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, array, **options)
    return buffer.getvalue()


def seen(source, **settings):
    """The picture that intake gives, as int [height, width, 3], and its notes by kind."""
    prepared = intake.read(source, Reading(**settings))
    intake.check_stored(prepared.data)
    pixels = np.asarray(Image.open(io.BytesIO(prepared.data)).convert("RGB"), int)
    return pixels, dict(prepared.notes)


def assert_shows(source, expected, tolerance=1, **settings):
    """Returns the notes."""
    pixels, notes = seen(source, **settings)
    expected = as_rgb(expected) if expected.ndim == 2 else expected
    np.testing.assert_allclose(pixels, expected, atol=tolerance, rtol=0)
    return notes


def icc_profile(gamma, primaries=None):
    """A display's profile. `primaries` has each one's XYZ under D50; without them it is grey."""

    def xyz(numbers):
        return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(n * 2**16) for n in numbers))

    curve = struct.pack(">4s4xIH2x", b"curv", 1, round(gamma * 256))
    tags = {b"wtpt": xyz((0.9642, 1, 0.8249))}
    if primaries is None:
        tags[b"kTRC"] = curve
    else:
        for name, primary in zip((b"r", b"g", b"b"), primaries, strict=True):
            tags |= {name + b"XYZ": xyz(primary), name + b"TRC": curve}
    position, table = 128 + 4 + 12 * len(tags), struct.pack(">I", len(tags))
    for name, content in tags.items():
        table += struct.pack(">4sII", name, position, len(content))
        position += len(content)
    space = b"GRAY" if primaries is None else b"RGB "
    header = struct.pack(">I4xI4s4s4s12x4s", position, 2 << 24, b"mntr", space, b"XYZ ", b"acsp")
    header = header.ljust(68, b"\0") + tags[b"wtpt"][8:]
    return header.ljust(128, b"\0") + table + b"".join(tags.values())


def prepare(data, shorter_side=512):
    """The bytes that a record would hold."""
    return intake.read(data, shorter_side=shorter_side).data
