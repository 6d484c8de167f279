"""3 x 3 convolutions of maps so small that much of the window lies on padding.

A ResNet's last stage has such maps below about 100 px. oneDNN copies the large kernel on every
call, and multiplies the zeros too, so one matrix product for each of the nine taps is faster.
"""

import itertools

import tensorflow as tf

from scone_tf.core.episode import Tensor

MIN_CHANNELS = 256  # With fewer, cutting up the maps costs more than it saves.


def pays(x: Tensor, kernel: Tensor, stride: int) -> bool:
    """Whether `convolve` takes this convolution, and is likely to be the faster."""
    fits = tuple(kernel.shape[:2]) == (3, 3) and stride == 1
    is_small = max(x.shape[1:3]) <= 3 and min(kernel.shape[2:]) >= MIN_CHANNELS
    return fits and is_small and x.dtype == tf.float32


def convolve(x: Tensor, kernel: Tensor) -> Tensor:
    """`tf.nn.conv2d(x, kernel, 1, "SAME")`, for x [count, height, width, channels]."""
    _, height, width, channels = x.shape
    taps, parts = tf.unstack(tf.reshape(kernel, [9, channels, -1])), []
    for tap, (down, right) in zip(taps, itertools.product((-1, 0, 1), repeat=2), strict=True):
        rows, columns = height - abs(down), width - abs(right)
        if not (rows and columns):
            continue
        top, left = max(down, 0), max(right, 0)
        seen = x[:, top : top + rows, left : left + columns]
        y = tf.matmul(tf.reshape(seen, [-1, channels]), tap)
        y = tf.reshape(y, [-1, rows, columns, kernel.shape[3]])
        parts.append(tf.pad(y, [[0, 0], [top - down, top], [left - right, left], [0, 0]]))
    return tf.add_n(parts)
