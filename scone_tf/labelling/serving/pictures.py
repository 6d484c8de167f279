"""Decodes a JPEG, a PNG or a WebP inside a graph, as `images/` does outside one."""

from collections.abc import Callable

import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.reading import Reading
from scone_tf.images import image_limits, intake, rendering, windows
from scone_tf.images.rasters import DEPTHS, Window, declared_range
from scone_tf.labelling.serving import colour, metadata
from scone_tf.labelling.serving.metadata import Metadata, numbers, require

_PNG_DEPTH = 24  # Its place in the file. The colour type follows.
_PNG_COLOUR, _PNG_ALPHA = 2, 4  # Bits of that type.
_WEBP_ALPHA = 0x10  # A flag of both the extended and the lossless header.
_DEEP = "uint16"
_GROUNDS = {"white": 255.0, "black": 0.0}
# A file's levels, uint8 [height, width, 4], whose last channel is alpha, and its metadata.
_Decoded = tuple[Tensor, Metadata]


def only_window(reading: Reading) -> Window | None:
    """The task's intensity window, if it has exactly one."""
    if isinstance(reading.window, tuple):
        return reading.window
    is_single = reading.window is None and len(reading.task_windows) == 1
    return reading.task_windows[0][1:] if is_single else None


def to_levels(samples: Tensor, low: Tensor | float, high: Tensor | float) -> Tensor:
    """float32 of the same shape: the window's ends become 0 and 255, and NaN becomes 0."""
    samples = tf.cast(samples, tf.float32)
    scaled = (samples - low) * (255 / (high - low))
    return tf.round(tf.clip_by_value(tf.where(samples == samples, scaled, 0.0), 0, 255))


def decode(encoded: Tensor, reading: Reading, dct_method: str) -> Tensor:
    """The upright, opaque sRGB picture: whole levels as float32 [height, width, 3]."""
    require((reading.page or 1) == 1, f"this classifier reads page {reading.page}. Use `pixels`")
    rgba, (exif, xmp, profile) = tf.switch_case(
        metadata.file_format(encoded),
        {
            metadata.JPEG: lambda: _jpeg(encoded, reading, dct_method),
            metadata.PNG: lambda: _png(encoded, reading),
            metadata.WEBP: lambda: _webp(encoded, reading),
        },
    )
    rgba, orientation = tf.ensure_shape(rgba, [None, None, 4]), metadata.orientation(exif, xmp)
    require(tf.size(rgba, tf.int64) // 4 <= image_limits.MAX_PIXELS, image_limits.TOO_MANY_PIXELS)
    if not reading.bands:
        require(colour.space(profile) != b"CMYK", "it has a CMYK profile. Convert it to sRGB")

    def paint(ground: Tensor | float, is_opaque: Tensor | bool = False) -> Tensor:
        def blended() -> Tensor:
            alpha = tf.cast(rgba[..., 3:], tf.float32) / 255
            mixed = tf.cast(rgba[..., :3], tf.float32) * alpha + ground * (1 - alpha)
            return tf.cast(tf.round(mixed), tf.uint8)

        is_opaque = is_opaque | (tf.reduce_min(rgba[..., 3]) == 255)
        image = _upright(shrunk(tf.cond(is_opaque, lambda: rgba[..., :3], blended)), orientation)
        return colour.to_srgb(image, profile) if reading.profiles and not reading.bands else image

    return _first_visible(paint, reading)


def shrunk(image: Tensor) -> Tensor:
    """Maps [height, width, 3] to float32, at most as large as `predict` keeps a picture."""
    shape = tf.cast(tf.shape(image)[:2], tf.float64)
    shorter = tf.reduce_min(shape)

    def smaller() -> Tensor:
        size = tf.cast(tf.round(shape * intake.SHORTER_SIDE / shorter), tf.int32)
        resized = tf.image.resize(image, size, "lanczos3", antialias=True)
        return tf.round(tf.clip_by_value(resized, 0, 255))

    return tf.cond(shorter > intake.SHORTER_SIDE, smaller, lambda: tf.cast(image, tf.float32))


def _first_visible(paint: Callable[..., Tensor], reading: Reading) -> Tensor:
    """Tries white, black, and the colours without their alpha. A blank picture stays on white."""
    if reading.background:
        return paint(_GROUNDS[reading.background])
    white, black = _GROUNDS["white"], _GROUNDS["black"]
    grounds, ignores_alpha = [white, black, white, white], [False, False, True, False]

    def attempt(number: Tensor, *_: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        image = paint(tf.gather(grounds, number), tf.gather(ignores_alpha, number))
        return number + 1, image, is_blank(image)

    _, image, _ = tf.while_loop(
        lambda number, _, blank: blank & (number < len(grounds)),
        attempt,
        (0, tf.zeros([0, 0, 3]), True),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, None, 3]), tf.TensorShape([])),
    )
    return image


