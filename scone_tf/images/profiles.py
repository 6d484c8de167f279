"""Converts pictures from their ICC profiles to sRGB, which is what the models have seen."""

import functools
import io
import itertools

import numpy as np
from PIL import Image, ImageCms

from scone_tf.images.image_limits import MAX_METADATA_BYTES

_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
ROUNDING = 2  # The levels by which the many profiles that mean sRGB differ from one another.
MOVED_SHARE = 0.05  # Near a primary, a tiny shift moves a channel that is almost 0 by many levels.
PROBE = np.array([list(itertools.product(range(0, 256, 17), repeat=3))], np.uint8)  # [1, 4096, 3]


def transform(profile: bytes | None) -> ImageCms.ImageCmsTransform | None:
    """Gives None for a profile that is missing, broken, or sRGB by any name."""
    if not profile or len(profile) > MAX_METADATA_BYTES or profile[16:20] not in _MODES:
        return None
    return _transform(profile)


@functools.lru_cache(8)
def _transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    mode = _MODES[profile[16:20]]
    try:
        # Without its cache of the last pixel, threads can share a transform.
        built = ImageCms.buildTransform(
            io.BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,
        )
    except ImageCms.PyCMSError:
        return None
    if mode == "CMYK":
        return built
    probe = Image.fromarray(PROBE).convert(mode)
    change = np.abs(np.asarray(built.apply(probe), int) - np.asarray(probe.convert("RGB")))
    return built if np.mean(change > ROUNDING) > MOVED_SHARE else None
