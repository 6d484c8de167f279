"""3 x 3 convolutions with up to a quarter of the multiplications (Lavin and Gray, 2016).

A CPU's direct float32 convolution already runs at its limit for multiplications, so only doing
fewer of them is faster. GPUs choose such algorithms themselves, and 16 bits are too few for them.
"""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor

MIN_CHANNELS = 64  # With fewer, transforming the tiles costs more than it saves.
_POINTS = np.array([0, 1, -1, 2, -0.5])  # Chosen for little rounding: about 3e-6 of the result.


def pays(x: Tensor, kernel: Tensor, stride: int) -> bool:
    """Whether `convolve` takes this convolution, and is likely to be the faster."""
    fits = tuple(kernel.shape[:2]) == (3, 3) and stride == 1 and x.shape[1] == x.shape[2]
    large = x.shape[1] >= 4 and min(kernel.shape[2:]) >= MIN_CHANNELS
    return fits and large and x.dtype == tf.float32


@functools.cache
def _transforms(tile: int) -> tuple[np.ndarray, ...]:
    """Toom-Cook's matrices for flattened square tiles: of the input, the kernel and the output."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([_POINTS[: tile + 1, None] ** np.arange(terms), np.eye(terms)[-1]])

    sides = (np.linalg.inv(evaluation(tile + 2)).T, evaluation(3), evaluation(tile).T)
    # Rounded, since the inverse's near-zeros would be subnormal in float32, and slow.
    return tuple(np.kron(side, side).round(12).astype(np.float32) for side in sides)


class _Tiling:
    """Cuts images into tiles. In the transformed domain, arrays are [points, tiles, channels]."""

    def __init__(self, side: int) -> None:
        self._side = side
        self._tile = min((4, 3), key=lambda tile: -(-side // tile) * (tile + 2))
        self._across = -(-side // self._tile)
        self._extra = self._across * self._tile - side
        self._of_input, self._of_kernel, self._of_output = _transforms(self._tile)

    def inputs(self, x: Tensor) -> Tensor:
        """Transforms the overlapping windows of [count, side, side, channels]."""
        border, side = [1, 1 + self._extra], self._side + 2 + self._extra
        lines = np.arange(self._tile + 2)[:, None] + self._tile * np.arange(self._across)
        places = lines[:, None, :, None] * side + lines[:, None]
        places = places.reshape(len(self._of_input), 1, -1).astype(np.int32)
        pixels = tf.reshape(tf.pad(x, [[0, 0], border, border, [0, 0]]), [-1, x.shape[3]])
        windows = tf.gather(pixels, places + tf.range(tf.shape(x)[0])[:, None] * side**2)
        return _transformed(self._of_input, windows)

    def outputs(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        """The convolution [count, side, side, filters], from what `inputs` gave."""
        tile, across, filters = self._tile, self._across, kernel.shape[3]
        y = _transformed(self._of_output, inputs @ _transformed(self._of_kernel, kernel))
        y = tf.transpose(tf.reshape(y, [tile, tile, -1, across, filters]), [2, 0, 3, 1, 4])
        y = tf.reshape(y, [-1, tile * across, tile * across, filters])
        return y[:, : self._side, : self._side] if self._extra else y

    def kernel_gradient(self, inputs: Tensor, d_y: Tensor) -> Tensor:
        """The gradient of `outputs` with respect to its kernel."""
        tile, filters, border = self._tile, d_y.shape[3], [0, self._extra]
        d_y = tf.pad(d_y, [[0, 0], border, border, [0, 0]]) if self._extra else d_y
        d_y = tf.transpose(
            tf.reshape(d_y, [-1, tile, self._across, tile, filters]), [1, 3, 0, 2, 4]
        )
        products = tf.matmul(inputs, _transformed(self._of_output.T, d_y), transpose_a=True)
        return tf.reshape(
            _transformed(self._of_kernel.T, products), [3, 3, inputs.shape[2], filters]
        )


def _transformed(matrix: np.ndarray, x: Tensor) -> Tensor:
    """Applies [points, places] to the leading places of x. Returns [points, rest, channels]."""
    product = tf.matmul(matrix, tf.reshape(x, [matrix.shape[1], -1]))
    return tf.reshape(product, [len(matrix), -1, x.shape[-1]])


def _reversed(kernel: Tensor) -> Tensor:
    """The kernel of the transposed convolution."""
    return tf.transpose(tf.reverse(kernel, [0, 1]), [0, 1, 3, 2])


@tf.custom_gradient
def convolve(x: Tensor, kernel: Tensor) -> Any:
    """`tf.nn.conv2d(x, kernel, 1, "SAME")`, for x [count, side, side, channels]."""
    tiling = _Tiling(x.shape[1])

    # Both gradients come from the transposed convolution, so they share one transform of d_y, and
    # the forward pass keeps nothing but its arguments.
    def gradient(d_y: Tensor) -> tuple[Tensor, Tensor]:
        inputs = tiling.inputs(tf.ensure_shape(d_y, [*x.shape[:3], kernel.shape[3]]))
        d_x = tiling.outputs(inputs, _reversed(kernel))
        # Or every layer would transform its x during the forward pass, and hold on to the result.
        with tf.control_dependencies([d_y]):
            late_x = tf.identity(x)
        return d_x, _reversed(tiling.kernel_gradient(inputs, late_x))

    return tiling.outputs(tiling.inputs(x), kernel), gradient
