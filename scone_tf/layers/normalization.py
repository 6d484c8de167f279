"""The backbones' conditional normalisations. Batch norm runs on TensorFlow's fused op."""

from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.layers.context import Context, Modulation
from scone_tf.layers.film import Film
from scone_tf.system import runtime

EPSILON = 1e-5  # Meta-Dataset's and PyTorch's. Keras would use 1e-3.


def _affine(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """x * scale + shift per channel, in one pass and with float32 coefficients."""
    epsilon = 2.0**-10  # The op refuses 0; this and 1 - this are exact.
    zeros = tf.zeros_like(scale)
    return tf.compat.v1.nn.fused_batch_norm(
        x, scale, shift, zeros, zeros + (1 - epsilon), epsilon, is_training=False
    )[0]


@tf.custom_gradient
def _with_differentiable_moments(x: Tensor, y: Tensor, mean: Tensor, variance: Tensor) -> Any:
    """The fused op passes no gradient through its moments, and queries depend on them."""

    def gradient(d_y: Tensor, d_mean: Tensor, d_variance: Tensor) -> Any:
        known = [tf.get_static_value(d) for d in (d_mean, d_variance)]
        if all(value is not None and not value.any() for value in known):  # Nothing used them.
            return None, d_y, None, None
        count = tf.cast(tf.size(x, tf.int64) // x.shape[-1], tf.float32)
        # Or all layers would make this term at once, as soon as the queries are done.
        with tf.control_dependencies([d_y]):
            slope = 2 * d_variance / count
        return _affine(x, slope, d_mean / count - slope * mean), d_y, None, None

    return (tf.identity(y), tf.identity(mean), tf.identity(variance)), gradient


def _masked_moments(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The moments [channels] of the images whose `mask` is 1.

    The gradients are written out, since the automatic ones would keep two float32 copies of `x`.
    """
    shares = mask[:, None, None, None] / (tf.reduce_sum(mask) * x.shape[1] * x.shape[2])

    def mean_of(x: Tensor) -> Tensor:
        return tf.reduce_sum(shares * tf.cast(x, tf.float32), (0, 1, 2))

    @tf.custom_gradient
    def moments(x: Tensor) -> Any:
        def gradient(d_mean: Tensor, d_variance: Tensor) -> Tensor:
            # The mean is taken again, so that a second derivative can pass through it.
            deviations = tf.cast(x, tf.float32) - mean_of(x)
            return tf.cast(shares * (d_mean + 2 * d_variance * deviations), x.dtype)

        mean = mean_of(x)
        return (mean, mean_of(tf.square(tf.cast(x, tf.float32) - mean))), gradient

    return tuple(moments(x))


def _unbiased(variance: Tensor, count: Tensor) -> Tensor:
    """A single value has no such variance, and gets 0."""
    return variance * (count / tf.maximum(count - 1, 1))


def standardised(x: Tensor, epsilon: float) -> Tensor:
    """Gives the last axis a mean of 0 and a variance of 1."""
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + epsilon)


class Norm(Film):
    """A backbone's FiLM layer. Its mixed scale and offset reach it through the context."""

    def __init__(self, name: str, channels: int, epsilon: float = EPSILON) -> None:
        super().__init__(name=name)
        self.channels, self.epsilon = channels, epsilon

    def create_weights(self, rows: int) -> None:
        self.rows = rows
        self.build((self.channels,))


class LayerNorm(Norm):
    """Normalises each row of float32 [rows, channels], with the episode's scale and offset."""

    def call(self, x: Tensor, *, context: Context) -> Tensor:  # type: ignore[override]
        gamma, beta, _ = context.state.films[self.name]
        if context.training or not (context.for_cpu and runtime.uses_onednn()):
            return standardised(x, self.epsilon) * gamma + beta
        # TensorFlow replaces exactly these ops by oneDNN's layer norm, which is thrice as fast.
        rows = tf.shape(x)[0]
        y = tf.compat.v1.nn.fused_batch_norm(
            tf.reshape(x, [1, rows, self.channels, 1]), tf.fill([rows], 1.0), tf.fill([rows], 0.0),
            epsilon=self.epsilon, data_format="NCHW",
        )[0]  # fmt: skip
        return tf.reshape(y, [-1, self.channels]) * gamma + beta


class BatchNorm(Norm):
    """Normalises [count, height, width, channels] with the moments that the context asks for.

    It never changes its running statistics; a learner does, from the moments that it reports.
    """

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build(input_shape)
        self.mean = self.new_weight("mean", np.zeros(self.channels), trainable=False)
        self.variance = self.new_weight("variance", np.ones(self.channels), trainable=False)

    def coefficients(
        self, film: Modulation, mean: Tensor, variance: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The layer as a scale and a shift, each float32 [channels]."""
        scale = film.gamma * tf.math.rsqrt(variance + self.epsilon)
        return scale, film.beta - mean * scale

    def call(self, x: Tensor, *, context: Context) -> Tensor:  # type: ignore[override]
        film = context.state.films[self.name]
        if film.is_task_norm:
            return self._task_normalised(x, film, context)
        if context.state.moments:
            return _affine(x, *self.coefficients(film, *context.state.moments[self.name]))
        if context.mask is not None:
            context.measured[self.name] = moments = _masked_moments(x, context.mask)
            return _affine(x, *self.coefficients(film, *moments))
        y, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(
            x, film.gamma, film.beta, epsilon=self.epsilon
        )
        count = tf.cast(tf.size(x, tf.int64) // self.channels, tf.float32)
        biased = unbiased * (count - 1) / count
        y, mean, variance = _with_differentiable_moments(
            x, y, *map(tf.stop_gradient, (mean, biased))
        )
        context.measured[self.name] = mean, variance
        return y

    def _task_normalised(self, x: Tensor, task: Modulation, context: Context) -> Tensor:
        """TaskNorm-I (Bronskill et al., 2020): the support's moments pooled with each image's."""
        wide, pixels = tf.cast(x, tf.float32), x.shape[1] * x.shape[2]
        if not context.state.moments:
            mask = tf.ones(tf.shape(x)[:1]) if context.mask is None else context.mask
            mean, variance = _masked_moments(wide, mask)
            context.measured[self.name] = mean, _unbiased(variance, tf.reduce_sum(mask) * pixels)
        support_mean, support_variance = (context.state.moments or context.measured)[self.name]
        own_mean = tf.reduce_mean(wide, (1, 2), keepdims=True)
        own_variance = tf.reduce_mean(tf.square(wide - own_mean), (1, 2), keepdims=True)
        mean = task.share * support_mean + (1 - task.share) * own_mean
        variance = task.share * (support_variance + tf.square(support_mean - mean))
        variance += (1 - task.share) * (
            _unbiased(own_variance, float(pixels)) + tf.square(own_mean - mean)
        )
        scale, shift = self.coefficients(task, mean, variance)
        return tf.cast(wide * scale + shift, x.dtype)
