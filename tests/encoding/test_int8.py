import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from scone_tf import FewShotClassifier
from scone_tf.encoding import converting, presets
from scone_tf.encoding.cache import Cache
from scone_tf.encoding.encoder import Encoder
from tests.labelling import samples

pytestmark = pytest.mark.slow
PIXELS = np.random.default_rng(0).integers(0, 256, (5, 24, 24, 3), np.uint8)


@pytest.mark.parametrize("name", ["public", "siglip"])
def test_only_the_blocks_are_rounded_and_no_image_affects_another(models, name):
    learner, _ = presets.open_model(models[name])
    exact, rounded = (Encoder(learner, precision=x) for x in ("float32", "int8"))
    found = rounded.embed(PIXELS)
    assert 1e-5 < np.abs(found - exact.embed(PIXELS)).max() < 0.03
    np.testing.assert_array_equal(rounded.embed(PIXELS[3:4])[0], found[3])
    tensors = Interpreter(model_content=rounded.graph(0)).get_tensor_details()
    assert sum(x["dtype"] == np.int8 and len(x["shape"]) == 2 for x in tensors) == 2 * 6


def test_the_cache_spares_compiling(models, tmp_path, monkeypatch):
    learner, _ = presets.open_model(models["public"])
    first = Encoder(learner, precision="int8", cache=Cache(tmp_path)).embed(PIXELS)
    monkeypatch.setattr(converting, "convert", None)
    again = Encoder(learner, precision="int8", cache=Cache(tmp_path)).embed(PIXELS)
    np.testing.assert_array_equal(again, first)


def test_a_saved_classifier_rounds_only_if_its_examples_were_rounded(models, tmp_path, monkeypatch):
    images, labels = samples.pictures(samples.SHOTS)
    for width, expected in ((999, "float32"), (1, "int8")):
        monkeypatch.setattr(presets.runtime, "has_bfloat16", lambda: False)
        monkeypatch.setattr(presets, "_LEAST_WIDTH_FOR_FEWER_BITS", width)
        classifier = FewShotClassifier(models["public"]).fit(images, labels)
        classifier.save(tmp_path / expected)
        monkeypatch.setattr(presets, "_LEAST_WIDTH_FOR_FEWER_BITS", 1)
        loaded = FewShotClassifier.load(tmp_path / expected)
        assert loaded._fitted.encoder.precision == expected
        np.testing.assert_array_equal(
            loaded.predict_proba(images), classifier.predict_proba(images)
        )


def test_a_litert_export_is_rounded_as_predict_is(models, tmp_path):
    images, labels = samples.pictures(samples.SHOTS)
    classifier = FewShotClassifier(models["siglip"], precision="int8").fit(images, labels)
    classifier.export(path := tmp_path / "model.tflite")
    run = Interpreter(str(path)).get_signature_runner()
    found = [run(pixels=pixels[None])["probabilities"][0] for pixels in PIXELS]
    np.testing.assert_allclose(found, classifier.predict_proba(PIXELS), atol=1e-5)
