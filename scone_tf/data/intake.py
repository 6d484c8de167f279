"""Turns any image that a user has into bytes that the pipeline decodes correctly.

Conversion and prediction both pass through here, so an image looks the same to a model either way.
"""

import contextlib
import io
import os
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

from scone_tf.data.reading import Reading

MAX_PIXELS = 150_000_000
MAX_FILE_BYTES = 1 << 30
SHORTER_SIDE = 512
BACKGROUND = (255, 255, 255)

# Raster formats only: Pillow would hand PostScript to Ghostscript, which runs it.
_FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "PPM", "JPEG2000", "AVIF", "ICO", "TGA"]

with contextlib.suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()
    _FORMATS.append("HEIF")


class UnreadableImage(ValueError):
    """A file that gives no picture. Its message is the reason."""


class _Quiet:
    """Hides Pillow's warnings about size, which we check, and odd metadata.

    `catch_warnings` is not safe across threads: overlapping uses would leave its filter for good.
    So the first thread enters it, and the last one leaves.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._stack = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._stack.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", module=r"PIL\.")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._stack.close()


_QUIET = _Quiet()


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


@contextlib.contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """Opens an image by its content. Any failure inside the block is an `UnreadableImage`."""
    too_large = f"it has more than {MAX_PIXELS:,} pixels; make it smaller"
    if not data:
        raise UnreadableImage("the file is empty")
    try:
        with _QUIET:
            Image.init()
            formats = [name for name in _FORMATS if name in Image.OPEN]
            with Image.open(io.BytesIO(data), formats=formats) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise UnreadableImage(too_large)
                yield image
    except Image.DecompressionBombError:
        raise UnreadableImage(too_large) from None
    except Image.UnidentifiedImageError:
        if data[4:8] == b"ftyp" and data[8:11] in (b"hei", b"mif") and "HEIF" not in _FORMATS:
            raise UnreadableImage(
                'HEIC needs an extra: pip install ".[heic]" in the checkout'
            ) from None
        raise UnreadableImage("it is not an image of a known format") from None
    except (UnreadableImage, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged input.
        raise UnreadableImage(f"it is damaged ({error})") from None


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scales deep grey images, which `convert` would clip to white."""
    pixels = np.nan_to_num(np.asarray(image).astype(np.float32))
    low, high = min(float(pixels.min()), 0), float(pixels.max())
    usual = (1, 255, 65535) if image.mode == "F" else (65535,)
    top = next((limit for limit in usual if high <= limit), high)
    grey = Image.fromarray(((pixels - low) * (255 / (top - low))).round().astype(np.uint8))
    if isinstance(clear := image.info.get("transparency"), int):
        grey.putalpha(Image.fromarray(np.where(pixels == clear, 0, 255).astype(np.uint8)))
    return grey


def to_rgb(image: Image.Image) -> Image.Image:
    """The picture as a viewer shows it: upright, 8-bit RGB, transparency over white."""
    image = ImageOps.exif_transpose(image)
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = _to_eight_bits(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with contextlib.suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            managed = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
            image = managed or image
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, BACKGROUND)
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert("RGB")


def _mend_png_transparency(image: Image.Image, data: bytes) -> None:
    """Pillow rescales a PNG's pixels to 8 bits, but not always its transparent colour."""
    clear, depth = image.info.get("transparency"), data[24]
    if image.mode == "RGB" and depth == 16 and isinstance(clear, tuple):
        image.info["transparency"] = tuple(value >> 8 for value in clear)
    elif image.mode == "L" and depth < 8 and isinstance(clear, int) and clear < 2**depth:
        image.info["transparency"] = clear * 255 // (2**depth - 1)


def encode(image: Image.Image, shorter_side: int = SHORTER_SIDE, lossy: bool = False) -> bytes:
    """Encodes a picture as PNG; or as JPEG, if it was `lossy` and has to shrink anyway."""
    image = to_rgb(image)
    shrinks = 0 < shorter_side < min(image.size)
    if shrinks:
        width, height = (round(side * shorter_side / min(image.size)) for side in image.size)
        image = image.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=3)
    image.info.clear()
    buffer = io.BytesIO()
    if shrinks and lossy:
        image.save(buffer, "JPEG", quality=95, subsampling=0)
    else:
        image.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def prepare(data: bytes, shorter_side: int = SHORTER_SIDE) -> bytes:
    """Returns a JPEG or PNG of a file's picture (of an animation, the first frame).

    A plain JPEG is kept byte for byte. An image whose shorter side exceeds `shorter_side` shrinks
    to it, unless that is 0. Everything else is stored without loss.
    """
    with opened(data) as image:
        small = not 0 < shorter_side < min(image.size)
        is_jpeg = image.format in ("JPEG", "MPO")
        if is_jpeg and not small:
            image.draft(None, (2 * shorter_side, 2 * shorter_side))  # Decodes at a fraction.
        image.load()
        upright = image.getexif().get(ExifTags.Base.Orientation, 1) not in range(2, 9)
        # TensorFlow refuses JPEGs without an end marker, which Pillow can let pass.
        plain = image.format == "JPEG" and image.mode in ("RGB", "L") and data.endswith(b"\xff\xd9")
        if plain and small and upright:
            return data
        if image.format == "PNG":
            _mend_png_transparency(image, data)
        return encode(image, shorter_side, lossy=is_jpeg or image.format in ("HEIF", "AVIF"))


def thumbnail(
    source: str | os.PathLike | bytes, side: int, reading: Reading | None = None
) -> Image.Image:
    """A file's upright RGB picture, at most `side` wide and high, and without metadata."""
    with opened(source if isinstance(source, bytes) else read_file(Path(source))) as image:
        image.draft(None, (side, side))
        picture = to_rgb(image)
    picture.thumbnail((side, side))
    picture.info.clear()
    return picture


def check_stored(data: bytes) -> None:
    """Raises `UnreadableImage` unless a record's image is a whole JPEG or PNG."""
    try:
        with Image.open(io.BytesIO(data), formats=["JPEG", "PNG"]) as image:
            image.draft(None, (1, 1))  # An eighth of a JPEG's size shows damage just as well.
            image.load()
    except Image.UnidentifiedImageError:
        raise UnreadableImage("its image is neither a JPEG nor a PNG") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UnreadableImage(f"its image does not decode ({error})") from None
