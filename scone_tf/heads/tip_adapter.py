"""Tip-Adapter (Zhang et al., 2022): the zero-shot logits, plus a vote of the support's images."""

import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import check_number
from scone_tf.heads.base import unit_length
from scone_tf.heads.zero_shot import ZeroShotHead
from scone_tf.layers.module import register


@register
class TipAdapterHead(ZeroShotHead):
    """The form without training. The paper tunes `alpha` and `beta` on each dataset's validation.

        model = "hf://google/siglip2-base-patch16-224"
        results = evaluate_model(model, "RECORDS", head=TipAdapterHead(alpha=2))

    Args:
        alpha: The weight of the votes.
        beta: How fast a vote falls with the cosine distance.
        settings: Those of `ZeroShotHead`.
    """

    title = "Tip-Adapter"

    def __init__(self, alpha: float = 1.0, beta: float = 5.5, **settings: float) -> None:
        super().__init__(**settings)
        check_number("alpha", alpha)
        check_number("beta", beta)
        self.alpha, self.beta = alpha, beta

    def adapt_to_names(self, features: Tensor, labels: Tensor, names: Tensor) -> tuple[Tensor, ...]:
        return names, unit_length(features), tf.one_hot(labels, tf.shape(names)[0])

    def classify(self, state: tuple[Tensor, ...], features: Tensor) -> Tensor:
        names, keys, values = state
        distances = 1 - tf.matmul(unit_length(features), keys, transpose_b=True)
        votes = tf.matmul(tf.exp(-self.beta * distances), values)
        return super().classify(names, features) + self.alpha * votes
