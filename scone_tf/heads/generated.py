"""CNAPs' classifier (Requeima et al., 2019): a linear layer that is generated from class means."""

import numpy as np
from keras import ops

from scone_tf.core.episode import Tensor
from scone_tf.heads.base import Head
from scone_tf.heads.centroid import EuclideanHead, class_means
from scone_tf.layers.dense import Dense
from scone_tf.layers.module import register


def _apply(layers: list[Dense], x: Tensor) -> Tensor:
    for layer in layers[:-1]:
        x = ops.elu(layer(x))
    return layers[-1](x)


@register
class GeneratedHead(Head):
    """Three dense layers make a class's weights, beside a shortcut; three more make its bias.

        learner = Cnaps(head=GeneratedHead())

    It is the default head of `Cnaps`, and needs training.
    """

    title = "Generated linear"

    def create_weights(self, feature_size: int, rng: np.random.Generator) -> None:
        size = feature_size
        self.of_weights = [Dense(f"head.weights{i}", size, size, rng) for i in range(3)]
        self.of_bias = [Dense(f"head.bias{i}", 1 if i else size, 1, rng) for i in range(3)]

    def adapt(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The weights [way, size] and the biases [way]."""
        means = class_means(features, labels)
        return means + _apply(self.of_weights, means), _apply(self.of_bias, means)[:, 0]

    def classify(self, state: tuple[Tensor, Tensor], features: Tensor) -> Tensor:
        return ops.matmul(features, ops.transpose(state[0])) + state[1]

    def untrained(self) -> Head:
        return EuclideanHead()
