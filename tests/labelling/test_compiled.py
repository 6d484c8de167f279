"""One image from a saved classifier, without TensorFlow."""

import csv
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from scone_tf import FewShotClassifier, predict
from scone_tf.data import Reading
from scone_tf.encoding import litert
from scone_tf.encoding.cache import Cache
from scone_tf.heads import MahalanobisHead
from scone_tf.items.item import Item
from scone_tf.labelling import compiled
from tests.labelling import samples
from tests.miniatures import call

pytestmark = pytest.mark.slow


def test_one_image_gets_the_same_row_without_tensorflow(public, models, folders, tmp_path):
    saved, image = tmp_path / "saved", next((folders / "query").glob("*/*"))
    flags = [f"--model={models['public']}", f"--support={folders / 'support'}", f"--save={saved}"]
    assert call(predict, *flags).status == 0
    program = "import sys, runpy; sys.modules.update(tensorflow=None, scipy=None, sklearn=None)\n"
    program += "runpy.run_module('scone_tf.predict', run_name='__main__')"
    flags = [f"--classifier={saved}", f"--query={image}", "--max_distance=0"]
    done = subprocess.run([sys.executable, "-c", program, *flags], text=True, capture_output=True)
    assert done.returncode == 0 and "INFO" not in done.stderr, done.stderr
    (row,), (expected,) = csv.DictReader(done.stdout.splitlines()), public.stream([image])
    assert (row["label"], row["nearest"]) == ("unknown", expected.label)
    assert float(row["score"]) == pytest.approx(expected.score, abs=1e-4)
    assert float(row["distance"]) == pytest.approx(expected.distance, abs=1e-4)


def test_any_backbone_compiles_and_a_new_classifier_is_not_taken_for_the_old(models, tmp_path):
    cache, saved = Cache(tmp_path), tmp_path / "saved"
    noise = np.random.default_rng(0).integers(256, size=(30, 70, 3), dtype=np.uint8)
    Image.fromarray(noise).save(path := tmp_path / "query.jpg")
    classifier = FewShotClassifier(models["moments"], reading=Reading(invert=True, framing="pad"))
    classifier.fit(*samples.pictures(samples.SHOTS)).save(saved)
    assert compiled.load(saved, cache) is None
    compiled.store(saved, classifier._fitted, cache)
    ((_, found, _),) = compiled.load(saved, cache).predict([Item(str(path))])
    np.testing.assert_allclose(found.probabilities, classifier.predict_proba(path)[0], atol=2e-3)
    classifier.partial_fit([noise], ["new"]).save(saved)
    assert compiled.load(saved, cache) is None


def test_a_head_that_litert_lacks_is_tried_once_and_left_to_tensorflow(
    models, folders, tmp_path, monkeypatch
):
    saved, image = tmp_path / "saved", folders / "query/red/04.png"
    FewShotClassifier(models["public"], head=MahalanobisHead()).fit(folders / "support").save(saved)
    for _ in range(2):
        assert ",red," in call(predict, f"--classifier={saved}", f"--query={image}").out
        monkeypatch.setattr(litert, "convert", None)
