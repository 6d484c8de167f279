"""Reads a TIFF's samples with tifffile, and honours what its tags say about them."""

import contextlib
import io
import math
import re
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from scone_tf.core.reading import Reading
from scone_tf.images import file_kinds, rasters
from scone_tf.images import image_limits as limits
from scone_tf.images.image_limits import Reserve, UnreadableImage
from scone_tf.images.notes import Note
from scone_tf.images.rasters import Samples
from scone_tf.images.tiff_stack import Stack

STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ORIENTATION, _PROFILE, _NO_DATA, _DNG_VERSION = 274, 34675, 42113, 50706
_GEO_TAGS = (33550, 33922, 34264, 34735)
_RAW = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_PLAIN = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)


def is_deep(file: IO[bytes]) -> bool:
    """Whether the first picture may need a window. It reads only the header."""
    with contextlib.suppress(Exception), tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        return bool(page.is_reduced or page.dtype not in (np.uint8, np.bool_))
    return False


def read(data: bytes, reading: Reading, reserve: Reserve) -> Samples | None:
    """Gives None for the colour models that Pillow converts, such as Lab and plain YCbCr."""
    # A description can name other files, which are none of our business.
    with tifffile.TiffFile(io.BytesIO(data), _multifile=False) as tiff:
        _check_file(tiff)
        stacks = [Stack(series, reading) for series in _pictures(tiff)]
        total, position = sum(stack.pages for stack in stacks), (reading.page or 1) - 1
        if position >= total:
            raise UnreadableImage(f"it has no page {reading.page}, only {total}; change --page")
        for stack in stacks:
            if position < stack.pages:
                break
            position -= stack.pages
        if not _is_ours(stack.tags):
            return None
        samples = _interpret(stack, position, reading, reserve)
    if total > 1 and reading.page is None:
        other = ", or --bands if they are channels" if stack.bands == 1 and total < 20 else ""
        text = f"it has {total:,} pages, and only the first is read; choose with --page{other}"
        samples.notes.append(Note("pages", text))
    return samples


def _check_file(tiff: tifffile.TiffFile) -> None:
    """Refuses what would take long or fill the memory, before tifffile sorts the pages."""
    if not tiff.pages:
        raise UnreadableImage("it is damaged (it has no pages, and is perhaps cut short)")
    first = tiff.pages.first
    inner: list[Any] = [page.keyframe for page in (first.pages or [])[:8]]
    if _DNG_VERSION in first.tags or any(page.photometric in _RAW for page in [first, *inner]):
        raise UnreadableImage(file_kinds.CAMERA_RAW)
    if len(first.description) > limits.MAX_METADATA_BYTES:
        raise UnreadableImage(
            f"its description is over {limits.MAX_METADATA_BYTES >> 20} MiB of metadata; save it "
            "without that"
        )
    claimed = 0
    for element in re.findall(r"Pixels\s[^<>]*", first.description):  # OME's.
        claimed += math.prod(map(int, re.findall(r"Size[ZCT]\s*=\s*[\"'](\d{1,18})", element)))
    with contextlib.suppress(IndexError):
        tiff.pages[limits.MAX_PAGES]
        claimed = limits.MAX_PAGES + 1
    limits.check_pages(claimed)


def _pictures(tiff: tifffile.TiffFile) -> list[Any]:
    """The file's series, without thumbnails and masks."""
    series = [each for each in tiff.series if not each.keyframe.subfiletype & 0b101]
    return series or tiff.series


def _is_ours(tags: Any) -> bool:
    if tags.compression == COMPRESSION.OJPEG:
        return False
    if tags.photometric == PHOTOMETRIC.YCBCR:
        return tags.compression == COMPRESSION.JPEG and tags.planarconfig == 1
    return tags.photometric in (*_PLAIN, PHOTOMETRIC.SEPARATED)


