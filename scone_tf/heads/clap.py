"""CLAP (Silva-Rodríguez et al., 2024): a linear probe that is held near the classes' names."""

import math

import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import check_integer, check_number
from scone_tf.heads.base import cross_entropy
from scone_tf.heads.zero_shot import ZeroShotHead
from scone_tf.layers import descent
from scone_tf.layers.module import register


@register
class ClapHead(ZeroShotHead):
    """Holds each class as firmly as its name explains its examples. They are not augmented.

        model = "hf://google/siglip2-base-patch16-224"
        results = evaluate_model(model, "RECORDS", head=ClapHead())

    Args:
        steps: Of gradient descent with momentum, each on the whole support.
        rate: It falls to zero along a cosine.
        length: Of the names' vectors at the start. The paper's rate is for CLIP's, which are not
            normalised, and about so long.
        settings: Those of `ZeroShotHead`.
    """

    title = "CLAP"

    def __init__(
        self, steps: int = 300, rate: float = 0.1, length: float = 10.0, **settings: float
    ) -> None:
        super().__init__(**settings)
        check_integer("steps", steps, 0, 100_000)
        check_number("rate", rate)
        check_number("length", length, 1e-6)
        self.steps, self.rate, self.length = steps, rate, length
        self._traced = tf.function(self._trained, autograph=False, reduce_retracing=True)

    def adapt_to_names(self, features: Tensor, labels: Tensor, names: Tensor) -> Tensor:
        return self._traced(features, labels, self.length * names)

    def _trained(self, features: Tensor, labels: Tensor, start: Tensor) -> Tensor:
        chances = tf.gather(tf.nn.softmax(self.classify(start, features)), labels, batch_dims=1)
        firmness = tf.math.unsorted_segment_mean(chances, labels, tf.shape(start)[0])

        def loss(values: descent.Values) -> Tensor:
            moved = tf.reduce_sum(tf.square(values["vectors"] - start), 1)
            logits = self.classify(values["vectors"], features)
            return cross_entropy(logits, labels) + tf.reduce_mean(firmness * moved)

        def step(progress: descent.Progress) -> descent.Progress:
            done = tf.cast(progress.taken, tf.float32) / max(self.steps, 1)
            rate = self.rate * (1 + tf.cos(math.pi * done)) / 2
            return descent.step(progress, loss, descent.momentum, {"vectors": rate})

        return descent.repeat(step, {"vectors": start}, self.steps)["vectors"]
