"""The one path from encoded bytes to a model's pixels, as TensorFlow ops."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.core.reading import WHOLE_FRAMINGS

# Resizes float32 [1, height, width, 3] with antialiasing: (image, new height, new width,
# interpolation). None keeps a side as it is.
Resampler = Callable[[Tensor, Tensor | None, Tensor | None, str], Tensor]
_CROPPED_AT_ONCE = 8


def dct_method(preprocessing: Preprocessing) -> str:
    # Upstream leaves the fast, inexact transform on. The accurate one gives Pillow's pixels.
    return "" if preprocessing.is_upstream else "INTEGER_ACCURATE"


def decode_and_resize(
    encoded: Tensor, preprocessing: Preprocessing, framing: str | None = None
) -> Tensor:
    """As `resize`, for a JPEG or a PNG."""
    image = tf.io.decode_jpeg(encoded, 3, dct_method=dct_method(preprocessing))
    return resize(image[None], preprocessing, framing=framing)


def resize(
    image: Tensor,
    preprocessing: Preprocessing,
    resample: Resampler | None = None,
    framing: str | None = None,
) -> Tensor:
    """Maps pixels [1, height, width, 3] to float32 [resized_size, resized_size, 3].

    A `framing` of 'pad' or 'squash' gives [image_size, image_size, 3], which no crop cuts into.
    """
    side, resample = preprocessing.resized_size, resample or _resample
    if framing in WHOLE_FRAMINGS:
        return _whole(image, preprocessing, resample, framing)
    if preprocessing.resize == "meta_dataset":
        image = _resize_aligned(image, side)
    elif preprocessing.resize == "meta_baseline":
        image = tf.floor(_resize_aligned(image, round(side * 126 / 146)))
        image = tf.image.resize(image, [side, side])
    elif preprocessing.resize == "squash":
        image = resample(image, side, side, preprocessing.interpolation)
    else:
        image = _resize_shorter_side(image, preprocessing, resample)
    return tf.reshape(image, [side, side, 3])


def _whole(
    image: Tensor, preprocessing: Preprocessing, resample: Resampler, framing: str
) -> Tensor:
    side, shape = preprocessing.image_size, tf.shape(image)[1:3]
    if framing == "squash":
        return tf.reshape(resample(image, side, side, preprocessing.interpolation), [side, side, 3])
    longer = tf.reduce_max(shape)
    size = tf.maximum((shape * side + longer // 2) // longer, 1)
    image = resample(image, size[0], size[1], preprocessing.interpolation)
    # The picture's mean colour adds less of an edge than black or white would.
    mean, before = tf.reduce_mean(image, [1, 2], keepdims=True), (side - size) // 2
    margins = tf.pad(tf.stack([before, side - size - before], 1), [[1, 1], [0, 0]])
    return tf.reshape(tf.pad(image - mean, margins) + mean, [side, side, 3])


def _resize_aligned(image: Tensor, side: int) -> Tensor:
    return tf.compat.v1.image.resize_bilinear(image, [side, side], align_corners=True)


def _resample(
    image: Tensor, height: Tensor | None, width: Tensor | None, interpolation: str
) -> Tensor:
    old = tf.shape(image)[1:3]
    size = tf.stack([old[0] if height is None else height, old[1] if width is None else width])

    def antialiased() -> Tensor:
        return tf.image.resize(image, size, interpolation, antialias=True)

    if interpolation != "bilinear":
        return tf.clip_by_value(antialiased(), 0, 255)
    # Antialiasing changes nothing in an enlargement, and costs several times as much.
    return tf.cond(tf.reduce_any(old > size), antialiased, lambda: tf.image.resize(image, size))


def _resize_weights(old: Tensor, new: Tensor, interpolation: str) -> Tensor:
    """float32 [new, old]: TensorFlow's antialiased resize of one axis."""
    scale = tf.cast(old, tf.float32) / tf.cast(new, tf.float32)
    centres = (tf.cast(tf.range(new), tf.float32) + 0.5) * scale - 0.5
    gap = tf.abs(centres[:, None] - tf.cast(tf.range(old), tf.float32)) / tf.maximum(scale, 1)
    if interpolation == "bilinear":
        weights = tf.nn.relu(1 - gap)
    else:
        far = -0.5 * (gap - 1) * tf.square(tf.nn.relu(2 - gap))
        weights = tf.where(gap < 1, (1.5 * gap - 2.5) * gap * gap + 1, far)
    return weights / tf.reduce_sum(weights, 1, keepdims=True)


