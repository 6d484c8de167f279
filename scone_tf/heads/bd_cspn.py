"""BD-CSPN (Liu, Song and Qin, 2020): class means that the queries have corrected."""

import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import check_choice, check_number
from scone_tf.heads.base import unit_length
from scone_tf.heads.centroid import squared_distances
from scone_tf.heads.transductive import Examples, TransductiveHead, centred
from scone_tf.layers.module import register


@register
class BdCspnHead(TransductiveHead):
    """Shifts the queries onto the examples' mean, and adds each to its nearest class's mean.

        classifier = FewShotClassifier(head=BdCspnHead(weighting="within_class"))

    Args:
        scale: Times the cosines that weigh a class's members, and times the logits.
        weighting: With 'across_classes', as in Veilleux et al. (2021), a member weighs its
            softmax over the classes, examples too join their nearest class, and distances are
            Euclidean. With 'within_class', as in easyfsl, the softmax is over the class's members,
            examples keep their labels, and the logits are cosines.
        centre: Whether to measure all features from the mean of the class means.
    """

    title = "BD-CSPN"

    def __init__(
        self, scale: float = 10.0, weighting: str = "across_classes", centre: bool = True
    ) -> None:
        super().__init__()
        check_number("scale", scale, 1e-12, 40)  # Beyond, exp(-2 scale) is 0 in float32.
        check_choice("weighting", weighting, ("across_classes", "within_class"))
        check_choice("centre", centre, (True, False))
        self.scale, self.weighting, self.centre = scale, weighting, centre

    def infer(self, examples: Examples, queries: Tensor) -> Tensor:
        if self.centre:
            examples, queries = centred(examples, queries)
        shift = tf.reduce_mean(examples.features, 0) - tf.reduce_mean(queries, 0)
        members = tf.concat([examples.features, queries + shift], 0)
        cosines = tf.matmul(unit_length(members), unit_length(examples.means), transpose_b=True)
        nearest, way = tf.argmax(cosines, 1, tf.int32), tf.shape(examples.means)[0]

        if self.weighting == "within_class":
            labels = tf.cast(examples.labels, tf.int32)
            joined = tf.one_hot(tf.concat([labels, nearest[tf.size(labels) :]], 0), way)
            weights = joined * tf.exp(self.scale * (cosines - 1))
            means = tf.matmul(weights / tf.reduce_sum(weights, 0), members, transpose_a=True)
            return self.scale * tf.matmul(queries, unit_length(means), transpose_b=True)

        joined = tf.one_hot(nearest, way)
        weights = joined * tf.nn.softmax(self.scale * cosines)
        counts = tf.reduce_sum(joined, 0)[:, None]
        means = tf.matmul(weights, members, transpose_a=True) / tf.maximum(counts, 1)
        means = tf.where(counts > 0, means, examples.means)  # Nothing may have joined a class.
        return -self.scale / 2 * squared_distances(queries, means)
