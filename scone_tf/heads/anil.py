"""ANIL (Raghu et al., 2020): MAML in which only the linear head adapts."""

import numpy as np
from keras import ops

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import check_integer, check_number
from scone_tf.heads.base import Head, summed
from scone_tf.heads.centroid import EuclideanHead
from scone_tf.layers.dense import Dense
from scone_tf.layers.module import register


@register
class AnilHead(Head):
    """A learned linear classifier with `way` outputs, and gradient steps on the support set.

    The steps are written out, so training differentiates through them: it is second order.

        learner = MetricLearner(head=AnilHead(way=5, inner_steps=5))

    Args:
        way: The number of classes, which every episode must have.
        inner_steps: How many gradient steps adapt the classifier to a support set.
        inner_rate: The learning rate of those steps.
    """

    title = "ANIL"

    def __init__(self, way: int = 5, inner_steps: int = 5, inner_rate: float = 0.1) -> None:
        super().__init__()
        check_integer("way", way, 2, 10_000)
        check_integer("inner_steps", inner_steps, 1, 200)
        check_number("inner_rate", inner_rate)
        self.way, self.inner_steps, self.inner_rate = way, inner_steps, inner_rate
        self.fixed_way = way

    def create_weights(self, feature_size: int, rng: np.random.Generator) -> None:
        self.start = Dense("head.start", feature_size, self.way, rng)

    def adapt(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The kernel [size, way] and the bias [way]."""
        targets = ops.one_hot(labels, self.way, dtype="float32")
        rate = self.inner_rate / ops.sum(targets)
        kernel, bias = self.start.kernel.value, self.start.bias.value
        for _ in range(self.inner_steps):
            errors = ops.softmax(self.classify((kernel, bias), features)) - targets
            kernel = kernel - rate * ops.matmul(ops.transpose(features), errors)
            bias = bias - rate * summed(errors, 0)
        return kernel, bias

    def classify(self, state: tuple[Tensor, Tensor], features: Tensor) -> Tensor:
        return ops.matmul(features, state[0]) + state[1]

    def untrained(self) -> Head:
        return EuclideanHead()
