"""`ShotConditioning` and `Film` as ordinary Keras layers."""

import keras
import numpy as np
import pytest

from scone_tf import InputError, layers
from tests.oracles import algorithm_1

X = np.random.default_rng(0).normal(size=(2, 4, 4, 3)).astype(np.float32)
SHOTS = np.int32([[1, 3, 9], [2, 2, 0]])


def functional(conditioning):
    images, shots = keras.Input(X.shape[1:]), keras.Input((None,), dtype="int32")
    film = layers.Film(conditioning.rows, name="film")
    model = keras.Model([images, shots], film(images, conditioning(shots)))
    film.set_weights(np.random.default_rng(1).normal(size=(2, conditioning.rows, 3)))
    return model


def test_each_item_gets_the_rows_of_its_own_shots_and_one_episode_serves_all():
    model = functional(conditioning := layers.ShotConditioning(6, 0.5))
    gamma, beta = model.get_layer("film").get_weights()
    rows = [algorithm_1([1, 3, 9], 6, 0.5), algorithm_1([2, 2], 6, 0.5)]
    expected = [x * (row @ gamma) + row @ beta for x, row in zip(X, rows, strict=True)]
    np.testing.assert_allclose(model([X, SHOTS]), expected, atol=1e-5)
    shared = model.get_layer("film")(X, conditioning(SHOTS[0]))
    np.testing.assert_allclose(shared, X * (rows[0] @ gamma) + rows[0] @ beta, atol=1e-5)


@pytest.mark.parametrize(
    "conditioning",
    [layers.ShotConditioning(6, 0.5, 0.1, decay="geometric"), layers.LogShotConditioning(9, 4)],
    ids=["paper", "log"],
)
def test_a_functional_model_trains_saves_and_loads(conditioning, tmp_path):
    model = functional(conditioning)
    model.compile("adam", "mse")
    first, second = model.fit([X, SHOTS], X, epochs=2, verbose=0).history["loss"]
    assert second < first
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for training in (False, True):
        expected = model([X, SHOTS], training=training)
        np.testing.assert_array_equal(loaded([X, SHOTS], training=training), expected)


def test_sixteen_bits_pass_through_float32_tables():
    film = layers.Film(2)
    assert film(keras.ops.cast(X, "bfloat16"), np.float32([1, 0])).dtype == "bfloat16"
    assert film.gamma.dtype == "float32"
    with pytest.raises(InputError, match="has 2 rows, but got weights for 3"):
        film(X, np.float32([1, 0, 0]))