def resample_by_products(
    image: Tensor, height: Tensor | None, width: Tensor | None, interpolation: str
) -> Tensor:
    """A `Resampler` for LiteRT, which has no antialiased resize of its own."""
    planes = tf.transpose(image[0], [2, 0, 1])
    for length in (width, height):  # Each turn resizes the last axis, then swaps the two.
        if length is not None:
            old = tf.shape(planes)[2]
            weights = _resize_weights(old, length, interpolation)
            rows = tf.matmul(tf.reshape(planes, [-1, old]), weights, transpose_b=True)
            planes = tf.reshape(rows, [3, -1, length])
        planes = tf.transpose(planes, [0, 2, 1])
    return tf.clip_by_value(tf.transpose(planes, [1, 2, 0])[None], 0, 255)


def _resize_shorter_side(
    image: Tensor, preprocessing: Preprocessing, resample: Resampler
) -> Tensor:
    # A thin strip would grow without bound, and only its middle is kept anyway.
    shape = tf.shape(image)[1:3]
    kept = tf.minimum(shape, 16 * tf.reduce_min(shape))
    image = tf.slice(image, tf.pad((shape - kept) // 2, [[1, 1]]), [1, kept[0], kept[1], 3])
    size = kept * preprocessing.resized_size // tf.reduce_min(kept)
    # Public weights met Pillow's pixels, and it goes back to 8 bits after each axis.
    for axis, height, width in ((2, None, size[1]), (1, size[0], None)):
        image = resample(image, height, width, preprocessing.interpolation)
        image = tf.floor(tf.gather(image, _window(size[axis - 1], preprocessing), axis=axis) + 0.5)
    return image


def _window(length: Tensor, preprocessing: Preprocessing) -> Tensor:
    """int32 [resized_size]: pixels of an axis whose centre crop is that of the whole axis."""
    side, crop = preprocessing.resized_size, preprocessing.image_size
    start = (length - crop) // 2
    if preprocessing.crop_rounding == "even":
        start += (length - crop) % 2 * (start % 2)
    return tf.clip_by_value(start - (side - crop) // 2 + tf.range(side), 0, length - 1)


def model_pixels(resized: Tensor, preprocessing: Preprocessing, invert: bool) -> Tensor:
    """Finishes what `resize` gave as evaluation does: uint8 [image_size, image_size, 3]."""
    if invert:
        resized = 255 - resized
    return centre_crop(to_uint8(resized)[None], preprocessing.image_size)[0]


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

    def crop(part: slice) -> Tensor:
        numbers = tf.range(tf.shape(boxes)[0])[part]
        return tf.image.crop_and_resize(images, boxes[part], numbers, [size, size])

    if images.dtype != tf.uint8:
        return crop(slice(None))
    # A few at a time, so that the op's float32 result is rounded while it is in the CPU's cache.
    step = _CROPPED_AT_ONCE
    count = (tf.shape(boxes)[0] + step - 1) // step
    _, parts = tf.while_loop(
        lambda i, _: i < count,
        lambda i, parts: (i + 1, parts.write(i, to_uint8(crop(slice(i * step, i * step + step))))),
        (
            0,
            tf.TensorArray(tf.uint8, count, infer_shape=False, element_shape=[None, size, size, 3]),
        ),
        parallel_iterations=1,
    )
    return parts.concat()


def cut_boxes(images: np.ndarray, boxes: np.ndarray, size: int, jitter: int) -> np.ndarray:
    """A faster `crop_boxes` for uint8 images and boxes of `size` pixels, which need no resizing."""
    if jitter:
        images = np.pad(images, [(0, 0), (jitter, jitter), (jitter, jitter), (0, 0)], "reflect")
    corners = np.rint(boxes * (images.shape[1] - 1)).astype(int).tolist()
    crops = np.empty((len(images), size, size, 3), np.uint8)
    for image, crop, (top, first, _, last) in zip(images, crops, corners, strict=True):
        left = min(first, last)
        window = image[top : top + size, left : left + size]
        if first <= last:
            crop[:] = window
        else:
            for channel in range(3):  # NumPy is slow along an axis of only three.
                crop[:, :, channel] = window[:, ::-1, channel]
    return crops
