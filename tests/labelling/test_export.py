import csv
import io
import json
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from scone_tf import FewShotClassifier, InputError, export, predict
from scone_tf.core.reading import Reading
from scone_tf.heads.mahalanobis import MahalanobisHead
from scone_tf.labelling import serving
from tests.data.helpers import encoded
from tests.images.drawn import as_rgb, grey, scene, seen, stretched
from tests.labelling import samples
from tests.miniatures import assert_refused, call, make_learner

# Prints the labels and probabilities of the files that it is given, where scone_tf cannot import.
LITERT = """
import json, sys
sys.modules["scone_tf"] = sys.modules["tensorflow"] = None
import imagecodecs
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image
run = Interpreter(sys.argv[1]).get_signature_runner()
found = [run(pixels=np.asarray(Image.open(path))[None]) for path in sys.argv[2:]]
labels, scores = ([x[key].tolist()[0] for x in found] for key in ("label", "probabilities"))
print(json.dumps([labels, found[0]["class_names"].tolist(), scores], default=bytes.decode))
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["public", "moments", "recommended"])
def test_command_class_and_both_exports_agree(models, tmp_path, name):
    samples.write_folders(tmp_path)
    rng = np.random.default_rng(0)
    for number, shape in enumerate([(9, 30), (131, 77), (24, 24), (60, 200)]):
        pixels = samples.picture(rng.integers(0, 200, 3), number, shape)
        Image.fromarray(pixels).save(tmp_path / "query" / f"other{number}.jpg")
    classifier = FewShotClassifier(models[name], unknown=True).fit(tmp_path / "support")
    classifier.save(tmp_path / "saved")
    labels = classifier.predict(tmp_path / "query").tolist()
    scores = classifier.predict_proba(tmp_path / "query")
    assert set(labels) >= {*samples.SHOTS, *["unknown"] * (name == "public")}

    flags = [f"--model={models[name]}", f"--support={tmp_path}/support", "--unknown"]
    rows = list(csv.DictReader(io.StringIO(call(predict, *flags, f"--query={tmp_path}/query").out)))
    assert [row["label"] for row in rows] == labels
    paths = [row["path"] for row in rows]

    done = call(export, f"--classifier={tmp_path}/saved", f"--output={tmp_path}/a.tflite")
    assert (done.status, done.out) == (0, ""), done.err
    command = [sys.executable, "-c", LITERT, tmp_path / "a.tflite", *paths]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert found[:2] == [labels, list(samples.SHOTS)]
    np.testing.assert_allclose(found[2], scores, atol=5e-3)

    (tmp_path / "served" / "variables").mkdir(parents=True)  # What an earlier export left.
    classifier.export(tmp_path / "served")
    loaded = tf.saved_model.load(str(tmp_path / "served"))
    served = loaded.signatures["serving_default"](files=tf.stack([*map(tf.io.read_file, paths)]))
    assert [label.decode() for label in served["label"].numpy()] == labels
    np.testing.assert_allclose(served["probabilities"], scores, atol=1e-4)
    last = loaded.signatures["pixels"](pixels=tf.constant(np.asarray(Image.open(paths[-1]))[None]))
    np.testing.assert_allclose(last["probabilities"], scores[-1:], atol=1e-4)
    assert loaded.signatures["class_names"]()["class_names"].numpy()[1].decode() == "grün"
    names = loaded.signatures["names"](index=tf.constant([1, 0]))["name"].numpy()
    assert [name.decode() for name in names] == list(samples.SHOTS)[1::-1]
    graph = (tmp_path / "served" / "saved_model.pb").read_bytes()
    assert b"PyFunc" not in graph  # Such an op would call back into this package.


@pytest.mark.slow
def test_exports_keep_the_window_and_the_framing_and_state_a_usable_shape(models, tmp_path):
    def counts(seed, top):
        return stretched(grey(seed, 20, 70), 0, top, np.uint16)

    examples = [counts(seed, top) for top in (1200, 4000) for seed in range(3)]
    classifier = FewShotClassifier(models["public"], reading=Reading(framing="pad"))
    classifier.fit(examples, ["dim"] * 3 + ["bright"] * 3).save(tmp_path / "saved")
    classifier, queries = (
        FewShotClassifier.load(tmp_path / "saved"),
        [counts(7, 1200), counts(7, 4000)],
    )
    assert classifier.predict(queries).tolist() == ["dim", "bright"]
    scores, levels = (
        classifier.predict_proba(queries),
        as_rgb(queries[0] * (255 / 4095)).round().astype(np.uint8),
    )

    classifier.export(tmp_path / "served")
    served = tf.saved_model.load(str(tmp_path / "served")).signatures
    for found in (
        served["serving_default"](
            files=tf.constant([bytes(imagecodecs.png_encode(x)) for x in queries])
        ),
        served["samples"](samples=tf.constant(np.stack([*map(as_rgb, queries)]), tf.float32)),
    ):
        np.testing.assert_allclose(found["probabilities"], scores, atol=1e-4)
    webp = served["serving_default"](files=tf.constant([encoded(levels, "WEBP", lossless=True)]))
    np.testing.assert_allclose(webp["probabilities"], scores[:1], atol=1e-4)
    stored = json.loads(served["reading"]()["reading"].numpy()[0])
    assert (stored["task_windows"], stored["framing"]) == ([["uint16", 0, 4095]], "pad")

    classifier.export(tmp_path / "a.tflite")
    app = Interpreter(str(tmp_path / "a.tflite"))
    app.allocate_tensors()
    (stated,) = app.get_input_details()
    resized = np.asarray(Image.fromarray(levels).resize(stated["shape"][1:3]))
    assert resized.shape[0] > 8
    app.set_tensor(stated["index"], resized[None])
    app.invoke()
    outputs = [app.get_tensor(each["index"]) for each in app.get_output_details()]
    (probabilities,) = (each for each in outputs if each.shape == (1, 2))
    np.testing.assert_allclose(probabilities, classifier.predict_proba(resized), atol=5e-3)
    found = Interpreter(str(tmp_path / "a.tflite")).get_signature_runner()(pixels=levels[None])
    np.testing.assert_allclose(found["probabilities"], scores[:1], atol=5e-3)
    assert json.loads(found["reading"][0]) == stored


@pytest.mark.parametrize(
    "settings",
    [{}, {"window": "image"}, {"window": (9, 900)}, {"bands": (3, 2, 1)}, {"background": "black"}],
)
def test_a_served_model_decodes_as_intake_does(settings):
    rgba, frames = scene(bands=4), {"save_all": True, "append_images": [Image.fromarray(scene(1))]}
    for data in (
        encoded(scene(), "JPEG"),
        encoded(scene(), "WEBP"),
        encoded(scene(), "WEBP", lossless=True, **frames),
        encoded(rgba, "WEBP", lossless=True, exact=True),
        encoded(rgba),
        encoded(grey() > 99),
        encoded(stretched(grey(), 0, 4095, np.uint16)),
        encoded(stretched(grey(), 30_000, 31_000, np.uint16)),
        bytes(imagecodecs.png_encode(stretched(rgba, 0, 65535, np.uint16))),
    ):
        found = serving.decode(tf.constant(data), Reading(**settings), "INTEGER_ACCURATE")
        np.testing.assert_allclose(found, seen(data, **settings)[0], atol=1)


def test_an_export_never_replaces_other_files(folders, tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    for flags, phrase in (
        ([f"--output={tmp_path}"], "holds more than an earlier export"),
        ([f"--output={tmp_path}/thesis.tex"], "holds more than an earlier export"),
        ([f"--output={tmp_path}", "--format=litert"], "is a folder"),
        ([f"--output={tmp_path}/a", "--format=onnx"], "'savedmodel', 'litert'"),
        ([], "--output is required"),
    ):
        assert_refused(call(export, f"--support={folders}/support", *flags), phrase)
    assert (tmp_path / "thesis.tex").read_text() == "years of work"


@pytest.mark.slow
def test_an_operator_that_litert_lacks_is_named(folders, tmp_path):
    class Solving(MahalanobisHead):
        def classify(self, state, features):
            solved = tf.linalg.triangular_solve(state[1][0], tf.transpose(features))
            return super().classify(state, tf.transpose(solved))

    classifier = FewShotClassifier(make_learner(), head=Solving()).fit(folders / "support")
    with pytest.raises(InputError, match=r"no MatrixTriangularSolve\. Export a SavedModel"):
        classifier.export(tmp_path / "classifier.tflite")
    assert not (tmp_path / "classifier.tflite").exists()
