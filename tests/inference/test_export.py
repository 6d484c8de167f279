import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from scone_tf import FewShotClassifier, InputError, export, predict
from scone_tf.core.origin import Origin
from scone_tf.heads.mahalanobis import MahalanobisHead
from scone_tf.storage import model_store
from tests.inference import samples
from tests.miniatures import assert_refused, call, make_learner, with_origin

# Prints the labels and probabilities of the files that it is given, where scone_tf cannot import.
LITERT = """
import json, sys
sys.modules["scone_tf"] = sys.modules["tensorflow"] = None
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
    graph = (tmp_path / "served" / "saved_model.pb").read_bytes()
    assert b"PyFunc" not in graph  # Such an op would call back into this package.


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
    model = with_origin(make_learner(head=MahalanobisHead()), Origin("run"))
    model_store.save(tmp_path / "model", model)
    classifier = FewShotClassifier(tmp_path / "model").fit(folders / "support")
    with pytest.raises(InputError, match=r"no MatrixTriangularSolve\. Export a SavedModel"):
        classifier.export(tmp_path / "classifier.tflite")
    assert not (tmp_path / "classifier.tflite").exists()
