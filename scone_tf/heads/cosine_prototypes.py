"""Prototypical Networks on the unit sphere, as Arnold et al. (2021) run them."""

import numpy as np
from keras import ops

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import check_number
from scone_tf.heads.base import Head, unit_length
from scone_tf.heads.centroid import class_means
from scone_tf.layers.module import register


@register
class CosinePrototypeHead(Head):
    """The cosine to each class's mean of unit features, times the square of a learned `scale`.

    `CosineHead` differs in averaging the raw features, and in not squaring its scale.

        learner = MetricLearner(head=CosinePrototypeHead())

    Args:
        scale: Its value at the start.
    """

    title = "Cosine ProtoNet"

    def __init__(self, scale: float = 1.0) -> None:
        super().__init__()
        check_number("scale", scale, 1e-12)
        self.scale = scale

    def create_weights(self, feature_size: int, rng: np.random.Generator) -> None:
        self.factor = self.new_weight("scale", self.scale)

    def adapt(self, features: Tensor, labels: Tensor) -> Tensor:
        return unit_length(class_means(unit_length(features), labels))

    def classify(self, state: Tensor, features: Tensor) -> Tensor:
        cosines = ops.matmul(unit_length(features), ops.transpose(state))
        return ops.square(self.factor.value) * cosines
