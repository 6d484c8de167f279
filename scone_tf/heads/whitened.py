"""Class means, compared in the directions along which classes vary least."""

import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import check_number
from scone_tf.heads.base import Head, unit_length
from scone_tf.heads.centroid import class_means
from scone_tf.layers.module import register


def solve_ridge(vectors: Tensor, spread: Tensor) -> Tensor:
    """vectors (I + spreadᵀ spread)⁻¹, through whichever of two systems is smaller."""

    def divided(gram: Tensor, columns: Tensor) -> Tensor:
        factor = tf.linalg.cholesky(gram + tf.eye(tf.shape(gram)[0]))
        return tf.transpose(tf.linalg.cholesky_solve(factor, columns))

    def by_features() -> Tensor:
        return divided(tf.matmul(spread, spread, transpose_a=True), tf.transpose(vectors))

    def by_examples() -> Tensor:  # Woodbury's identity.
        gram, overlap = (tf.matmul(spread, x, transpose_b=True) for x in (spread, vectors))
        return vectors - tf.matmul(divided(gram, overlap), spread)

    return tf.cond(tf.shape(spread)[0] < tf.shape(spread)[1], by_examples, by_features)


@register
class WhitenedHead(Head):
    """The cosine to each class's mean of unit features, after whitening by I + strength * S.

    S is the within-class scatter, a sum over the support. So one shot gives the plain cosine, and
    whitening grows with the evidence for it.

        classifier = FewShotClassifier(head=WhitenedHead(strength=0.5))

    Args:
        strength: How much to whiten. 0 gives the plain cosine.
        scale: What the cosines are multiplied by.
    """

    def __init__(self, strength: float = 1.0, scale: float = 20.0) -> None:
        super().__init__()
        check_number("strength", strength)
        check_number("scale", scale, 1e-12)
        self.strength, self.scale = strength, scale

    def adapt(self, features: Tensor, labels: Tensor) -> Tensor:
        features = unit_length(features)
        means = class_means(features, labels)
        spread, means = (
            self.strength**0.5 * (features - tf.gather(means, labels)),
            unit_length(means),
        )
        weights = solve_ridge(means, spread)
        lengths = tf.sqrt(tf.maximum(tf.reduce_sum(weights * means, 1, keepdims=True), 1e-12))
        # The mean length stands in for a query's, which is the same for all classes anyway.
        return weights / (lengths * tf.reduce_mean(lengths))

    def classify(self, state: Tensor, features: Tensor) -> Tensor:
        return self.scale * tf.matmul(unit_length(features), state, transpose_b=True)
