"""SimpleShot (Wang et al., 2019): the nearest class mean, after centring and normalising."""

import numpy as np
from keras import ops

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import check_choice, check_integer, check_number
from scone_tf.heads.base import Head, unit_length
from scone_tf.heads.centroid import class_means, squared_distances
from scone_tf.layers.module import register


@register
class SimpleShotHead(Head):
    """Compares unit features with each class's mean of those.

        learner = MetricLearner(head=SimpleShotHead(fitting_episodes=1000))

    Args:
        fitting_episodes: Training episodes whose mean feature is subtracted first: the paper's
            CL2N. With 0 it is L2N, which needs no training classes.
        distance: 'euclidean', as in the paper; or 'cosine', as in easyfsl.
        scale: Times the cosines, or times minus half the squared distances.
    """

    def __init__(
        self, fitting_episodes: int = 0, distance: str = "euclidean", scale: float = 10.0
    ) -> None:
        super().__init__()
        check_integer("fitting_episodes", fitting_episodes, 0)
        check_choice("distance", distance, ("euclidean", "cosine"))
        check_number("scale", scale, 1e-12)
        self.fitting_episodes, self.distance, self.scale = fitting_episodes, distance, scale

    @property
    def title(self) -> str:
        return "SimpleShot" if self.fitting_episodes else "SimpleShot (L2N)"

    def create_weights(self, feature_size: int, rng: np.random.Generator) -> None:
        if self.fitting_episodes:
            self.centre = self.new_weight("centre", np.zeros(feature_size), trainable=False)

    def fit_classes(self, classes: list[np.ndarray]) -> None:
        total = sum(features.sum(0, np.float64) for features in classes)
        self.centre.assign(np.float32(total / sum(map(len, classes))))

    def comparable(self, features: Tensor) -> Tensor:
        return unit_length(features - self.centre.value if self.fitting_episodes else features)

    def adapt(self, features: Tensor, labels: Tensor) -> Tensor:
        means = class_means(self.comparable(features), labels)
        return unit_length(means) if self.distance == "cosine" else means

    def classify(self, state: Tensor, features: Tensor) -> Tensor:
        units = self.comparable(features)
        if self.distance == "cosine":
            return self.scale * ops.matmul(units, ops.transpose(state))
        return -self.scale / 2 * squared_distances(units, state)

    def untrained(self) -> Head:
        return SimpleShotHead(0, self.distance, self.scale)
