"""Decodes a file's bytes by their content, with Pillow, tifffile or imagecodecs."""

import contextlib
import io
import logging
import math
import struct
import warnings
import zlib
from collections.abc import Iterator
from typing import IO

import numpy as np
from PIL import Image, ImageFile

from scone_tf.core.reading import Reading
from scone_tf.images import file_kinds, mending, rasters, tiff
from scone_tf.images import image_limits as limits
from scone_tf.images.image_limits import UnreadableImage
from scone_tf.images.rasters import Pixels, Raster

# Raster formats only: Pillow would hand PostScript to Ghostscript, which runs it.
_FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "PPM", "JPEG2000", "AVIF", "ICO", "PSD"]
_FORMATS += ["QOI", "DDS", "SGI", "SUN", "PCX", "TGA"]

with contextlib.suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()
    _FORMATS.append("HEIF")

# They log each oddity without the file's name. What matters reaches the user as a refusal.
for _library in ("tifffile", "imagecodecs"):
    logging.getLogger(_library).addHandler(logging.NullHandler())
    logging.getLogger(_library).propagate = False
# They warn of size, which we check, and of odd metadata.
warnings.filterwarnings("ignore", module=r"PIL\.|tifffile")


@contextlib.contextmanager
def explained(data: bytes = b"") -> Iterator[None]:
    """Turns any failure inside the block into an `UnreadableImage` with the file's true cause."""
    try:
        yield
    except UnreadableImage:
        raise
    except Image.DecompressionBombError:
        raise UnreadableImage(limits.TOO_MANY_PIXELS) from None
    except MemoryError:
        raise UnreadableImage("there is not enough memory to decode it; make it smaller") from None
    except Image.UnidentifiedImageError:
        raise UnreadableImage(file_kinds.cause(data) or _why_unknown(data)) from None
    except Exception as error:  # Decoders raise many types on damaged input.
        raise UnreadableImage(file_kinds.cause(data) or _why_failed(error)) from None


def _why_unknown(data: bytes) -> str:
    if data[4:8] == b"ftyp" and data[8:11] in (b"hei", b"mif") and "HEIF" not in _FORMATS:
        return "HEIC needs a further package: pip install pillow-heif"
    if data.startswith((mending.JPEG_START, mending.PNG_START)):
        return "it is damaged (its header is broken or cut short)"
    if data.startswith(tiff.STARTS):
        return "it is a TIFF in a colour model that is not supported; save it as RGB or grey"
    return "it is not an image of a known format"


def _why_failed(error: Exception) -> str:
    if isinstance(error, NotImplementedError) or "unsupported" in str(error).lower():
        return f"it uses a feature that is not supported ({error}); save it as a plain TIFF or PNG"
    return f"it is damaged ({error})"


def open_header(file: str | IO[bytes]) -> ImageFile.ImageFile:
    """Opens a file without decoding its pixels."""
    Image.init()
    return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])


def _open(data: bytes) -> ImageFile.ImageFile:
    image = open_header(io.BytesIO(data))
    limits.check_pixels(*image.size)
    return image


@contextlib.contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """Opens an image with Pillow alone. Any failure inside the block is an `UnreadableImage`."""
    if not data:
        raise UnreadableImage("the file is empty")
    with explained(data), _open(data) as image:
        yield image


@contextlib.contextmanager
def decoded(data: bytes, reading: Reading, shorter_side: int = 0) -> Iterator[Raster]:
    """Holds a share of the threads' memory during the block, whose failures it explains too.

    Args:
        shorter_side: What the picture will shrink to, if anything. A JPEG decodes faster for it.
    """
    if not data:
        raise UnreadableImage("the file is empty")
    with explained(data), contextlib.ExitStack() as share:

        def reserve(size: int) -> None:
            share.close()  # A second try must not wait for the first one's share.
            share.enter_context(limits.PIXEL_BUDGET.holding(size))

        raster = _Decoder(reading, shorter_side, reserve).decode(data)
        try:
            yield raster
        finally:
            vars(raster).clear()  # The caller's name for it would keep the memory past its share.


