"""Simple CNAPs' classifier (Bateni et al., 2020)."""

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.heads.base import Head, membership, summed
from scone_tf.heads.centroid import class_means
from scone_tf.layers.module import register


@register
class MahalanobisHead(Head):
    """Minus the squared Mahalanobis distance, each class's covariance shrunk to the support's.

    A class with one image has no covariance of its own. Its authors' code fills that matrix with
    the variance across the one feature vector's coordinates.

        learner = Cnaps(head=MahalanobisHead())  # Simple CNAPs.
    """

    title = "Mahalanobis"

    def adapt(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The means [way, size], and the covariances' Cholesky factors [way, size, size]."""
        members, means = membership(labels), class_means(features, labels)
        shots = tf.reduce_sum(members, 0)[:, None, None]
        # Each class's images in a padded block, or all classes would multiply all images.
        with tf.device("CPU"):  # The host needs the shape, and would have to wait for a GPU.
            counts = tf.one_hot(labels, tf.reduce_max(labels) + 1, dtype=labels.dtype)
            position = tf.reduce_sum(tf.cumsum(counts, exclusive=True) * counts, 1)
            places = tf.stack([labels, position], 1)
            shape = tf.concat([tf.reduce_max(places, 0) + 1, [features.shape[1]]], 0)
        blocks = tf.scatter_nd(places, features - members @ means, shape)
        own = tf.matmul(blocks, blocks, transpose_a=True) / tf.maximum(shots - 1, 1)
        centred = features - tf.reduce_mean(features, 0, keepdims=True)
        shared = tf.matmul(centred, centred, transpose_a=True) / (tf.reduce_sum(shots) - 1)
        covariances = (shots * own + shared) / (shots + 1) + tf.eye(features.shape[1])
        return means, tf.linalg.cholesky(covariances)

    def classify(self, state: tuple[Tensor, Tensor], features: Tensor) -> Tensor:
        means, factors = state
        differences = tf.transpose(features) - means[:, :, None]  # [way, size, query]
        if tf.is_symbolic_tensor(features) and not tf.is_symbolic_tensor(factors):
            # An export has fixed factors, and LiteRT has no triangular solve.
            whitened = tf.matmul(np.linalg.inv(factors), differences)
        else:
            whitened = tf.linalg.triangular_solve(factors, differences)
        return -tf.transpose(summed(tf.square(whitened), 1))
