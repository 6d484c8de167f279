import functools

import numpy as np
import pytest
import tensorflow as tf

from scone_tf.layers import kernel_gradient
from scone_tf.layers.context import Context, EncoderState
from scone_tf.layers.conv import ConvNorm
from scone_tf.layers.kernel_gradient import by_windows, faster_route, fitting_images, in_slices


@pytest.mark.parametrize("route", [in_slices, by_windows])
@pytest.mark.parametrize(("stride", "padding"), [(1, "SAME"), (2, "SAME"), (2, "VALID")])
def test_a_route_gives_the_plain_gradients(monkeypatch, route, stride, padding):
    shape = (9, 7 if padding == "SAME" else 8, 3)
    monkeypatch.setattr(kernel_gradient, "_LIMIT", 3 * 4 * 9 * 8 * 5)
    rng = np.random.default_rng(0)
    x, kernel = (tf.constant(rng.normal(size=s), tf.float32) for s in ((8, *shape), (3, 3, 3, 5)))
    assert fitting_images(x, kernel.shape) == 3

    def gradients(convolve, x):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            loss = tf.reduce_sum(tf.sin(convolve(x, kernel, stride, padding)))
        return tape.gradient(loss, [x, kernel])

    ours = functools.partial(kernel_gradient.convolve, route=route)
    traced = tf.function(
        lambda x: gradients(ours, x), [tf.TensorSpec([None, *shape])], autograph=False
    )
    for found, expected in zip(traced(x), gradients(tf.nn.conv2d, x), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_resnets_first_layer_is_sliced_below_the_size_that_onednn_is_slow_at():
    x, kernel = tf.TensorSpec([None, 134, 134, 3]), tf.TensorSpec([7, 7, 3, 64])
    assert faster_route(x, kernel, 2) is in_slices
    assert fitting_images(x, kernel.shape) == 467


@pytest.mark.parametrize(
    ("side", "stride", "dtype"),
    [
        (4, 1, "bfloat16"),
        (8, 2, "bfloat16"),
        (9, 2, "bfloat16"),
        (2, 1, "float32"),
        (1, 2, "float32"),
    ],
)
def test_a_small_map_goes_by_windows_to_the_same_gradient(monkeypatch, side, stride, dtype):
    rng, layer, taken = np.random.default_rng(0), ConvNorm("layer", 16, 256, 3, stride), []
    layer.create_weights(1, rng)
    monkeypatch.setattr(
        kernel_gradient, "by_windows", lambda *given: taken.append(1) or by_windows(*given)
    )
    x = rng.normal(size=(3, side, side, 16))

    def gradient(dtype, for_cpu):
        moments = {layer.norm.name: (tf.zeros(256), tf.ones(256))}
        films = {layer.norm.name: layer.norm.mix(tf.ones(1))}
        state = EncoderState(films, moments, {layer.kernel.path: layer.kernel.value})
        context = Context(state, training=True, for_cpu=for_cpu)
        with tf.GradientTape() as tape:
            y = tf.cast(layer(tf.cast(x, dtype), context=context), tf.float32)
            loss = tf.reduce_sum(tf.sin(y))
        return tape.gradient(loss, layer.kernel).numpy()

    found, expected = gradient(dtype, True), gradient(tf.float32, False)
    assert taken == [1]
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)
