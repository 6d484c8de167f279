"""Ways to pool a vision transformer's tokens into one vector."""

import math
import re
from collections.abc import Sequence

import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting
from scone_tf.core.patches import FOCUS, LEAST_SPREAD, centre_weights

KINDS = ("class", "centre", "mean", "spread")


def _centre_mean(patches: Tensor, focus: float) -> Tensor:
    return tf.reduce_sum(patches * centre_weights(math.isqrt(patches.shape[1]), focus)[:, None], 1)


def pool(class_token: Tensor, patches: Tensor, weight: float, focus: float = FOCUS) -> Tensor:
    """Adds to the class token [count, width] the mean of its central patches [count, side², width].

    Args:
        weight: The length of that mean, over the class token's.
        focus: How strongly the middle counts. With 0, all patches weigh the same.
    """
    length = tf.sqrt(tf.reduce_sum(tf.square(class_token), 1, keepdims=True))
    return class_token + weight * length * tf.math.l2_normalize(_centre_mean(patches, focus), 1)


def parse(views: Sequence[str], depth: int) -> list[tuple[str, int]]:
    """Maps names such as 'mean:6' to a kind and a block, counted from 1."""
    pattern = rf"({'|'.join(KINDS)}):(\d{{1,3}})"
    names = views if isinstance(views, list | tuple) else [None]
    found = [re.fullmatch(pattern, str(name)) for name in names]
    if len(found) > 64 or not all(match and 1 <= int(match[2]) <= depth for match in found):
        raise BadSetting(
            f"`views` is {views!r}. Give a list of up to 64 names such as 'mean:{depth}': one of "
            f"{', '.join(KINDS)}, and a block from 1 to {depth}."
        )
    return [(match[1], int(match[2])) for match in found if match]


def view(kind: str, class_token: Tensor, patches: Tensor) -> Tensor:
    """A unit vector [count, width], from normalised tokens shaped as for `pool`.

    'spread' is the logarithm of each channel's deviation over the patches, which tells textures.
    """
    if kind == "class":
        pooled = class_token
    elif kind == "centre":
        pooled = _centre_mean(patches, FOCUS)
    elif kind == "mean":
        pooled = tf.reduce_mean(patches, 1)
    else:
        deviations = patches - tf.reduce_mean(patches, 1, keepdims=True)
        variance = tf.reduce_mean(tf.square(deviations), 1)
        pooled = tf.math.log(tf.sqrt(variance + 1e-12) + LEAST_SPREAD)
    return tf.math.l2_normalize(pooled, 1)
