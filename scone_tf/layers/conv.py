"""A convolution and its normalisation, the unit of every convolutional backbone."""

import keras
import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.layers import kernel_gradient, small_maps, winograd
from scone_tf.layers.context import Context
from scone_tf.layers.module import Module
from scone_tf.layers.normalization import BatchNorm


class ConvNorm(Module):
    """A bias-free convolution, padded equally on all sides, then conditional batch normalisation.

    Args:
        stddev: Of the kernel's truncated normal start; by default He's, by fan-out.
    """

    def __init__(
        self,
        name: str,
        inputs: int,
        filters: int,
        size: int,
        stride: int = 1,
        stddev: float | None = None,
    ) -> None:
        super().__init__(name)
        self.shape, self.stride, self.stddev = (size, size, inputs, filters), stride, stddev
        self.norm = BatchNorm(f"{name}.norm", filters)

    def create_weights(self, rows: int, rng: np.random.Generator) -> None:
        seed = int(rng.integers(2**31))
        if self.stddev is None:
            start = keras.initializers.VarianceScaling(2, "fan_out", seed=seed)
        else:
            start = keras.initializers.TruncatedNormal(stddev=self.stddev, seed=seed)
        self.kernel = self.new_weight("kernel", start(tuple(self.shape)))
        self.norm.create_weights(rows)

    def call(self, x: Tensor, *, context: Context) -> Tensor:
        # Given moments fold into the kernel, which saves a pass over the activations. But FiLM's
        # gradient would then need the kernel's, which a frozen kernel otherwise spares.
        skips_kernel_gradient = context.training and self.kernel.path not in context.state.weights
        film, moments = context.state.films[self.norm.name], context.state.moments
        if not moments or skips_kernel_gradient or film.is_task_norm:
            return self.norm(self._convolve(x, self.kernel.value, context), context=context)
        scale, shift = self.norm.coefficients(film, *moments[self.norm.name])
        y = self._convolve(x, self.kernel.value * scale, context)
        # oneDNN merges `bias_add`'s gradient with any kernel gradient that takes the same d_y.
        # Where ours replaces the first, it would take that of MAML's second derivative: a cycle.
        add = tf.add if self._route(x, context) else tf.nn.bias_add
        return add(y, tf.cast(shift, x.dtype))

    def _route(self, x: Tensor, context: Context) -> kernel_gradient.Route | None:
        """Our own way to the kernel's gradient, if one is needed and is faster."""
        learns = context.training and self.kernel.path in context.state.weights
        if not (learns and context.for_cpu):
            return None
        return kernel_gradient.faster_route(x, self.kernel.value, self.stride)

    def _convolve(self, x: Tensor, kernel: Tensor, context: Context) -> Tensor:
        if context.for_cpu and winograd.pays(x, kernel, self.stride):
            return winograd.convolve(x, tf.convert_to_tensor(kernel))
        if context.for_cpu and small_maps.pays(x, kernel, self.stride):
            return small_maps.convolve(x, kernel)
        if self.shape[0] == 1 and self.stride > 1 and self.shape[2] % 16:
            # oneDNN gets the kernel's gradient wrong when it must stride over so few channels.
            x = x[:, :: self.stride, :: self.stride]
            return tf.nn.conv2d(x, tf.cast(kernel, x.dtype), 1, "VALID")
        route = self._route(x, context)
        x, padding = pad_equally(x, self.shape[0], self.stride)
        kernel = tf.cast(kernel, x.dtype)
        if route:
            kernel = tf.convert_to_tensor(kernel)
            return kernel_gradient.convolve(x, kernel, self.stride, padding, route)
        return tf.nn.conv2d(x, kernel, self.stride, padding)


def pad_equally(x: Tensor, size: int, stride: int) -> tuple[Tensor, str]:
    """Returns the input and padding mode that put `size // 2` zeros around each image.

    'SAME' costs no copy, but shifts a strided window by a pixel on an even side.
    """
    if size == 1 or all((side - 1) % stride == 0 for side in x.shape[1:3]):
        return x, "SAME"
    border = [size // 2] * 2
    return tf.pad(x, [[0, 0], border, border, [0, 0]]), "VALID"
