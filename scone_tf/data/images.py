"""The one path from encoded bytes to a model's pixels, as TensorFlow ops."""

import tensorflow as tf

from scone_tf.episode import Tensor
from scone_tf.preprocessing import Preprocessing


def decode_and_resize(encoded: Tensor, preprocessing: Preprocessing) -> Tensor:
    """Returns float32 [resized_size, resized_size, 3], from 0 to 255, for a JPEG or a PNG."""
    side = preprocessing.resized_size
    # Upstream leaves the fast, inexact transform on. The accurate one gives Pillow's pixels.
    upstream = preprocessing.resize in ("meta_dataset", "meta_baseline")
    image = tf.io.decode_jpeg(encoded, 3, dct_method="" if upstream else "INTEGER_ACCURATE")[None]
    if preprocessing.resize == "meta_dataset":
        image = _resize_aligned(image, side)
    elif preprocessing.resize == "meta_baseline":
        image = tf.floor(_resize_aligned(image, round(side * 126 / 146)))
        image = tf.image.resize(image, [side, side])
    elif preprocessing.resize == "squash":
        image = _resize(image, tf.constant([side, side]), preprocessing.interpolation)
    else:
        image = _resize_shorter_side(image, preprocessing)
    return tf.reshape(image, [side, side, 3])


def _resize_aligned(image: Tensor, side: int) -> Tensor:
    return tf.compat.v1.image.resize_bilinear(image, [side, side], align_corners=True)


def _resize(image: Tensor, size: Tensor, interpolation: str) -> Tensor:
    def antialiased() -> Tensor:
        return tf.image.resize(image, size, interpolation, antialias=True)

    if interpolation != "bilinear":
        return tf.clip_by_value(antialiased(), 0, 255)
    # Antialiasing changes nothing in an enlargement, and costs several times as much.
    shrinks = tf.reduce_any(tf.shape(image)[1:3] > size)
    return tf.cond(shrinks, antialiased, lambda: tf.image.resize(image, size))


def _resize_shorter_side(image: Tensor, preprocessing: Preprocessing) -> Tensor:
    side, crop = preprocessing.resized_size, preprocessing.image_size
    # A thin strip would grow without bound, and only its middle is kept anyway.
    shape = tf.shape(image)[1:3]
    kept = tf.minimum(shape, 16 * tf.reduce_min(shape))
    image = tf.slice(image, tf.pad((shape - kept) // 2, [[1, 1]]), [1, kept[0], kept[1], 3])
    size = kept * side // tf.reduce_min(kept)
    # Placed so that the later centre crop lands where a direct centre crop would.
    corner = tf.clip_by_value((size - crop) // 2 - (side - crop) // 2, 0, size - side)
    image = _resize(image, size, preprocessing.interpolation)
    return tf.slice(image, tf.pad(corner, [[1, 1]]), [1, side, side, 3])


def to_uint8(pixels: Tensor) -> Tensor:
    """Rounds pixels that are already from 0 to 255."""
    return tf.cast(pixels + 0.5, tf.uint8)


def centre_crop(images: Tensor, size: int) -> Tensor:
    """[count, side, side, 3] to [count, size, size, 3]."""
    start = (images.shape[1] - size) // 2
    return images[:, start : start + size, start : start + size]


def crop_boxes(images: Tensor, boxes: Tensor, size: int, jitter: int) -> Tensor:
    """Cuts `Augmentation.boxes` [count, 4] out of [count, side, side, 3], keeping the dtype."""
    if jitter:
        images = tf.pad(images, [[0, 0], [jitter, jitter], [jitter, jitter], [0, 0]], "REFLECT")
    crops = tf.image.crop_and_resize(images, boxes, tf.range(tf.shape(boxes)[0]), [size, size])
    return to_uint8(crops) if images.dtype == tf.uint8 else crops
