"""Logistic regression, fitted to the support set."""

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import check_number
from scone_tf.heads.base import Head, unit_length
from scone_tf.layers.module import register


@register
class LogisticHead(Head):
    """Logistic regression on unit features. It has no intercepts, and weighs classes equally.

    Those two choices keep a class with many examples from taking the queries of one with few. No
    gradient passes through the fit.

        classifier = FewShotClassifier(head=LogisticHead(penalty=0.1))

    Args:
        penalty: Times half the weights' sum of squares, against the sum of the examples' losses.
            It is scikit-learn's 1 / C.
    """

    def __init__(self, penalty: float = 0.01) -> None:
        super().__init__()
        check_number("penalty", penalty, 1e-9)
        self.penalty = penalty

    def adapt(self, features: Tensor, labels: Tensor) -> Tensor:
        units = tf.stop_gradient(unit_length(features))
        weights = tf.numpy_function(self._fit, [units, labels], tf.float32, stateful=False)
        return tf.ensure_shape(weights, [features.shape[1], None])

    def classify(self, state: Tensor, features: Tensor) -> Tensor:
        return tf.matmul(unit_length(features), state)

    def _fit(self, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
        # Not scikit-learn's, which warns of a regression problem at every large 1-shot episode.
        from scipy import optimize, special  # Slow to import, and every command imports this.

        # The solution lies in the examples' span, which is often far smaller than the features'.
        basis, coordinates = np.linalg.qr(features.astype(np.float64).T)
        shots = np.bincount(labels)
        importance, own = (
            len(labels) / (len(shots) * shots[labels]),
            (np.arange(len(labels)), labels),
        )

        def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
            logs = special.log_softmax(coordinates.T @ flat.reshape(-1, len(shots)), axis=1)
            residuals = np.exp(logs)
            residuals[own] -= 1
            gradient = (coordinates @ (importance[:, None] * residuals)).ravel()
            loss = self.penalty / 2 * (flat @ flat) - importance @ logs[own]
            return loss, gradient + self.penalty * flat

        start = np.zeros(len(coordinates) * len(shots))
        found = optimize.minimize(
            loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-8}
        )
        return (basis @ found.x.reshape(-1, len(shots))).astype(np.float32)
