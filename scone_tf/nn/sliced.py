"""A convolution whose kernel gradient stays fast on very many images.

oneDNN falls back on its reference code, which is hundreds of times slower, once the input would
fill 2 GiB at the output's channel count. ResNet's first layer gets there with 468 images of 128 px.
"""

from typing import Any

import tensorflow as tf

from scone_tf.episode import Tensor

_LIMIT = 2**31 - 1
_MOST_IMAGES = 4096  # No pass is expected to hold more.


def fitting_images(x: Tensor, kernel: Tensor) -> int:
    return max(_LIMIT // (4 * x.shape[1] * x.shape[2] * max(kernel.shape[2:])), 1)


def is_needed(x: Tensor, kernel: Tensor) -> bool:
    return fitting_images(x, kernel) < _MOST_IMAGES


def convolve(x: Tensor, kernel: Tensor, stride: int, padding: str) -> Tensor:
    """`tf.nn.conv2d`, for x [count, height, width, channels]."""
    size = fitting_images(x, kernel)
    options = {"strides": [1, stride, stride, 1], "padding": padding}

    @tf.custom_gradient
    def convolution(x: Tensor, kernel: Tensor) -> Any:
        def gradient(d_y: Tensor) -> tuple[Tensor, Tensor]:
            def add(start: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
                part = slice(start, start + size)
                return start + size, total + tf.raw_ops.Conv2DBackpropFilter(
                    input=x[part], filter_sizes=kernel.shape, out_backprop=d_y[part], **options
                )

            d_x = tf.raw_ops.Conv2DBackpropInput(
                input_sizes=tf.shape(x), filter=kernel, out_backprop=d_y, **options
            )
            first = (tf.constant(0), tf.zeros_like(kernel))
            return d_x, tf.while_loop(lambda start, _: start < tf.shape(x)[0], add, first)[1]

        return tf.nn.conv2d(x, kernel, **options), gradient

    return convolution(x, kernel)
