"""From features to probabilities and distances."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import InputError
from scone_tf.heads.base import Head
from scone_tf.heads.centroid import class_means, unit_length

_CHECKED_EXAMPLES = 8


@dataclasses.dataclass(frozen=True)
class Decision:
    """A head and its `state`, the classes' unit `means` [way, size], and a factor on the logits."""

    head: Head
    state: Any
    means: Tensor
    factor: float = 1.0

    @classmethod
    def fit(cls, head: Head, features: Tensor, labels: Tensor, state: Any = None) -> "Decision":
        """Adapts the head, unless tuning has given its `state` already."""
        means = unit_length(class_means(head.comparable(features), labels))
        return cls(head, head.adapt(features, labels) if state is None else state, means)

    def distances(self, features: Tensor) -> Tensor:
        """The cosine distances to the means, [count, way]."""
        return tf.maximum(
            1 - tf.matmul(self.head.comparable(features), self.means, transpose_b=True), 0
        )

    def logits_and_distances(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Both [count, way]."""
        features = tf.convert_to_tensor(features)
        return self.head.classify(self.state, features), self.distances(features)

    def __call__(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The probabilities [count, way], and the distance to the nearest mean [count]."""
        logits, distances = self.logits_and_distances(features)
        return tf.nn.softmax(self.factor * logits), tf.reduce_min(distances, 1)

    def check_transductive(self, features: np.ndarray) -> None:
        """Refuses a head that claims to treat each query alone, but does not."""
        if self.head.transductive:
            return
        some = tf.constant(features[:: max(len(features) // _CHECKED_EXAMPLES, 1)])
        together = np.asarray(self.head.classify(self.state, some))
        alone = np.concatenate([self.head.classify(self.state, x) for x in (some[:1], some[-1:])])
        tolerance = 1e-3 * np.abs(together[np.isfinite(together)]).max(initial=1e-3)
        if not np.allclose(alone, together[[0, -1]], 0, tolerance):
            raise InputError(
                f"{self.head.title} scores an image differently alone and among others. If that "
                "is meant, set `transductive = True` on its class."
            )
