"""Convolutions with other ways to the kernel's gradient, for where oneDNN's own is slow."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor

# Maps x, d_y, the kernel's shape, the stride and the padding to the kernel's gradient.
Route = Callable[[Tensor, Tensor, tf.TensorShape, int, str], Tensor]

_LIMIT = 2**31 - 1
_MOST_IMAGES = 4096  # No pass is expected to hold more.


def fitting_images(x: Tensor, shape: tf.TensorShape) -> int:
    return max(_LIMIT // (4 * x.shape[1] * x.shape[2] * max(shape[2:])), 1)


def in_slices(x: Tensor, d_y: Tensor, shape: tf.TensorShape, stride: int, padding: str) -> Tensor:
    """Sums over slices of the images.

    oneDNN falls back on its reference code, which is hundreds of times slower, once the input would
    fill 2 GiB at the output's channel count. ResNet's first layer does at 468 images of 128 px.
    """
    size = fitting_images(x, shape)

    def add(start: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
        part = slice(start, start + size)
        return start + size, total + tf.raw_ops.Conv2DBackpropFilter(
            input=x[part],
            filter_sizes=shape,
            out_backprop=d_y[part],
            strides=[1, stride, stride, 1],
            padding=padding,
        )

    first = (tf.constant(0), tf.zeros(shape, x.dtype))
    return tf.while_loop(lambda start, _: start < tf.shape(x)[0], add, first)[1]


def by_windows(x: Tensor, d_y: Tensor, shape: tf.TensorShape, stride: int, padding: str) -> Tensor:
    """One matrix product of all windows with d_y. 'SAME' must pad all sides equally.

    In bfloat16, oneDNN takes up to twice as long on small maps of many channels. Without AVX-512,
    it falls back on its reference code for a map that is smaller than the kernel.
    """
    # Or every layer would cut its windows during the forward pass, and hold on to them.
    with tf.control_dependencies([d_y]):
        border = [shape[0] // 2 if padding == "SAME" else 0] * 2
        x = tf.pad(x, [[0, 0], border, border, [0, 0]])
    pixels = np.arange(x.shape[1] * x.shape[2], dtype=np.int32).reshape(x.shape[1:3])
    places = np.lib.stride_tricks.sliding_window_view(pixels, shape[:2])[::stride, ::stride]
    starts = tf.range(tf.shape(x)[0])[:, None] * pixels.size
    windows = tf.gather(tf.reshape(x, [-1, shape[2]]), starts + places.ravel())
    windows = tf.reshape(windows, [-1, shape[:3].num_elements()])
    return tf.reshape(tf.matmul(windows, tf.reshape(d_y, [-1, shape[3]]), transpose_a=True), shape)


def faster_route(x: Tensor, kernel: Tensor, stride: int) -> Route | None:
    """None where oneDNN's own way is the best."""
    if fitting_images(x, kernel.shape) < _MOST_IMAGES:
        return in_slices
    if min(x.shape[1:3]) < kernel.shape[0]:
        return by_windows
    small = max(x.shape[1:3]) <= 9 * stride and kernel.shape[0] == 3 and kernel.shape[3] >= 256
    return by_windows if small and x.dtype == tf.bfloat16 else None


def convolve(x: Tensor, kernel: Tensor, stride: int, padding: str, route: Route) -> Tensor:
    """`tf.nn.conv2d`, for x [count, height, width, channels]."""
    options = {"strides": [1, stride, stride, 1], "padding": padding}

    @tf.custom_gradient
    def convolution(x: Tensor, kernel: Tensor) -> Any:
        def gradient(d_y: Tensor) -> tuple[Tensor, Tensor]:
            d_x = tf.raw_ops.Conv2DBackpropInput(
                input_sizes=tf.shape(x), filter=kernel, out_backprop=d_y, **options
            )
            return d_x, route(x, d_y, kernel.shape, stride, padding)

        return tf.nn.conv2d(x, kernel, **options), gradient

    return convolution(x, kernel)
