import numpy as np
import pytest
import tensorflow as tf

from scone_tf.nn import sliced


@pytest.mark.parametrize(("stride", "padding"), [(1, "SAME"), (2, "VALID")])
def test_slices_give_the_plain_gradients(monkeypatch, stride, padding):
    monkeypatch.setattr(sliced, "_LIMIT", 3 * 4 * 9 * 9 * 5)
    rng = np.random.default_rng(0)
    x, kernel = (tf.constant(rng.normal(size=s), tf.float32) for s in ((8, 9, 9, 3), (3, 3, 3, 5)))
    assert sliced.fitting_images(x, kernel) == 3

    def gradients(convolve, x):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            loss = tf.reduce_sum(tf.sin(convolve(x, kernel, stride, padding)))
        return tape.gradient(loss, [x, kernel])

    traced = tf.function(
        lambda x: gradients(sliced.convolve, x), [tf.TensorSpec([None, 9, 9, 3])], autograph=False
    )
    for found, expected in zip(traced(x), gradients(tf.nn.conv2d, x), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_resnets_first_layer_is_sliced_below_the_size_that_onednn_is_slow_at():
    x, kernel = tf.TensorSpec([None, 134, 134, 3]), tf.TensorSpec([7, 7, 3, 64])
    assert sliced.is_needed(x, kernel)
    assert sliced.fitting_images(x, kernel) == 467
