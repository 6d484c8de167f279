import keras
import numpy as np
import pytest
import tensorflow as tf

from scone_tf.layers.context import Context, EncoderState
from scone_tf.layers.normalization import BatchNorm

ROWS = tf.constant([0.2, 0.0, 0.8])
RNG = np.random.default_rng(0)
X = RNG.normal(2, 3, (5, 4, 4, 6)).astype(np.float32)


@pytest.fixture
def norm():
    layer = BatchNorm("norm", 6)
    layer.create_weights(3)
    for weight in layer.weights:
        weight.assign(np.random.default_rng(len(weight.name)).uniform(0.5, 2, weight.shape))
    return layer


def context_of(norm, moments=None, **options):
    return Context(EncoderState({"norm": norm.mix(ROWS)}, moments or {}, {}), **options)


def keras_twin(norm):
    twin = keras.layers.BatchNormalization(epsilon=1e-5)
    twin.build(X.shape)
    mixed = [0.2 * table.numpy()[0] + 0.8 * table.numpy()[2] for table in (norm.gamma, norm.beta)]
    twin.set_weights([*mixed, norm.mean.numpy(), norm.variance.numpy()])
    return twin


def test_each_table_is_one_keras_variable(norm):
    assert [(w.name, tuple(w.shape)) for w in norm.trainable_weights] == [
        ("gamma", (3, 6)),
        ("beta", (3, 6)),
    ]


def test_given_moments_match_keras_in_inference(norm):
    context = context_of(norm, {"norm": (norm.mean.value, norm.variance.value)})
    np.testing.assert_allclose(norm(X, context=context), keras_twin(norm)(X), atol=1e-5)


@pytest.mark.parametrize("padding", [0, 3])
def test_own_moments_match_keras_in_training_and_ignore_padding(norm, padding):
    x = np.concatenate([X, np.full((padding, 4, 4, 6), 99, np.float32)])
    context = context_of(norm, mask=tf.constant([1.0] * 5 + [0.0] * 3) if padding else None)
    found = norm(x, context=context)[:5]
    np.testing.assert_allclose(found, keras_twin(norm)(X, training=True), atol=1e-5)
    expected = [X.mean((0, 1, 2)), X.var((0, 1, 2))]
    np.testing.assert_allclose(context.measured["norm"], expected, rtol=1e-5)


def test_only_the_rows_in_use_get_gradients(norm):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(norm(X, context=context_of(norm)) ** 3)
    for gradient in tape.gradient(loss, norm.trainable_weights):
        assert np.any(gradient, axis=1).tolist() == [True, False, True]


def test_penalty(norm):
    gamma, beta = norm.gamma.numpy(), norm.beta.numpy()
    assert float(norm.penalty()) == pytest.approx(((gamma - 1) ** 2 + beta**2).sum(), rel=1e-5)
    gamma, beta = keras_twin(norm).get_weights()[:2]
    assert float(norm.penalty(ROWS)) == pytest.approx(((gamma - 1) ** 2 + beta**2).sum(), rel=1e-5)


def test_tables_stay_float32_under_a_global_mixed_policy():
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    try:
        layer = BatchNorm("norm", 6)
        layer.create_weights(3)
        context = context_of(layer)
        assert layer(tf.cast(X, tf.bfloat16), context=context).dtype == tf.bfloat16
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert {x.dtype for x in (*layer.mix(ROWS)[:2], *context.measured["norm"])} == {tf.float32}
