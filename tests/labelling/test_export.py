"""Exports, against `predict` on the same files."""

import csv
import io
import json
import subprocess
import sys
import zipfile

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import encode, packer, table
from PIL import Image, ImageOps

from scone_tf import FewShotClassifier, InputError, export, predict
from scone_tf.core.reading import Reading
from scone_tf.heads.mahalanobis import MahalanobisHead
from tests.data.helpers import encoded
from tests.data_prep.helpers import write_files
from tests.images.drawn import as_rgb, grey, scene, stretched
from tests.labelling import samples
from tests.miniatures import assert_refused, call, make_learner

# Prints the outputs for an array of inputs as an app gets them, where scone_tf cannot import.
APP = """
import json, sys
sys.modules["scone_tf"] = sys.modules["tensorflow"] = None
import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
model, found = CompiledModel.from_file(sys.argv[1]), []
inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
for image in np.load(sys.argv[2]):
    inputs[0].write(image.ravel())
    model.run_by_index(0, inputs, outputs)
    sizes = int(sys.argv[3]), 1
    found.append([each.read(size, np.float32).tolist() for each, size in zip(outputs, sizes)])
print(json.dumps(list(zip(*found))))
"""
BLANK = np.full((30, 40, 3), 7, np.uint8)


def in_an_app(path, images):
    """The names in the file, the probabilities [count, names], and the distances [count]."""
    names = zipfile.ZipFile(path).read("labels.txt").decode().splitlines()
    np.save(path.with_suffix(".npy"), images)
    command = [sys.executable, "-c", APP, path, path.with_suffix(".npy"), str(len(names))]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    probabilities, distances = json.loads(output)
    return names, np.array(probabilities), np.ravel(distances)


def served(path):
    return tf.saved_model.load(str(path)).signatures


def first_of(parent, slot):
    """The first table in a vector of tables, read by the `flatbuffers` library."""
    start = parent.Vector(parent.Offset(4 + 2 * slot))
    return table.Table(parent.Bytes, parent.Indirect(start))


def described(path):
    """From the standard metadata: whether the input is an image, and the file of class names."""
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    (entry,) = (each for each in model.metadata if each.name == b"TFLITE_METADATA")
    data = bytes(model.buffers[entry.buffer].data)
    assert data[4:8] == b"M001"
    graph = first_of(table.Table(data, encode.Get(packer.uoffset, data, 0)), 3)
    image, names = first_of(graph, 2), first_of(first_of(graph, 3), 6)
    content = table.Table(data, image.Indirect(image.Pos + image.Offset(10)))
    assert data[names.Pos + names.Offset(8)] == 2  # TENSOR_AXIS_LABELS
    return data[content.Pos + content.Offset(4)] == 2, names.String(names.Pos + names.Offset(4))


def awkward_files():
    """Pictures of any shape, one in all eight orientations, and with transparency."""
    rng, files = np.random.default_rng(0), {"blank.png": encoded(BLANK)}
    for number, shape in enumerate([(9, 30), (131, 77), (24, 24), (60, 200)]):
        pixels = samples.picture(rng.integers(0, 200, 3), number, shape)
        files[f"shape{number}.jpg"] = encoded(pixels, "JPEG")
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        files[f"turned{orientation}.jpg"] = encoded(scene(), "JPEG", exif=exif)
    files["palette.png"] = encoded(Image.fromarray(scene()).quantize(4), transparency=1)
    files["alpha.webp"] = encoded(scene(bands=4), "WEBP", lossless=True)
    return files


