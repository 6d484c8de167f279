import numpy as np
import pytest
import tensorflow as tf

from scone_tf.layers import winograd
from tests.miniatures import distance


def derivatives(convolve, x, kernel):
    """The result, its gradients, and the gradients of those gradients."""
    with tf.GradientTape() as outer:
        outer.watch([x, kernel])
        with tf.GradientTape() as inner:
            inner.watch([x, kernel])
            y = convolve(x, kernel)
            loss = tf.reduce_sum(tf.sin(y))
        first = inner.gradient(loss, [x, kernel])
        size = sum(map(tf.nn.l2_loss, first))
    return [y, *first, *outer.gradient(size, [x, kernel])]


@pytest.mark.parametrize("side", [4, 5, 7, 9, 17])
def test_matches_the_direct_convolution_to_second_order(side):
    rng = np.random.default_rng(side)
    x, kernel = rng.normal(size=(3, side, side, 5)), rng.normal(size=(3, 3, 5, 7)) / 7
    direct = derivatives(
        lambda *pair: tf.nn.conv2d(*pair, 1, "SAME"), tf.constant(x), tf.constant(kernel)
    )
    found = derivatives(winograd.convolve, *(tf.constant(a, tf.float32) for a in (x, kernel)))
    for ours, expected in zip(found, direct, strict=True):
        assert distance([ours], [expected]) < 2e-5


def test_it_is_kept_from_strides_and_from_16_bits():
    x, kernel = tf.zeros([1, 8, 8, 64]), tf.zeros([3, 3, 64, 64])
    assert winograd.pays(x, kernel, 1)
    assert not winograd.pays(x, kernel, 2)
    assert not winograd.pays(tf.cast(x, tf.bfloat16), kernel, 1)
