"""As much of `intake` as TensorFlow's own ops can do, for the inputs of a SavedModel."""

import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.reading import Reading
from scone_tf.images import windows
from scone_tf.images.rasters import DEPTHS, Window

_PNG_DEPTH, _PNG_COLOUR_TYPE = 24, 25  # Their places in the file.


def only_window(reading: Reading) -> Window | None:
    """The task's intensity window, if it has exactly one."""
    if isinstance(reading.window, tuple):
        return reading.window
    is_single = reading.window is None and len(reading.task_windows) == 1
    return reading.task_windows[0][1:] if is_single else None


def to_levels(samples: Tensor, low: Tensor | float, high: Tensor | float) -> Tensor:
    """float32 of the same shape: the window's ends become 0 and 255, and NaN becomes 0."""
    scaled = (tf.cast(samples, tf.float32) - low) * (255 / (high - low))
    return tf.round(tf.clip_by_value(tf.where(tf.math.is_nan(scaled), 0.0, scaled), 0, 255))


def decode(encoded: Tensor, reading: Reading, dct_method: str) -> Tensor:
    """float32 [height, width, 3], from 0 to 255, for a JPEG, a PNG or a WebP."""
    head = tf.io.decode_raw(encoded, tf.uint8, fixed_length=32)

    def has(text: bytes, start: int) -> Tensor:
        return tf.reduce_all(head[start : start + len(text)] == tf.constant(list(text), tf.uint8))

    def as_rgba(image: Tensor) -> Tensor:
        image = tf.cast(image, tf.float32)
        return tf.concat([image, tf.fill(tf.shape(image[..., :1]), 255.0)], -1)[..., :4]

    is_png = has(b"PNG", 1)
    cases = [
        (has(b"WEBP", 8), lambda: as_rgba(tf.io.decode_webp(encoded)[0])),
        (is_png & (head[_PNG_DEPTH] == 16), lambda: _deep_png(encoded, reading)),
        (is_png & (head[_PNG_COLOUR_TYPE] >= 4), lambda: as_rgba(tf.io.decode_png(encoded, 4))),
    ]
    rgba = tf.case(cases, lambda: as_rgba(tf.io.decode_jpeg(encoded, 3, dct_method=dct_method)))
    rgba = tf.ensure_shape(rgba, [None, None, 4])
    if reading.bands:
        bands = [number - 1 for number in (reading.bands * 3)[:3]]
        message = f"This classifier reads the bands {reading.bands}. Use `samples` or `pixels`."
        with tf.control_dependencies([tf.Assert(max(bands) < tf.shape(rgba)[2], [message])]):
            return tf.gather(rgba, tf.minimum(bands, 3), axis=2)
    alpha, ground = rgba[..., 3:] / 255, 0 if reading.background == "black" else 255
    return tf.round(rgba[..., :3] * alpha + ground * (1 - alpha))


def _deep_png(encoded: Tensor, reading: Reading) -> Tensor:
    """float32 [height, width, 4], from 0 to 255."""
    samples = tf.cast(tf.io.decode_png(encoded, 4, tf.uint16), tf.float32)
    colours, alpha = samples[..., :3], samples[..., 3:] / 257
    return tf.concat([to_levels(colours, *_png_window(colours, reading)), alpha], -1)


def _png_window(colours: Tensor, reading: Reading) -> tuple[Tensor | float, Tensor | float]:
    """As `windows.choose`, but without its care for stray pixels."""
    if isinstance(reading.window, tuple):
        return reading.window
    if reading.window in ("full", "legacy"):
        return 0.0, 65535.0
    for kind, start, end in reading.task_windows:
        if kind == "uint16" and reading.window is None:
            return start, end
    low, high = tf.reduce_min(colours), tf.reduce_max(colours)
    high = tf.maximum(high, low + 1)
    if reading.window == "image":
        return low, high
    tops = tf.constant([2.0**depth - 1 for depth in DEPTHS])
    top = tf.reduce_min(tf.where(tops >= high, tops, tops[-1]))
    fills = high - low > windows.LEAST_FILL * top
    return tf.where(fills, 0.0, low), tf.where(fills, top, high)