@pytest.mark.slow
@pytest.mark.parametrize("name", ["public", "recommended"])
def test_both_exports_give_predicts_answer(models, tmp_path, name):
    samples.write_folders(tmp_path)
    write_files(tmp_path / "query", awkward_files())
    flags = [f"--model={models[name]}", f"--support={tmp_path}/support", "--unknown"]
    done = call(predict, *flags, f"--query={tmp_path}/query", f"--save={tmp_path}/saved")
    rows = list(csv.DictReader(io.StringIO(done.out)))
    paths, labels = ([row[key] for row in rows] for key in ("path", "label"))
    assert set(labels) >= {*samples.SHOTS, "", *["unknown"] * (name == "public")}
    classifier = FewShotClassifier.load(tmp_path / "saved")
    seen = np.array(labels) != ""
    expected = list(classifier.stream(np.array(paths)[seen].tolist()))
    scores = np.stack([each.probabilities for each in expected])
    distances = [each.distance for each in expected]

    (tmp_path / "served" / "variables").mkdir(parents=True)  # What an earlier export left.
    classifier.export(tmp_path / "served")
    signatures = served(tmp_path / "served")
    found = signatures["serving_default"](files=tf.stack([*map(tf.io.read_file, paths)]))
    assert [label.decode() for label in found["label"].numpy()] == labels
    np.testing.assert_allclose(found["probabilities"][seen], scores, atol=2e-3)
    np.testing.assert_allclose(found["distance"][seen], distances, atol=1e-3)
    assert not found["probabilities"][~seen].numpy().any()
    upright = np.asarray(ImageOps.exif_transpose(Image.open(paths[-1])))
    last = signatures["pixels"](pixels=tf.constant(upright[None]))
    np.testing.assert_allclose(last["probabilities"], scores[-1:], atol=1e-4)
    assert signatures["class_names"]()["class_names"].numpy()[1].decode() == "grün"
    names = signatures["names"](index=tf.constant([1, 0]))["name"].numpy()
    assert [name.decode() for name in names] == list(samples.SHOTS)[1::-1]
    graph = (tmp_path / "served" / "saved_model.pb").read_bytes()
    assert b"PyFunc" not in graph  # Such an op would call back into this package.

    done = call(export, f"--classifier={tmp_path}/saved", f"--output={tmp_path}/a.tflite")
    assert (done.status, done.out) == (0, ""), done.err
    encoder = classifier._fitted.encoder
    pixels = samples.model_pixels(encoder.learner.preprocessing, paths, encoder.reading)
    names, probabilities, found = in_an_app(tmp_path / "a.tflite", pixels)
    assert names == [*samples.SHOTS, "unknown"]
    assert [names[row.argmax()] if row.any() else "" for row in probabilities] == labels
    known = probabilities[seen, -1] == 0
    np.testing.assert_allclose(probabilities[seen][known, :-1], scores[known], atol=1e-3)
    np.testing.assert_allclose(found[seen], distances, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framing", "name"),
    [("squash", "pixels"), ("pad", "padded_pixels"), ("crop", "cropped_pixels")],
)
def test_litert_invites_an_app_to_stretch_a_photo_only_where_predict_does(
    models, folders, tmp_path, framing, name
):
    classifier = FewShotClassifier(models["public"], reading=Reading(framing=framing))
    classifier.fit(folders / "support").export(path := tmp_path / "a.tflite")
    assert described(path) == (framing == "squash", b"labels.txt")
    app = Interpreter(str(path))
    (stated,) = app.get_input_details()
    assert (stated["name"], stated["shape_signature"].tolist()) == (name, [1, 24, 24, 3])
    outputs = [(each["name"], each["dtype"]) for each in app.get_output_details()]
    assert outputs == [("probabilities", np.float32), ("distance", np.float32)]

    photo = Image.fromarray(scene(0, 56, 112))
    mean = tuple(np.mean(photo, (0, 1)).round().astype(int))
    square = {
        "squash": photo.resize((24, 24)),
        "pad": ImageOps.pad(photo, (24, 24), color=mean),
        "crop": photo.resize((56, 28)).crop((16, 2, 40, 26)),
    }[framing]
    found = app.get_signature_runner()(**{name: np.asarray(square)[None]})
    (expected,) = classifier.stream([photo])
    np.testing.assert_allclose(found["probabilities"][0], expected.probabilities, atol=0.01)
    np.testing.assert_allclose(found["distance"][0], expected.distance, atol=0.005)
    with pytest.raises(RuntimeError):
        Interpreter(str(path)).get_signature_runner()(**{name: np.asarray(photo)[None]})


@pytest.mark.slow
def test_exports_keep_the_window_and_a_class_of_blank_pictures(models, tmp_path):
    def counts(seed, top):
        return stretched(grey(seed, 24, 24), 0, top, np.uint16)

    examples = [counts(seed, top) for top in (1200, 4000, 9) for seed in range(3)]
    classifier = FewShotClassifier(models["public"], reading=Reading(framing="pad"))
    classifier.fit(examples, np.repeat(["dim", "bright", "empty"], 3))
    queries = [counts(7, top) for top in (1200, 4000, 9)]
    assert classifier.predict(queries).tolist() == ["dim", "bright", "empty"]
    scores, values = classifier.predict_proba(queries), np.float32([*map(as_rgb, queries)])

    classifier.export(tmp_path / "served")
    signatures = served(tmp_path / "served")
    files = tf.constant([bytes(imagecodecs.png_encode(x)) for x in queries])
    for found in (
        signatures["serving_default"](files=files),
        signatures["samples"](samples=tf.constant(values)),
    ):
        np.testing.assert_allclose(found["probabilities"], scores, atol=1e-4)
        assert found["label"][-1] == b"empty"
    stored = json.loads(signatures["reading"]()["reading"].numpy()[0])
    assert (stored["task_windows"], stored["framing"]) == ([["uint16", 0, 4095]], "pad")

    classifier.export(tmp_path / "a.tflite")
    np.testing.assert_allclose(in_an_app(tmp_path / "a.tflite", values)[1], scores, atol=1e-3)
    assert json.loads(zipfile.ZipFile(tmp_path / "a.tflite").read("reading.json")) == stored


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
