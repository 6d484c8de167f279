"""From features to probabilities and distances, and how to judge that on the examples alone."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.heads.base import Head
from scone_tf.heads.centroid import class_means, unit_length
from scone_tf.heads.logistic import LogisticHead
from scone_tf.system import console

# Up to this many examples, each is left out alone. Beyond, the total work stays about the same.
_ONE_AT_A_TIME = 500
_ONE_AT_A_TIME_LOGISTIC = 50
_LEAST_ROUNDS = 10


@dataclasses.dataclass(frozen=True)
class Decision:
    """A head and its `state`, the classes' unit `means` [way, size], and a factor on the logits."""

    head: Head
    state: Any
    means: Tensor
    factor: float = 1.0

    @classmethod
    def fit(cls, head: Head, features: Tensor, labels: Tensor) -> "Decision":
        means = unit_length(class_means(unit_length(features), labels))
        return cls(head, head.adapt(features, labels), means)

    def logits_and_distances(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Both [count, way]. The distances are cosine distances to the means."""
        cosines = tf.matmul(unit_length(features), self.means, transpose_b=True)
        return self.head.classify(self.state, features), tf.maximum(1 - cosines, 0)

    def __call__(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The probabilities [count, way], and the distance to the nearest mean [count]."""
        logits, distances = self.logits_and_distances(features)
        return tf.nn.softmax(self.factor * logits), tf.reduce_min(distances, 1)


@dataclasses.dataclass(frozen=True)
class HeldOut:
    """How examples fare with a head that was fitted without them.

    Attributes:
        labels: int32 [count]. A class's only example cannot be left out, and is not here.
        logits: float32 [count, way].
        distances: float32 [count], to the nearest mean.
        rounds: The number of fits.
    """

    labels: np.ndarray
    logits: np.ndarray
    distances: np.ndarray
    rounds: int


class CrossValidator:
    """Leaves examples out. It traces the head once, for supports of any size."""

    def __init__(self, head: Head, feature_size: int) -> None:
        def judge(features: Tensor, labels: Tensor, left_out: Tensor) -> tuple[Tensor, Tensor]:
            return Decision.fit(head, features, labels).logits_and_distances(left_out)

        vectors = tf.TensorSpec([None, feature_size])
        signature = [vectors, tf.TensorSpec([None], tf.int32), vectors]
        self.judge = tf.function(judge, signature, autograph=False)
        self._most = _ONE_AT_A_TIME_LOGISTIC if isinstance(head, LogisticHead) else _ONE_AT_A_TIME

    def __call__(self, features: np.ndarray, labels: np.ndarray) -> HeldOut:
        shots = np.bincount(labels)
        order = np.argsort(labels, kind="stable")
        order = order[shots[labels[order]] > 1]
        rounds = min(len(order), max(self._most**2 // max(len(order), 1), _LEAST_ROUNDS))
        logits, distances = np.zeros((2, len(labels), len(shots)), np.float32)
        with console.progress("Leaving examples out", rounds, "fit", leave=False) as bar:
            for start in range(rounds):
                out = order[start::rounds]  # Dealt in turn, so every class keeps an example.
                rest = (np.delete(array, out, 0) for array in (features, labels))
                logits[out], distances[out] = self.judge(*rest, features[out])
                bar.update()
        return HeldOut(labels[order], logits[order], distances[order].min(1), rounds)