def _interpret(stack: Stack, page: int, reading: Reading, reserve: Reserve) -> Samples:
    tags, count = stack.tags, stack.bands
    _check_samples(tags, count)
    is_cmyk = tags.photometric == PHOTOMETRIC.SEPARATED and count in (4, 5) and not reading.bands
    alpha_at = None if reading.bands or is_cmyk else _alpha_position(tags, count)
    colours = count if alpha_at is None else alpha_at
    positions, notes = (
        ([0, 1, 2, 3], []) if is_cmyk else rasters.chosen_bands(colours, reading.bands)
    )
    planes = stack.planes(page, positions if alpha_at is None else [*positions, alpha_at], reserve)
    bits = tags.bitspersample if isinstance(tags.bitspersample, int) else 8
    alpha = None if alpha_at is None else planes.pop()
    if alpha is not None and (doubt := _doubt_alpha(tags, alpha, bits)):
        notes.append(doubt)
        alpha = None if doubt.kind == "bands" else alpha
    if tags.photometric == PHOTOMETRIC.PALETTE and count == 1 and tags.colormap is not None:
        # The standard asks for 16 bits, but some programs write 8.
        table = tags.colormap >> 8 if tags.colormap.max() > 255 else tags.colormap
        indices = planes[0].view(np.uint8) if bits == 1 else planes[0]
        planes, bits = [colour[indices] for colour in table.astype(np.uint8)], 8
    orientation, profile = tags.tags.valueof(_ORIENTATION), tags.tags.valueof(_PROFILE)
    return Samples(
        bands=planes,
        bits=bits,
        alpha=alpha,
        is_premultiplied=EXTRASAMPLE.ASSOCALPHA in tags.extrasamples,
        no_data=_no_data(tags),
        white_is_zero=tags.photometric == PHOTOMETRIC.MINISWHITE and 262 in tags.tags,
        orientation=int(orientation) if orientation in range(2, 9) else 1,
        profile=profile if isinstance(profile, bytes) else None,
        notes=notes,
    )


def _check_samples(tags: Any, bands: int) -> None:
    if bands > limits.MAX_BANDS:
        raise UnreadableImage(
            f"it has more than {limits.MAX_BANDS:,} bands; save the ones you need"
        )
    if tags.dtype is None or tags.dtype.kind not in "buif":
        raise UnreadableImage("its samples are complex, or of an unknown type; save real numbers")
    if tags.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(tags.compression, "name", tags.compression)
        raise UnreadableImage(f"its compression ({name}) is not supported; save it with LZW or ZIP")


def _alpha_position(tags: Any, bands: int) -> int | None:
    """The band after the colours, if the tags call it alpha."""
    if bands != tags.samplesperpixel or bands not in (2, 4):
        return None
    if not tags.extrasamples:  # Older programs write RGBA without the tag.
        return 3 if tags.photometric == PHOTOMETRIC.RGB else None
    return bands - 1 if tags.extrasamples[-1] != EXTRASAMPLE.UNSPECIFIED else None


def _doubt_alpha(tags: Any, alpha: np.ndarray, bits: int) -> Note | None:
    """GDAL and tifffile mark any fourth band as alpha, be it infrared or a stain."""
    few = alpha[:: alpha.shape[0] // 256 + 1, :: alpha.shape[1] // 256 + 1]
    levels = rasters.to_levels(few, (0, rasters.opaque_value(few, bits)))
    solid = np.mean((levels == 0) | (levels == 255))
    if solid < 0.5 and any(code in tags.tags for code in _GEO_TAGS):
        text = "its last band is marked as alpha but looks like infrared data, so it is left out"
        return Note("bands", f"{text}; choose with --bands")
    if solid < 0.1:
        text = "its last band is marked as alpha, and makes nearly all of it translucent"
        return Note("alpha", f"{text}; if that band is data, choose with --bands")
    return None


def _no_data(tags: Any) -> float | None:
    try:
        return float(str(tags.tags.valueof(_NO_DATA)).replace(",", "."))
    except ValueError:
        return None
