"""Every learner gives the same labels through every command, file and export."""

import csv
import io

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from PIL import Image
from scipy import special

import scone_tf
from scone_tf import config, data, predict
from scone_tf.core import parts
from scone_tf.labelling import report, tuning
from scone_tf.learners.episodic import EpisodicLearner
from tests.manual.pages import blocks
from tests.miniatures import CHECKOUT, call, small_keras_model
from tests.storage.pretrained import foreign

pytestmark = pytest.mark.slow
# Name -> the gin parts and the bindings that make it.
METHODS = {
    "scone": (["parts/learner/scone_protonet.gin"], ["ShotConditioning.eval_candidates=[]"]),
    "recommended": (["parts/conditioning/recommended.gin"], []),
    "est": (["parts/method/est.gin"], ["EstHead.fitting_episodes=2", "EstHead.rho_candidates=[]"]),
    "feat": (["parts/learner/feat.gin"], []),
    "anil": (["parts/learner/anil.gin"], ["AnilHead.inner_steps=1"]),
    "maml": (["parts/learner/first_order_maml.gin"], ["Maml.inner_steps=1"]),
    "proto_maml": (["parts/learner/proto_maml.gin"], ["ProtoMaml.inner_steps=1"]),
    "simple_cnaps": (["parts/learner/simple_cnaps.gin"], ["Cnaps.encoder_width=2"]),
    "tasknorm": (["parts/learner/tasknorm.gin"], ["Cnaps.encoder_width=2"]),
    "sur_pf": (["parts/learner/sur_pf.gin"], ["SurLearner.batch_size=4"]),
    "url": (["parts/learner/url.gin"], ["Url.steps=[(1, 0), (2, 3)]"]),
    "dipa": (["parts/learner/dipa.gin"], ["Dipa.steps=2"]),
    "tuned": (["tuned.gin"], ["TunedFilm.steps=1"]),
    "keras": (["keras.gin"], ["pretrain_steps=1"]),
}
# An export is slow, so it is tried once for each kind of state: the shots' rows, a support's
# moments, tuned weights, a map on the features, tuned offsets, and a network that is not ours.
EXPORTED = ("recommended", "tasknorm", "maml", "url", "dipa", "keras")
SHORT = ["finetune_steps=1", "valid_episodes=1", "test_episodes=1", "test_shots=[2]"]
KERAS_PART = "Recipe.backbone = @KerasBackbone()\nKerasBackbone.model = 'small.keras'\n"


@pytest.fixture
def own_files(tmp_path, monkeypatch):
    """The manual's method that tunes the backbone, a Keras model and a transformer."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(parts, "REGISTRY", dict(parts.REGISTRY))
    page = CHECKOUT / "docs/extending.md"
    (tmp_path / "tuned.py").write_text(blocks(page, "python")[1])
    (tmp_path / "tuned.gin").write_text(blocks(page, "gin")[1])
    (tmp_path / "keras.gin").write_text(KERAS_PART)
    small_keras_model().save("small.keras")
    foreign.write_dinov2(tmp_path / "dinov2")
    # Without a crop, since the test's files hold pixels that have been framed already.
    foreign.edit(tmp_path / "dinov2/preprocessor_config.json", size={"shortest_edge": 24})


def recipe_files(name):
    return [str(CHECKOUT / "tests/tiny.gin"), "parts/backbone/conv4.gin", *METHODS[name][0]]


def test_each_way_to_adapt_an_encoder_is_exported(own_files):
    ours = {cls for cls in parts.REGISTRY.values() if cls.__module__.startswith("scone_tf.")}
    ways = {cls.adapt_encoder for cls in ours if issubclass(cls, EpisodicLearner)}
    recipes = [config.load(recipe_files(name), METHODS[name][1]).recipe for name in EXPORTED]
    assert {type(recipe.learner).adapt_encoder for recipe in recipes} == ways


def write_images(folder, images, labels):
    paths = [folder / f"{label}/{number:02}.png" for number, label in enumerate(labels)]
    for path, pixels in zip(paths, images, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    return paths


@pytest.mark.parametrize("name", METHODS)
def test_training_evaluate_predict_save_load_and_both_exports_agree(
    name, glyph_records, tiny_run, tmp_path, own_files, monkeypatch
):
    # Unlike `evaluate`, `predict` keeps a tuning only if it helps, which test_tune.py checks.
    monkeypatch.setattr(tuning, "_favours", lambda after, before: True)
    monkeypatch.setattr(report, "LEAST_FOR_TEMPERATURE", 2)
    *_, row = scone_tf.train_model(
        recipe_files(name),
        glyph_records,
        bindings=[*SHORT[name == "est" :], "Recipe.test_pretrained=False", *METHODS[name][1]],
        run_dir="run",
        train_sources="glyphs",
        init_from={"keras": None, "dipa": "dinov2"}.get(name, tiny_run[0]),
    )
    learner = scone_tf.load_model("run")
    settings = {"way": 5, "shots": 2, "queries": 3, "episodes": 1, "precision": "float32"}
    (again,) = scone_tf.evaluate_model(learner, glyph_records, "glyphs", **settings)
    for key in ("episodes_id", "weights_id", "learner", "episode_difficulties"):
        assert again[key] == row[key]

    # The same episode, as a user's files.
    (episode,) = data.numpy_episodes(
        glyph_records, "glyphs", "test", data.EpisodeConfig(5, 2, 3), numbers=range(1),
        preprocessing=learner.preprocessing, normalize=False,
    )  # fmt: skip
    write_images(tmp_path / "support", *episode[:2])
    paths = write_images(tmp_path / "query", *episode[2:4])
    learner.save("learner.keras")
    logits = keras.saving.load_model("learner.keras")(episode).numpy()
    labels = [str(label) for label in logits.argmax(1)]
    assert 100 * np.mean(logits.argmax(1) == episode.query_labels) == pytest.approx(
        row["accuracy"], abs=1e-3
    )

    finished = call(predict, "--model=run", "--support=support", "--query=query", "--save=saved")
    assert [line["label"] for line in csv.DictReader(io.StringIO(finished.out))] == labels
    classifier = scone_tf.FewShotClassifier.load("saved")
    scores = classifier.predict_proba(paths)
    factor = classifier._fitted.scorer.factor
    np.testing.assert_allclose(scores, special.softmax(factor * logits, 1), atol=2e-3)

    if name in EXPORTED:
        check_exports(classifier, episode.query_images, scores)


def check_exports(classifier, images, scores):
    classifier.export("served")
    served = tf.saved_model.load("served").signatures["pixels"]
    output = served(pixels=tf.constant(images))
    np.testing.assert_allclose(output["probabilities"], scores, atol=1e-3)
    classifier.export("classifier.tflite")
    run = Interpreter("classifier.tflite").get_signature_runner()
    (name,) = run.get_input_details()  # It says how the model frames a picture.
    outputs = [run(**{name: image[None]}) for image in images]
    np.testing.assert_allclose([x["probabilities"][0] for x in outputs], scores, atol=1e-3)
