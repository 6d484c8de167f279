"""Heads that compare a query with each class's mean."""

from collections.abc import Iterable

import numpy as np
from keras import ops

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import check_choice, check_number
from scone_tf.heads.base import Head, is_padded, shots_of, summed, unit_length
from scone_tf.layers.module import register

_CALIBRATED_LOGIT = 10.0
_COSINE_SCALE = 10.0


def class_means(features: Tensor, labels: Tensor) -> Tensor:
    """[way, size], for features [count, size] and labels [count], which may be padded."""
    if is_padded(labels):
        # A class that is only padding gets the mean of all, which keeps its logits of usual size.
        members = ops.where(shots_of(labels) > 0, labels, ops.sum(labels, 1, keepdims=True))
        return ops.matmul(ops.transpose(members / ops.sum(members, 0)), features)
    shots = ops.cast(shots_of(labels), "float32")
    return ops.segment_sum(features, labels, ops.max(labels) + 1) / shots[:, None]


def squared_distances(features: Tensor, means: Tensor) -> Tensor:
    """[count, way], for features [count, size] and means [way, size]."""
    # Centring first keeps the expansion from cancelling large, nearly equal terms.
    centre = ops.stop_gradient(ops.mean(means, axis=0))
    features, means = features - centre, means - centre
    lengths = summed(ops.square(features), 1)[:, None] + summed(ops.square(means), 1)
    return lengths - 2 * ops.matmul(features, ops.transpose(means))


def cosine_logits(support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
    """[query, way]. A backbone trains on these under a head that is meant for testing alone."""
    means = unit_length(class_means(unit_length(support), labels))
    return _COSINE_SCALE * ops.matmul(unit_length(query), ops.transpose(means))


@register
class EuclideanHead(Head):
    """Prototypical Networks: minus the squared distance to each class's mean, times a scale.

        learner = MetricLearner(head=EuclideanHead(scale="auto"))

    Args:
        scale: 1 in the paper. 'auto' makes the mean logit -10 when fine-tuning starts; pre-trained
            features lie so far apart that unscaled logits can undo what pre-training learned.
    """

    title = "ProtoNet"
    takes_fixed_shapes = True

    def __init__(self, scale: float | str = 1.0) -> None:
        super().__init__()
        if scale != "auto":
            check_number("scale", scale, 1e-12)
        self.scale = scale

    def create_weights(self, feature_size: int, rng: np.random.Generator) -> None:
        start = 1.0 if self.scale == "auto" else self.scale
        self.factor = self.new_weight("scale", start, trainable=False)

    def calibrate(self, episodes: Iterable[tuple[Tensor, Tensor, Tensor]]) -> None:
        if self.scale == "auto" and self.factor.numpy() == 1:  # A fine-tuned model keeps its own.
            distances = [
                float(ops.mean(squared_distances(query, class_means(support, labels))))
                for support, labels, query in episodes
            ]
            self.factor.assign(_CALIBRATED_LOGIT / max(float(np.mean(distances)), 1e-6))

    def adapt(self, features: Tensor, labels: Tensor) -> Tensor:
        return class_means(features, labels)

    def classify(self, state: Tensor, features: Tensor) -> Tensor:
        return -self.factor.value * squared_distances(features, state)


@register
class CosineHead(Head):
    """Meta-Baseline: the cosine to each class's mean of raw features, times a scale.

        learner = MetricLearner(head=CosineHead(scale=10.0))

    Args:
        scale: What the cosines are multiplied by at the start.
        learn_scale: Whether training changes the scale.
    """

    title = "Meta-Baseline"
    takes_fixed_shapes = True

    def __init__(self, scale: float = 10.0, learn_scale: bool = True) -> None:
        super().__init__()
        check_number("scale", scale, 1e-12)
        check_choice("learn_scale", learn_scale, (True, False))
        self.scale, self.learn_scale = scale, learn_scale

    def create_weights(self, feature_size: int, rng: np.random.Generator) -> None:
        self.factor = self.new_weight("scale", self.scale, trainable=self.learn_scale)

    def adapt(self, features: Tensor, labels: Tensor) -> Tensor:
        return unit_length(class_means(features, labels))

    def classify(self, state: Tensor, features: Tensor) -> Tensor:
        return self.factor.value * ops.matmul(unit_length(features), ops.transpose(state))
