"""Our extension: a head on cheap features, and one on all of them for where that is unsure."""

from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting, check_integer, check_number
from scone_tf.heads.base import Head
from scone_tf.layers.module import register


@register
class CascadeHead(Head):
    """Each image gets the logits of one of two heads, whatever the other images are.

        head = CascadeHead(WhitenedHead(), LogisticHead(), first_size=384)

    Args:
        first: Sees the first `first_size` features, which the first of `Joined` backbones gives.
        second: Sees all features, and the names. It alone decides while a class has no example.
        first_size: How many features that are.
        sure: The first head's answer stands from this probability on. Above 1 it never does.
    """

    def __init__(
        self,
        first: Head | None = None,
        second: Head | None = None,
        first_size: int = 1,
        sure: float = 0.9,
    ) -> None:
        super().__init__()
        are_heads = isinstance(first, Head) and isinstance(second, Head)
        if not (first and second and are_heads) or first.transductive or second.transductive:
            raise BadSetting("`CascadeHead` takes two heads that treat each image alone.")
        check_integer("first_size", first_size)
        check_number("sure", sure)
        first.name = "first_head"  # So that its weights have other paths than the second's.
        self.first, self.second, self.first_size, self.sure = first, second, first_size, sure
        self.reads_names = second.reads_names

    @property
    def title(self) -> str:
        return self.second.title

    def create_weights(self, feature_size: int, rng: np.random.Generator) -> None:
        self.first.create_weights(self.first_size, rng)
        self.second.create_weights(feature_size, rng)

    def adapt(self, features: Tensor, labels: Tensor) -> tuple[Any, Any, Tensor]:
        first = self.first.adapt(features[:, : self.first_size], labels)
        return first, self.second.adapt(features, labels), tf.constant(self.sure, tf.float32)

    def adapt_to_names(self, features: Tensor, labels: Tensor, names: Tensor) -> tuple[Any, ...]:
        way, cheap = tf.shape(names)[0], features[:, : self.first_size]
        is_whole = tf.reduce_all(tf.math.bincount(labels, minlength=way) > 0)
        # Where the first head is never asked, its state needs only the right shape.
        cheap, taught, sure = tf.cond(
            is_whole,
            lambda: (cheap, labels, self.sure * 1.0),
            lambda: (tf.eye(way, self.first_size), tf.range(way), 2.0),
        )
        second = self.second.adapt_to_names(features, labels, names)
        return self.first.adapt(cheap, taught), second, tf.cast(sure, tf.float32)

    def needs_rest(self, state: tuple[Any, ...], features: Tensor) -> Tensor:
        return self._first_logits(state, features)[1]

    def classify(self, state: tuple[Any, ...], features: Tensor) -> Tensor:
        logits, is_unsure = self._first_logits(state, features)
        # Rounding may put an image on the other side of the limit than when it was embedded.
        has_rest = tf.reduce_max(tf.abs(features[:, self.first_size :]), 1) > 0
        second = self.second.classify(state[1], features)
        return tf.where((is_unsure & has_rest)[:, None], second, logits)

    def comparable(self, features: Tensor) -> Tensor:
        return self.first.comparable(features[:, : self.first_size])

    def _first_logits(self, state: tuple[Any, ...], features: Tensor) -> tuple[Tensor, Tensor]:
        """The first head's logits [count, way], and whether they are unsure, bool [count]."""
        logits = self.first.classify(state[0], features[:, : self.first_size])
        return logits, tf.reduce_max(tf.nn.softmax(logits), 1) < state[2]
