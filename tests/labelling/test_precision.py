"""The faster ways to the default's features, against the Keras backbone."""

import csv
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from scone_tf import FewShotClassifier
from scone_tf.backbones.vit import ViT
from scone_tf.core import parts
from scone_tf.core.errors import BadSetting
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.data import Reading
from scone_tf.labelling import defaults, quick, settings
from scone_tf.labelling.folded_vit import FoldedViT
from scone_tf.labelling.fused_vit import FusedViT
from scone_tf.labelling.pixels import PixelReader
from scone_tf.layers import module
from scone_tf.learners.metric import MetricLearner

VIEWS = ("class:3", "centre:3", "spread:3", "mean:3", "class:2", "centre:1", "spread:1")


@pytest.fixture(scope="module", params=[0, 2], ids=["plain", "registers"])
def case(request):
    rng, learner = np.random.default_rng(0), MetricLearner()
    backbone = ViT(16, 3, 2, 24, 4, 5, registers=request.param, views=VIEWS)
    learner.attach(backbone, Preprocessing(14))
    for weight in backbone.weights:
        weight.assign_add(rng.normal(0, 0.2, weight.shape))
    images = rng.integers(256, size=(3, 14, 14, 3), dtype=np.uint8)
    encoder = learner.adapt_encoder(images, tf.range(3))[0]
    kernel = backbone.blocks[1].expand.kernel
    encoder = encoder._replace(weights={kernel.path: 0.5 * kernel.value})
    return learner, encoder, images, learner.embed(encoder, images).numpy()


def in_numpy(learner, encoder, precision):
    weights = module.snapshot(module.named_weights(learner.backbone) | encoder.weights)
    for name, film in encoder.films.items():
        weights |= {f"gamma:{name}": film.gamma.numpy(), f"beta:{name}": film.beta.numpy()}
    return FoldedViT(parts.settings(learner.backbone), weights, learner.preprocessing, precision)


@pytest.mark.parametrize("precision, least, most", [("float32", 0, 1e-5), ("bfloat16", 1e-4, 2e-2)])
def test_both_folded_networks_give_the_backbones_views(case, precision, least, most):
    learner, encoder, images, expected = case
    fused = FusedViT(learner.backbone, encoder, learner.preprocessing, precision)
    for network in (fused, in_numpy(learner, encoder, precision)):
        assert least <= np.abs(network(images) - expected).max() < most


def test_numpy_rounds_to_bfloat16_as_ml_dtypes_does(case):
    values = np.float32([*np.random.default_rng(0).normal(0, 9, 999), 1 + 2**-8, 1 + 3 * 2**-8])
    found = in_numpy(*case[:2], "bfloat16")._narrow(values)
    np.testing.assert_array_equal(found, values.astype(ml_dtypes.bfloat16).astype(np.float32))


@pytest.mark.parametrize("shape", [(40, 52), (91, 60), (20, 21), (9, 200)])
@pytest.mark.parametrize("ending", ["jpg", "png"])
def test_pillow_gives_the_pixels_that_tensorflow_does(tmp_path, shape, ending):
    noise = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    Image.fromarray(noise).save(path := tmp_path / f"a.{ending}")
    wanted = Preprocessing(28, "shorter_side", "bicubic", 0.85), Reading(invert=ending == "png")
    gaps = np.abs(np.int32(quick._PillowReader(*wanted)(path)) - PixelReader(*wanted)(path))
    assert gaps.max() <= 1 and gaps.mean() < 0.01


@pytest.mark.slow
def test_a_saved_classifier_keeps_its_precision(public, models, folders, tmp_path):
    narrow = FewShotClassifier(models["public"], precision="bfloat16").fit(folders / "support")
    narrow.save(tmp_path / "saved")
    loaded = FewShotClassifier.load(tmp_path / "saved").set_params(precision="auto")
    found, expected, wide = (x.predict_proba(folders / "query") for x in (loaded, narrow, public))
    np.testing.assert_array_equal(found, expected)
    assert 0 < np.abs(found - wide).max() < 0.05
    assert narrow._fitted.featurizer.identity != public._fitted.featurizer.identity


def test_another_precision_is_refused(folders):
    with pytest.raises(BadSetting, match="bfloat16"):
        FewShotClassifier(precision="int8").fit(folders / "support")


@pytest.mark.slow
def test_one_image_gets_the_same_row_without_tensorflow(public, folders, tmp_path):
    public.save(tmp_path / "saved")
    image = next((folders / "query").glob("*/*"))
    program = "import sys, runpy; sys.modules['tensorflow'] = None\n"
    program += "runpy.run_module('scone_tf.predict', run_name='__main__')"
    flags = [f"--classifier={tmp_path / 'saved'}", f"--query={image}", "--max_distance=0"]
    printed = subprocess.check_output([sys.executable, "-c", program, *flags], text=True)
    (row,), (expected,) = csv.DictReader(printed.splitlines()), public.stream([image])
    assert row["label"] == "unknown" and expected.label in row.values()
    assert float(row["score"]) == pytest.approx(expected.score, abs=1e-4)
    assert float(row["distance"]) == pytest.approx(expected.distance, abs=1e-4)


@pytest.mark.slow
def test_other_classifiers_are_left_to_tensorflow(models, folders, tmp_path):
    FewShotClassifier(models["public"], head="means").fit(folders / "support").save(tmp_path / "a")
    assert quick.load(tmp_path / "a") is None


def test_a_preset_is_a_model_at_a_size_unless_a_folder_has_its_name(models, monkeypatch, tmp_path):
    monkeypatch.setitem(settings.PRESETS, "fast", (str(models["public"]), 14))
    monkeypatch.chdir(tmp_path)
    assert defaults.open_model("fast").preprocessing.image_size == 14
    (tmp_path / "fast").symlink_to(models["public"])
    assert defaults.open_model("fast").preprocessing.image_size > 14
