"""Keras itself is the oracle for a Keras model as a backbone."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import scone_tf
from scone_tf import InputError, backbones, data, heads, layers, learners
from scone_tf.storage import model_store
from tests.miniatures import SIZE, distance, features, make_episode, small_keras_model

EPISODE = make_episode()
IMAGES = EPISODE.query_images.numpy()
STANDARDISED = np.float32((IMAGES / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])


def on(model, size=SIZE, pooling="mean", **settings):
    learner = learners.MetricLearner(heads.CosineHead(), layers.ShotConditioning(4), **settings)
    learner.attach(backbones.KerasBackbone(model, pooling), data.Preprocessing(size))
    return learner


def test_each_row_acts_as_the_models_own_scales_and_offsets_would():
    learner = on(model := small_keras_model())
    assert distance([features(learner, IMAGES)], [model(STANDARDISED)]) < 1e-5
    assert len(learner.backbone.films()) == 4
    twin, rng = small_keras_model(), np.random.default_rng(0)
    norms = [layer for layer in twin.layers if "norm" in layer.name]
    for film, layer in zip(learner.backbone.films(), norms, strict=True):
        for name in ("gamma", "beta"):
            table = getattr(film, name)
            table.assign(table.numpy() + rng.uniform(0, 0.5, table.shape))
            getattr(layer, name).assign(table.numpy()[2])
    assert distance([features(learner, IMAGES, [3, 3])], [twin(STANDARDISED)]) < 1e-5
    assert distance([model(STANDARDISED)], [small_keras_model()(STANDARDISED)]) == 0


def test_batch_norm_measures_and_updates_its_statistics_as_keras_does():
    learner = on(model := small_keras_model(dropout=0), statistics="running")
    objective = learner.objective(EPISODE)
    model(STANDARDISED, training=True)
    theirs = [x for layer in model.layers if "batch" in layer.name for x in layer.weights[2:]]
    assert distance(objective.running_values, [x.numpy() for x in theirs]) < 1e-4


def test_only_the_tables_train_if_that_is_asked():
    learner = on(small_keras_model(), train_only="film")
    assert {weight.name for weight in learner.trainable_weights} == {"gamma", "beta", "scale"}
    with tf.GradientTape() as tape:
        loss = learner.objective(EPISODE).loss
    assert all(np.any(x) for x in tape.gradient(loss, learner.trainable_weights))


def test_a_model_that_standardises_its_input_gets_pixels_also_after_saving(tmp_path):
    standardise = keras.layers.Normalization()
    standardise.adapt(np.float32(IMAGES))
    inner = small_keras_model()
    model = keras.Sequential([keras.Input((SIZE, SIZE, 3)), standardise, inner])
    model_store.save(tmp_path / "model", on(model))
    loaded = scone_tf.load_model(tmp_path / "model")
    assert distance([features(loaded, IMAGES)], [model(np.float32(IMAGES))]) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("family", ["ResNetBackbone", "ViTBackbone"])
def test_keras_hubs_backbones(family, tmp_path):
    hub = pytest.importorskip("keras_hub")
    if family == "ViTBackbone":
        model = hub.models.ViTBackbone((SIZE, SIZE, 3), 8, 1, 2, 8, 16)
        learner, expected = on(model, pooling="first"), model(STANDARDISED)[:, 0]
    else:
        model = hub.models.ResNetBackbone([64], [3], [64, 8], [1, 1], [1, 2], "basic_block")
        learner, expected = on(model), np.mean(model(STANDARDISED), (1, 2))
    learner.save(tmp_path / "learner.keras")
    loaded = scone_tf.load_model(tmp_path / "learner.keras")
    assert distance([features(loaded, IMAGES)], [expected]) < 1e-5


def test_what_cannot_work_is_refused_with_a_remedy(tmp_path):
    plain = keras.Sequential([keras.Input((SIZE, SIZE, 3)), keras.layers.Conv2D(2, 3)])
    with pytest.raises(InputError, match="no normalisation layer"):
        on(plain)
    with pytest.raises(InputError, match="Set `image_size`"):
        on(small_keras_model(), size=32)
    with pytest.raises(InputError, match="Wrap a Keras model in `KerasBackbone`"):
        learners.MetricLearner().attach(plain, data.Preprocessing(SIZE))
    plain.save(tmp_path / "plain.keras")
    with pytest.raises(InputError, match="no learner"):
        scone_tf.load_model(tmp_path / "plain.keras")


def test_code_inside_a_model_is_neither_saved_nor_loaded(tmp_path):
    doubled = keras.layers.Lambda(lambda x: 2 * x)
    model = keras.Sequential([keras.Input((SIZE, SIZE, 3)), small_keras_model(), doubled])
    with pytest.raises(InputError, match="Lambda"):
        model_store.save(tmp_path / "model", on(model))
    model.save(tmp_path / "model.keras")
    with pytest.raises(InputError, match="Lambda"):
        backbones.KerasBackbone(tmp_path / "model.keras")


def test_a_stored_model_cannot_name_another_file(tmp_path):
    small_keras_model().save(tmp_path / "other.keras")
    learner = learners.MetricLearner()
    learner.attach(backbones.KerasBackbone(tmp_path / "other.keras"), data.Preprocessing(16))
    config = learner.get_config()
    config["backbone"]["model"] = str(tmp_path / "other.keras")
    with pytest.raises(InputError, match="holds no architecture"):
        model_store.from_data(model_store.arrays(learner), config, tmp_path)
