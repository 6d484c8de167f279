"""Meta-Dataset's way of encoding images, kept so that records equal upstream's byte for byte."""

import io

from PIL import Image, ImageOps

from scone_tf.images import intake


def jpeg(image: Image.Image) -> bytes:
    """RGB at Pillow's default quality, without EXIF rotation or blending of transparency."""
    buffer = io.BytesIO()
    image.convert("RGB").save(buffer, "JPEG")
    return buffer.getvalue()


def png(image: Image.Image) -> bytes:
    """For sources that are not Meta-Dataset's, and whose images are too small to bear JPEG."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def as_jpeg(data: bytes) -> bytes:
    """Keeps a sound RGB JPEG as it is, and re-encodes anything else."""
    with intake.opened(data) as image:
        if image.format != "JPEG" or image.mode != "RGB":
            return jpeg(image)
        image.draft(None, (1, 1))  # Decoding at an eighth of the size finds damage just as well.
        image.load()
        return data


def inverted(data: bytes) -> bytes:
    with intake.opened(data) as image:
        return jpeg(ImageOps.invert(image.convert("RGB")))
