"""Relation Networks (Sung et al., 2018): a small network scores each pair of query and class."""

import math

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting, check_integer
from scone_tf.heads.base import Head
from scone_tf.heads.centroid import EuclideanHead, class_means
from scone_tf.layers.dense import Dense
from scone_tf.layers.module import MAX_WIDTH, Module, register
from scone_tf.layers.normalization import EPSILON

_POOLED_SIDE = 5
_Moments = tuple[Tensor, Tensor]  # A batch norm's mean and variance, both [channels].


def _max_pooled(maps: Tensor, side: int) -> Tensor:
    """Brings maps [count, any, any, channels] to `side`, with PyTorch's adaptive windows."""
    old = maps.shape[1]
    if old == side:
        return maps
    windows = [(i * old // side, math.ceil((i + 1) * old / side)) for i in range(side)]
    rows = tf.concat([tf.reduce_max(maps[:, start:end], 1, True) for start, end in windows], 1)
    return tf.concat([tf.reduce_max(rows[:, :, start:end], 2, True) for start, end in windows], 2)


class _Unit(Module):
    """A convolution's kernel, and the batch norm and ReLU that follow it."""

    def __init__(
        self, name: str, window: int, inputs: int, outputs: int, rng: np.random.Generator
    ) -> None:
        super().__init__(name)
        start = rng.uniform(-1, 1, (window, window, inputs, outputs)) / (window * inputs**0.5)
        self.kernel = self.new_weight("kernel", start)
        self.gamma = self.new_weight("norm_scale", np.ones(outputs))
        self.beta = self.new_weight("norm_offset", np.zeros(outputs))

    def activated(self, x: Tensor, moments: _Moments | None) -> tuple[Tensor, _Moments]:
        """For convolved maps [pairs, side, side, outputs]. Without moments, it measures theirs."""
        mean, variance = moments or tf.nn.moments(x, (0, 1, 2))
        scale = self.gamma.value * tf.math.rsqrt(variance + EPSILON)
        return tf.nn.relu((x - mean) * scale + self.beta.value), (mean, variance)


@register
class RelationHead(Head):
    """Two convolutions with batch norm and two dense layers, on a class's mean beside a query.

    The paper's relation score is the sigmoid of a logit. Batch norm takes its moments from the
    pairs of each example with each class, so no query affects another. It needs training.

        learner = MetricLearner(head=RelationHead())

    Args:
        channels: Of the square map whose flattening the features are. None takes the backbone's.
            Pooled features are a map of one cell, on which the convolutions are dense layers.
        hidden: The width of the first dense layer.
    """

    title = "RelationNet"

    def __init__(self, channels: int | None = None, hidden: int = 8) -> None:
        super().__init__()
        if channels is not None:
            check_integer("channels", channels, 1, MAX_WIDTH)
        check_integer("hidden", hidden, 1, MAX_WIDTH)
        self.channels, self.hidden = channels, hidden

    def expect_maps(self, channels: int) -> None:
        self.channels = self.channels or channels

    def create_weights(self, feature_size: int, rng: np.random.Generator) -> None:
        width = self._width = self.channels or feature_size
        self._side = math.isqrt(feature_size // width)
        if width * self._side**2 != feature_size:
            raise BadSetting(
                f"`channels` is {width}, but {feature_size} features are no square map of so many. "
                "Use None, which takes the backbone's."
            )
        window = 3 if self._side > 1 else 1
        self.first = _Unit("head.conv1", window, 2 * width, width, rng)
        self.second = _Unit("head.conv2", window, width, width, rng)
        self.dense = Dense("head.dense", width, self.hidden, rng)
        start = rng.uniform(-1, 1, (self.hidden, 1)) / self.hidden**0.5
        self.kernel = self.new_weight("kernel", start)  # The softmax would cancel a bias.

    def adapt(self, features: Tensor, labels: Tensor) -> tuple[Tensor, _Moments, _Moments]:
        """The class means [way, size], and both batch norms' moments."""
        means = class_means(features, labels)
        return means, *self._relate(features, means, None, None)[1:]

    def classify(self, state: tuple[Tensor, _Moments, _Moments], features: Tensor) -> Tensor:
        return self._relate(features, *state)[0]

    def untrained(self) -> Head:
        return EuclideanHead()

    def _relate(
        self, features: Tensor, means: Tensor, first: _Moments | None, second: _Moments | None
    ) -> tuple[Tensor, _Moments, _Moments]:
        """The logits [count, way], and the moments: those given, or else these pairs' own."""
        maps = [-1, self._side, self._side, self._width]

        def convolved(vectors: Tensor, kernel: Tensor) -> Tensor:
            result = tf.nn.conv2d(tf.reshape(vectors, maps), kernel, 1, "SAME")
            return tf.reshape(result, [-1, vectors.shape[1]])

        # A convolution is linear, so each half of a pair is convolved once, and not for each pair.
        for_means, for_features = tf.split(self.first.kernel.value, 2, 2)
        pairs = convolved(features, for_features)[:, None] + convolved(means, for_means)
        x, first = self.first.activated(tf.reshape(pairs, maps), first)
        if self._side > 1:
            x = _max_pooled(x, _POOLED_SIDE)
        x = tf.nn.conv2d(x, self.second.kernel.value, 1, "VALID")
        x, second = self.second.activated(x, second)
        # Without `keepdims`, the gradient of a maximum makes the host wait for a GPU.
        x = tf.squeeze(tf.reduce_max(x, (1, 2), keepdims=True), (1, 2))
        logits = tf.matmul(tf.nn.relu(self.dense(x)), self.kernel.value)
        return tf.reshape(logits, [-1, tf.shape(means)[0]]), first, second