def is_blank(image: Tensor) -> Tensor:
    """The twin of `rendering.is_blank`, for [height, width, 3]."""
    channels = tf.transpose(tf.reshape(tf.cast(image, tf.float32), [-1, 3]))
    strays = tf.cast(rendering.BLANK_SHARE * tf.cast(tf.shape(channels)[1], tf.float32), tf.int32)
    highest, lowest = (
        sign * tf.math.top_k(sign * channels, strays + 1).values[:, -1] for sign in (1, -1)
    )
    is_flat = tf.reduce_max(highest - lowest) <= rendering.FLAT_LEVELS
    noise = rendering.BLANK_LEVELS
    return is_flat | (tf.reduce_max(highest) <= noise) | (tf.reduce_min(lowest) >= 255 - noise)


def _upright(image: Tensor, orientation: Tensor) -> Tensor:
    image = tf.cond(orientation > 4, lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    flips = [tf.reduce_any(orientation == turns) for turns in ([3, 4, 7, 8], [2, 3, 6, 7])]
    return tf.ensure_shape(tf.reverse(image, tf.where(flips)[:, 0]), [None, None, 3])


def _with_alpha(colours: Tensor) -> Tensor:
    """Makes uint8 [height, width, 3] opaque, and keeps the alpha of [height, width, 4]."""
    return tf.pad(colours, [[0, 0], [0, 0], [0, 4 - tf.shape(colours)[2]]], constant_values=255)


def _chosen(rgba: Tensor, channels: Tensor, bands: tuple[int, ...]) -> Tensor:
    """[height, width, 3]: the `bands` among the file's own `channels` of `rgba`, int32 [count]."""
    channels = tf.cond(tf.size(channels) == 1, lambda: tf.tile(channels, [3]), lambda: channels)
    require(max(bands) <= tf.size(channels), f"it has no band {max(bands)}")
    positions = tf.minimum([band - 1 for band in (bands * 3)[:3]], tf.size(channels) - 1)
    return tf.gather(rgba, tf.gather(channels, positions), axis=2)


def _shallow(image: Tensor, has_alpha: Tensor | bool, reading: Reading) -> Tensor:
    """For uint8 [height, width, 3 or 4]."""
    if reading.bands:
        image = _chosen(image, tf.range(3 + tf.cast(has_alpha, tf.int32)), reading.bands)
    return _with_alpha(image)


def _jpeg(encoded: Tensor, reading: Reading, dct_method: str) -> _Decoded:
    found = metadata.of_jpeg(metadata.jpeg_segments(encoded))
    shorter = tf.reduce_min(tf.image.extract_jpeg_shape(encoded)[:2])

    def at(ratio: int) -> Callable[[], Tensor]:
        return lambda: tf.io.decode_jpeg(encoded, 3, ratio, dct_method=dct_method)

    # Like `predict`, it lets libjpeg halve a large photo while that leaves twice the kept size.
    ratios = (1, 2, 4, 8)
    possible = shorter // ratios[1:] >= 2 * intake.SHORTER_SIDE
    image = tf.switch_case(tf.reduce_sum(tf.cast(possible, tf.int32)), [*map(at, ratios)])
    return _shallow(image, False, reading), found


def _webp(encoded: Tensor, reading: Reading) -> _Decoded:
    chunks = metadata.webp_chunks(encoded)
    extended, lossless = chunks.first(b"VP8X"), chunks.first(b"VP8L")
    flags = tf.where(extended != b"", numbers(extended, 0, 1)[0], numbers(lossless, 4, 1)[0])
    has_alpha = tf.bitwise.bitwise_and(flags, _WEBP_ALPHA) > 0
    return _shallow(tf.io.decode_webp(encoded)[0], has_alpha, reading), metadata.of_webp(chunks)


def _png(encoded: Tensor, reading: Reading) -> _Decoded:
    chunks = metadata.png_chunks(encoded)
    depth, kind = tf.unstack(numbers(encoded, _PNG_DEPTH, 1, 2), 2)
    has_colour, has_alpha = (
        tf.bitwise.bitwise_and(kind, bit) > 0 for bit in (_PNG_COLOUR, _PNG_ALPHA)
    )
    has_alpha |= tf.size(chunks.find(b"tRNS")) > 0

    def shallow() -> Tensor:
        # The alpha that TensorFlow adds to a picture of fewer than 8 bits is nearly transparent.
        image = tf.cond(
            has_alpha, lambda: tf.io.decode_png(encoded, 4), lambda: tf.io.decode_png(encoded, 3)
        )
        return _shallow(image, has_alpha, reading)

    rgba = tf.cond(depth == 16, lambda: _deep_png(encoded, has_colour, has_alpha, reading), shallow)
    return rgba, metadata.of_png(chunks)


def _deep_png(encoded: Tensor, has_colour: Tensor, has_alpha: Tensor, reading: Reading) -> Tensor:
    samples = tf.cast(tf.io.decode_png(encoded, 4, tf.uint16), tf.float32)
    if reading.bands:
        channels = tf.where([True, has_colour, has_colour, has_alpha])[:, 0]
        colours = _chosen(samples, tf.cast(channels, tf.int32), reading.bands)
        alpha = tf.ones_like(samples[..., 3:])
        is_grey = (tf.size(channels) == 1) | (len(reading.bands) == 1)
    else:
        colours, alpha, is_grey = samples[..., :3], samples[..., 3:], ~has_colour
    window = windows.fixed(_DEEP, reading) or _own_window(
        colours[..., : tf.where(is_grey, 1, 3)], alpha[..., 0] > 0, reading
    )
    # Alpha often fills fewer bits than its type has.
    tops = tf.constant([2.0**depth - 1 for depth in (1, *DEPTHS)])
    opaque = tf.reduce_min(tf.boolean_mask(tops, tops >= tf.reduce_max(alpha)))
    levels = [to_levels(colours, *window), to_levels(alpha, 0.0, opaque)]
    return tf.cast(tf.concat(levels, -1), tf.uint8)


def _own_window(bands: Tensor, visible: Tensor, reading: Reading) -> tuple[Tensor, Tensor]:
    """The twin of `windows.choose`, for 16-bit samples [height, width, 1 or 3] with no window."""
    step = tf.cast(tf.sqrt(tf.size(visible) / windows.MEASURED_PIXELS), tf.int32) + 1
    bands, visible = bands[::step, ::step], tf.ensure_shape(visible[::step, ::step], [None, None])
    bands = tf.ensure_shape(bands, [None, None, None])
    values = tf.boolean_mask(bands, visible | ~tf.reduce_any(visible))
    values, count = tf.sort(tf.reshape(values, [-1])), tf.size(values)
    by_share = tf.cast(tf.cast(count, tf.float64) * windows.STRAY_SHARE, tf.int32)
    strays = tf.minimum(2 * tf.shape(bands)[2] + by_share, count // 100)
    low, high = values[strays], values[-1 - strays]
    reach = tf.where(low < high, (high - low) / 4, float("inf"))
    low = tf.where(low - values[0] <= reach, values[0], low)
    high = tf.where(values[-1] - high <= reach, values[-1], high)

    own = tf.where(low < high, tf.stack([low, high]), tf.cast(declared_range(_DEEP), tf.float32))
    if reading.window != "image":
        usual = tf.constant(windows.usual_ranges(_DEEP, is_whole=True), tf.float32)
        starts, ends = usual[:, 0], usual[:, 1]
        fills = (
            (starts <= low) & (high <= ends) & (high - low > windows.LEAST_FILL * (ends - starts))
        )
        own = tf.concat([tf.boolean_mask(usual, fills), [own]], 0)[0]
    return own[0], own[1]
