"""Ways to pool a vision transformer's tokens into one vector."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting
from scone_tf.layers.context import Modulation

KINDS = ("class", "centre", "mean", "spread", "blend")
_NAME = re.compile(rf"({'|'.join(KINDS)}):(\d{{1,3}})(?::(\d+(?:\.\d+)?(?:e[+-]?\d{{1,2}})?))?")
_MOST_VIEWS = 64
_FOCUS = 4.0
_LEAST_SPREAD = 1e-3


class View(NamedTuple):
    """One pooling of one block's tokens.

    Attributes:
        kind: One of `KINDS`, which `ViT` describes.
        block: Counted from 1.
        weight: In a blend, the length of the central patches' mean over the class token's.
    """

    kind: str
    block: int
    weight: float = 1.0

    @property
    def reads_patches(self) -> bool:
        return self.kind != "class" and self.weight > 0

    @property
    def reads_class(self) -> bool:
        return self.kind in ("class", "blend")


def parse(names: Sequence[str], depth: int) -> list[View]:
    """Reads names such as 'mean:6'. No names mean the last class token, at its own length."""
    refusal = BadSetting(
        f"`views` is {names!r}. Give a list of up to {_MOST_VIEWS} names such as 'mean:{depth}': "
        f"one of {', '.join(KINDS)}, and a block from 1 to {depth}."
    )
    if not isinstance(names, list | tuple) or len(names) > _MOST_VIEWS:
        raise refusal
    views = []
    for name in names:
        match = _NAME.fullmatch(str(name))
        if not match or not 1 <= int(match[2]) <= depth or (match[3] and match[1] != "blend"):
            raise refusal
        views.append(View(match[1], int(match[2]), float(match[3] or 1)))
    return views or [View("blend", depth, 0.0)]


def pool(
    view: View, class_token: Tensor, patches: Tensor, final: Modulation, is_last: bool
) -> Tensor:
    """float32 [count, width], of length 1 unless it is a blend.

    Args:
        class_token: After the final norm, [count, width].
        patches: Standardised, [count, side², width].
        final: The scale and offset of the network's final norm.
        is_last: Whether these tokens are the last block's.
    """

    def scaled(x: Tensor) -> Tensor:
        return x * final.gamma + final.beta

    if view.kind == "blend":
        if not view.reads_patches:
            return class_token
        length = tf.sqrt(tf.reduce_sum(tf.square(class_token), 1, keepdims=True))
        centre = tf.math.l2_normalize(scaled(_centre(patches)), 1)
        return class_token + view.weight * length * centre
    if view.kind == "class":
        pooled = class_token
    elif view.kind == "spread":
        deviations = patches - tf.reduce_mean(patches, 1, keepdims=True)
        variance = tf.reduce_mean(tf.square(deviations), 1)
        pooled = tf.math.log(tf.sqrt(variance + 1e-12) + _LEAST_SPREAD)
    else:
        pooled = _centre(patches) if view.kind == "centre" else tf.reduce_mean(patches, 1)
        if is_last:  # The final norm does not suit the patches of earlier blocks.
            pooled = scaled(pooled)
    return tf.math.l2_normalize(pooled, 1)


def _centre(patches: Tensor) -> Tensor:
    """The mean under weights exp(-focus r²), where r is 0 in the middle and 1 at an edge."""
    axis = np.exp(-_FOCUS * np.linspace(-1, 1, math.isqrt(patches.shape[1])) ** 2)
    weights = np.outer(axis, axis).reshape(-1, 1)
    return tf.reduce_sum(patches * (weights / weights.sum()).astype(np.float32), 1)
