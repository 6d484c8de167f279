"""Converts a picture from its ICC profile to sRGB, inside a graph.

It knows the profiles of curves and a matrix, which cameras, phones and editors embed: Display P3,
Adobe RGB, ProPhoto and grey. A profile of look-up tables is refused.
"""

import numpy as np
import tensorflow as tf
from PIL import ImageCms

from scone_tf.core.episode import Tensor
from scone_tf.images import profiles
from scone_tf.labelling.serving.metadata import has, numbers, part, require

_REMEDY = "Convert it to sRGB, or export with --noprofiles"
_MOST_TAGS, _MOST_POINTS = 100, 1 << 16  # The first is Little CMS's limit too.
_LUMA = (0.299, 0.587, 0.114)  # Pillow's, for a colour picture under a grey profile.


def space(profile: Tensor) -> Tensor:
    """b'RGB ', b'GRAY', b'CMYK', or something else for a missing or broken profile."""
    return part(profile, 16, 4)


def to_srgb(image: Tensor, profile: Tensor) -> Tensor:
    """Maps whole levels, float32 [height, width, 3], to the same."""
    is_grey = space(profile) == b"GRAY"
    return tf.cond(
        is_grey | (space(profile) == b"RGB "),
        lambda: _converted(image, profile, is_grey),
        lambda: image,
    )


def _converted(image: Tensor, profile: Tensor, is_grey: Tensor) -> Tensor:
    count = tf.minimum(numbers(profile, 128, 4)[0], _MOST_TAGS)
    table = tf.reshape(numbers(profile, 132, 4, 3 * count), [-1, 3])  # Name, start and length.

    def tag(name: bytes) -> Tensor:
        rows = tf.boolean_mask(table, table[:, 0] == int.from_bytes(name))
        row = tf.concat([rows, [[0, 0, 0]]], 0)[0]
        return part(profile, row[1], row[2])

    def has_any(*names: bytes) -> Tensor:
        return tf.reduce_any(table[:, :1] == [int.from_bytes(name) for name in names])

    primaries = tf.stack([tag(colour + b"XYZ") for colour in (b"r", b"g", b"b")])
    require(
        (part(profile, 20, 4) == b"XYZ ")
        & ~has_any(b"A2B0", b"D2B0")
        & (is_grey | tf.reduce_all(has(primaries, b"XYZ "))),
        f"its colour profile is not one of curves and a matrix. {_REMEDY}",
    )
    stored = tf.stack([tag(colour + b"TRC") for colour in (b"r", b"g", b"b")])
    stored = tf.where(is_grey, tag(b"kTRC"), stored)
    curves = tf.map_fn(_curve, stored, fn_output_signature=tf.float32)  # [3, 256]
    to_xyz = tf.stack([_fixed_point(primary, 8, 3) for primary in tf.unstack(primaries)])
    matrix = tf.where(is_grey, tf.eye(3), tf.matmul(to_xyz, _xyz_to_linear_srgb()))
    # The profile's black becomes sRGB's, as under Little CMS's perceptual intent.
    black = tf.where(is_grey, curves[0, 0], tf.reduce_sum(curves[:, 0] * to_xyz[:, 1]))

    def as_stored(colours: Tensor) -> Tensor:
        return tf.where(is_grey, tf.round(tf.reduce_sum(colours * _LUMA, 1, True)), colours)

    def convert(colours: Tensor) -> Tensor:
        """Maps [count, 3] to the same."""
        levels = tf.cast(tf.transpose(as_stored(colours)), tf.int32)
        linear = tf.matmul(tf.gather(curves, levels, batch_dims=1), matrix, transpose_a=True)
        linear = tf.clip_by_value((linear - black) / (1 - black), 0, 1)
        shown = tf.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
        return tf.round(255 * shown)

    probe = tf.constant(profiles.PROBE[0], tf.float32)
    moved = tf.abs(convert(probe) - as_stored(probe)) > profiles.ROUNDING
    return tf.cond(
        tf.reduce_mean(tf.cast(moved, tf.float32)) > profiles.MOVED_SHARE,
        lambda: tf.reshape(convert(tf.reshape(image, [-1, 3])), tf.shape(image)),
        lambda: image,
    )


def _xyz_to_linear_srgb() -> np.ndarray:
    """float32 [3, 3], for rows of XYZ under D50, which is the white of every profile."""
    srgb = ImageCms.createProfile("sRGB")
    colorants = (srgb.red_colorant, srgb.green_colorant, srgb.blue_colorant)
    return np.linalg.inv([each[0] for each in colorants if each]).astype(np.float32)


def _fixed_point(text: Tensor, start: int, count: int) -> Tensor:
    """float32 [count], from signed numbers with 16 bits after the point."""
    unsigned = numbers(text, start, 4, count)
    return tf.cast(tf.where(unsigned < 2**31, unsigned, unsigned - 2**32), tf.float32) / 2**16


def _curve(tag: Tensor) -> Tensor:
    """float32 [256]: the light of each level, from 0 to 1."""
    is_table, kind = has(tag, b"curv"), numbers(tag, 8, 2)[0]
    require(
        is_table | (has(tag, b"para") & (kind <= 4)), f"its colour profile is damaged. {_REMEDY}"
    )
    x = tf.linspace(0.0, 1.0, 256)
    return tf.cond(is_table, lambda: _table(tag, x), lambda: _formula(tag, kind, x))


def _table(tag: Tensor, x: Tensor) -> Tensor:
    """No point means a straight line, and one point is an exponent."""
    count = tf.minimum(numbers(tag, 8, 4)[0], _MOST_POINTS)
    points = tf.cast(numbers(tag, 12, 2, count + 2), tf.float32)
    place = x * tf.cast(tf.maximum(count - 1, 0), tf.float32)
    below, share = tf.cast(place, tf.int32), place % 1
    between = (1 - share) * tf.gather(points, below) + share * tf.gather(points, below + 1)
    return tf.where(count > 1, between / 65535, x ** tf.where(count == 1, points[0] / 256, 1))


def _formula(tag: Tensor, kind: Tensor, x: Tensor) -> Tensor:
    """The five parametric curves of ICC.1, with its letters."""
    g, a, b, c, d, e, f = tf.unstack(_fixed_point(tag, 12, 7), 7)
    power = tf.nn.relu(a * x + b) ** g
    with_toe = [tf.where(x >= d, power, c * x), tf.where(x >= d, power + e, c * x + f)]
    return tf.gather([x**g, power, power + c, *with_toe], kind)
