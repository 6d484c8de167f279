"""Our extension: how difficult an episode is for its way and shots."""

import tensorflow as tf

from scone_tf.core.episode import Tensor

_DECAY = 0.99  # About a hundred episodes inform the five coefficients.
_RIDGE = 1e-3  # Also settles the terms that a fixed way or shot makes constant.
_LEAST_SPREAD = 0.2  # Of the average, since a linear fit can reach zero.
_TERMS = 5


class ShapeModel:
    """Two running least-squares fits on way and shot: of the difficulty, and of its spread."""

    def __init__(self) -> None:
        self.variables = {
            name: tf.Variable(tf.zeros([_TERMS, columns], tf.float64), trainable=False)
            for name, columns in (("difficulty/shape/terms", _TERMS), ("difficulty/shape/sums", 2))
        }

    @staticmethod
    def standardise(
        state: list[Tensor], difficulty: Tensor, log_way: Tensor, log_shot: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """The residual over its expected size, and the next values of `variables`. All float64."""
        gram, sums = state
        x = tf.stack([tf.ones_like(log_way), log_way, log_shot, log_shot**2, log_way * log_shot])
        fits = tf.linalg.solve(gram + _RIDGE * tf.eye(_TERMS, dtype=tf.float64), sums)
        expected, spread = tf.unstack(tf.linalg.matvec(fits, x, transpose_a=True))
        # The first episodes would be predicted by extrapolation, with errors that linger.
        started = tf.cast(gram[0, 0] > 4 * _TERMS, tf.float64)
        residual = (difficulty - expected) * started
        spread = tf.maximum(spread, _LEAST_SPREAD * tf.math.divide_no_nan(sums[0, 1], gram[0, 0]))
        new_state = [
            _DECAY * gram + x[:, None] * x,
            _DECAY * sums + x[:, None] * tf.stack([difficulty, tf.abs(residual)]),
        ]
        return tf.math.divide_no_nan(residual, spread), new_state
