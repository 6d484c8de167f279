"""SUR's classifier (Dvornik et al., 2020): it weights several extractors for the support set."""

import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.heads.base import Head, cross_entropy, unit_length
from scone_tf.heads.centroid import CosineHead, class_means

_SCALE, _STEPS = 10.0, 40
_RATE_TIMES_WAY, _DECAY, _EPSILON = 3000.0, 0.9, 1e-6  # Adadelta's.


class SelectionHead(Head):
    """Takes the features of `extractors` extractors, side by side."""

    title = "SUR-pf"

    def __init__(self, extractors: int) -> None:
        super().__init__()
        self.extractors = extractors

    def adapt(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of the selection [extractors], and the means [extractors, way, size]."""
        units = self._units(features)
        means = tf.stack([class_means(each, labels) for each in tf.unstack(units)])
        products = _products(units, means)
        rate = _RATE_TIMES_WAY / tf.cast(tf.shape(means)[1], tf.float32)

        def step(selection: Tensor, squares: Tensor, changes: Tensor) -> tuple[Tensor, ...]:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(selection)
                loss = cross_entropy(_logits(selection, *products), labels)
            gradient = tape.gradient(loss, selection)
            squares = _DECAY * squares + (1 - _DECAY) * tf.square(gradient)
            change = gradient * tf.sqrt((changes + _EPSILON) / (squares + _EPSILON))
            changes = _DECAY * changes + (1 - _DECAY) * tf.square(change)
            return selection - rate * change, squares, changes

        zeros = (tf.zeros(self.extractors),) * 3
        return tf.while_loop(lambda *_: True, step, zeros, maximum_iterations=_STEPS)[0], means

    def classify(self, state: tuple[Tensor, Tensor], features: Tensor) -> Tensor:
        return _logits(state[0], *_products(self._units(features), state[1]))

    def untrained(self) -> Head:
        return CosineHead()

    def _units(self, features: Tensor) -> Tensor:
        """[extractors, count, size]."""
        return unit_length(tf.stack(tf.split(features, self.extractors, axis=1)))


def _products(units: Tensor, means: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """All that the cosines need, per extractor, so that a step does not touch the features."""
    of_units, of_means = (tf.reduce_sum(tf.square(vectors), 2) for vectors in (units, means))
    return tf.matmul(units, means, transpose_b=True), of_units, of_means


def _logits(selection: Tensor, dots: Tensor, of_units: Tensor, of_means: Tensor) -> Tensor:
    weights = tf.square(tf.sigmoid(selection))
    dots, of_units, of_means = (tf.tensordot(weights, x, 1) for x in (dots, of_units, of_means))
    return _SCALE * dots * tf.math.rsqrt(tf.maximum(of_units[:, None] * of_means, 1e-30))