class _Decoder:
    def __init__(self, reading: Reading, shorter_side: int, reserve: limits.Reserve) -> None:
        self._reading, self._shorter_side, self._reserve = reading, shorter_side, reserve

    def decode(self, data: bytes) -> Raster:
        if data.startswith(tiff.STARTS):
            return self._tiff(data)
        if data.startswith(mending.PNG_START):
            return self._png(data)
        if frame := mending.jpeg_frame(data):
            return self._jpeg(data, frame)
        if mending.colour_depth(data) > 8:
            return self._deep_colour(data)
        return self._by_pillow(data)

    def _tiff(self, data: bytes) -> Raster:
        if cause := file_kinds.cause(data):
            raise UnreadableImage(cause)
        return tiff.read(data, self._reading, self._reserve) or self._by_pillow(data)

    def _png(self, data: bytes) -> Raster:
        if cause := file_kinds.cause(data):
            raise UnreadableImage(cause)
        decode = self._deep_png if mending.png_depth(data) == 16 else self._by_pillow
        try:
            return decode(data)
        except UnreadableImage:
            raise
        except (OSError, ValueError, SyntaxError, RuntimeError, struct.error):
            pass  # The second try comes after this block, whose traceback holds the first's pixels.
        return decode(mending.bare_png(data))

    def _deep_png(self, data: bytes) -> Raster:
        """Pillow keeps only the upper 8 bits of colour, which is nothing of 8-bit data in 16."""
        import imagecodecs

        header = _open(data)
        if getattr(header, "is_animated", False) or (self._reading.page or 1) > 1:
            return self._by_pillow(data)
        size = header.width * header.height * 2 * (len(header.getbands()) + 1)
        limits.check_sample_bytes(size)
        self._reserve(size)
        return self._with_header(imagecodecs.png_decode(mending.bare_png(data)), header, 16)

    def _deep_colour(self, data: bytes) -> Raster:
        """A PPM or a JPEG 2000, whose colour Pillow would cut to 8 bits as well."""
        import imagecodecs

        header = _open(data)
        shape = (header.height, header.width, len(header.getbands()))
        _check_page(self._reading.page or 1, 1)
        size = math.prod(shape) * (2 if header.format == "PPM" else 6)  # OpenJPEG works in int32.
        limits.check_sample_bytes(size)
        self._reserve(size)
        if header.format == "PPM":
            array = np.ndarray(shape, ">u2", data, header.tile[0].offset)
        else:
            array = imagecodecs.jpeg2k_decode(data)
        return self._with_header(array, header, mending.colour_depth(data))

    def _with_header(self, array: np.ndarray, header: Image.Image, bits: int) -> Raster:
        raster = rasters.from_array(array, self._reading.bands)
        raster.bits = bits
        raster.profile = header.info.get("icc_profile")
        tagged = Image.new("L", (1, 1))  # Asking the PNG itself for its EXIF would decode it.
        tagged.info = header.info
        raster.orientation = rasters.orientation_of(tagged)
        return raster

    def _jpeg(self, data: bytes, frame: mending.Frame) -> Raster:
        if frame.bits != 8:
            return self._deep_jpeg(data, frame)
        try:
            return self._by_pillow(data)
        except OSError as error:
            if "truncated" not in str(error) or not mending.has_all_scans(data, frame):
                raise
            reason = str(error)
        # If the file lacks only its end marker, what stands before a new one changes no pixel.
        scan = data.removesuffix(b"\xff")
        expected = _checksum(self._by_pillow(scan + b"\xaa" * 64 + mending.JPEG_END))
        raster = self._by_pillow(scan + b"\0" * 64 + mending.JPEG_END)
        width, height = raster.size
        corner = raster.part((width - 1, height - 1, width, height), (0, 255)).convert("RGB")
        is_filled_in = corner.getpixel((0, 0)) == (128, 128, 128)  # As libjpeg fills a gap.
        if is_filled_in or _checksum(raster) != expected:
            raise OSError(reason)
        if isinstance(raster, Pixels):
            raster.plain_jpeg = None
        return raster

    def _deep_jpeg(self, data: bytes, frame: mending.Frame) -> Raster:
        import imagecodecs

        _check_page(self._reading.page or 1, 1)
        limits.check_pixels(frame.width, frame.height)
        self._reserve(frame.width * frame.height * frame.channels * 2)
        if not data.rstrip(b"\0").endswith(mending.JPEG_END):  # libjpeg would make up the rest.
            raise OSError("image file is truncated")
        raster = rasters.from_array(imagecodecs.jpeg8_decode(data), self._reading.bands)
        raster.bits = frame.bits
        return raster

    def _by_pillow(self, data: bytes) -> Raster:
        image = _open(data)
        if (page := self._reading.page or 1) > 1:
            _check_page(page, getattr(image, "n_frames", 1))
            self._reserve(3 * 4 * image.width * image.height)  # A frame builds on earlier ones.
            image.seek(page - 1)
            limits.check_pixels(*image.size)
        frame = mending.jpeg_frame(data)
        # libjpeg cannot decode a lossless JPEG at a fraction, and TensorFlow cannot at all.
        is_usual_jpeg = frame is not None and not frame.is_lossless
        shrinks = 0 < self._shorter_side < min(image.size)
        if is_usual_jpeg and shrinks:
            image.draft(None, (2 * self._shorter_side, 2 * self._shorter_side))
        self._reserve(4 * image.width * image.height)
        image.load()
        if depth := mending.png_depth(data):
            _mend_png_transparency(image, depth)
        raster = rasters.from_pillow(image, self._reading.bands)
        raster.is_lossy = is_usual_jpeg or image.format in ("HEIF", "AVIF")
        # TensorFlow refuses JPEGs without an end marker, which Pillow can let pass.
        is_plain = (
            image.format == "JPEG"
            and image.mode in ("RGB", "L")
            and data.endswith(mending.JPEG_END)
        )
        if isinstance(raster, Pixels) and frame and frame.is_common and is_plain and not shrinks:
            raster.plain_jpeg = data
        return raster


def _checksum(raster: Raster) -> int:
    return zlib.crc32(raster.part((0, 0, *raster.size), (0, 255)).tobytes())


def _check_page(page: int, count: int) -> None:
    if page > count:
        raise UnreadableImage(f"it has no page {page}, only {count}; change --page")


def _mend_png_transparency(image: Image.Image, depth: int) -> None:
    """Pillow rescales a PNG's pixels to 8 bits, but not always its transparent colour."""
    clear = image.info.get("transparency")
    if image.mode == "RGB" and depth == 16 and isinstance(clear, tuple):
        image.info["transparency"] = tuple(value >> 8 for value in clear)
    elif image.mode == "L" and depth < 8 and isinstance(clear, int) and clear < 2**depth:
        image.info["transparency"] = clear * 255 // (2**depth - 1)
