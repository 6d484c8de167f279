import numpy as np
import pytest
import tensorflow as tf

from scone_tf.layers import small_maps, winograd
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


@pytest.mark.parametrize(
    ("route", "sides"),
    [(winograd, (side, side)) for side in (4, 5, 7, 9, 17)]
    + [(small_maps, sides) for sides in [(1, 1), (2, 2), (3, 3), (1, 3), (3, 2)]],
)
def test_matches_the_direct_convolution_to_second_order(route, sides):
    rng = np.random.default_rng(sides)
    x, kernel = rng.normal(size=(3, *sides, 5)), rng.normal(size=(3, 3, 5, 7)) / 7
    direct = derivatives(
        lambda *pair: tf.nn.conv2d(*pair, 1, "SAME"), tf.constant(x), tf.constant(kernel)
    )
    found = derivatives(route.convolve, *(tf.constant(a, tf.float32) for a in (x, kernel)))
    for ours, expected in zip(found, direct, strict=True):
        assert distance([ours], [expected]) < 2e-5


@pytest.mark.parametrize(("route", "side"), [(winograd, 8), (small_maps, 2)])
def test_it_is_kept_from_strides_and_from_16_bits(route, side):
    x, kernel = tf.zeros([1, side, side, 256]), tf.zeros([3, 3, 256, 256])
    assert route.pays(x, kernel, 1)
    assert not route.pays(x, kernel, 2)
    assert not route.pays(tf.cast(x, tf.bfloat16), kernel, 1)
