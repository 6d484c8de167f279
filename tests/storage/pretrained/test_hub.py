"""The hub's real client, against a small server of our own; and the real weights on request."""

import csv
import hashlib
import http.server
import io
import os
import re
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants
from PIL import Image

import scone_tf
from scone_tf.core.errors import InputError
from scone_tf.storage import model_store
from scone_tf.storage.pretrained import hub as hub_module
from tests.miniatures import call, call_evaluate
from tests.storage.pretrained import foreign

COMMIT = "c0ffee" + "0" * 34
real_weights = pytest.mark.skipif(
    os.environ.get("SCONE_TEST_HUB") != "1", reason="downloads weights; set SCONE_TEST_HUB=1"
)


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        repository, _, rest = self.path[1:].partition("/resolve/")
        revision, _, name = rest.partition("/")
        folder, content = self.server.root / repository, b""
        if repository == "us/gated":
            status, error = 403, "GatedRepo"
        elif repository == "us/refused":
            status, error = 400, ""
        elif not folder.is_dir():
            status, error = 404, "RepoNotFound"
        elif revision not in ("main", COMMIT):
            status, error = 404, "RevisionNotFound"
        elif not (folder / name).is_file():
            status, error = 404, "EntryNotFound"
        else:
            status, error, content = 200, "", (folder / name).read_bytes()
        if repository == "us/short" and self.command == "GET":
            content = content[:-1]
        self.send_response(status)
        headers = {"X-Error-Code": error, "X-Repo-Commit": COMMIT, "Content-Length": len(content)}
        for key, value in (headers | {"ETag": hashlib.sha1(content).hexdigest()}).items():
            self.send_header(key, value)
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.root, server.requests = tmp_path, []
    foreign.write_dinov2(tmp_path / "us" / "tiny")
    shutil.copytree(tmp_path / "us" / "tiny", tmp_path / "us" / "short")
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for name, value in {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.shutdown()
    server.server_close()


def test_weights_are_downloaded_once_and_from_one_commit(hub, tmp_path, caplog):
    weights = foreign.weights_of(tmp_path / "us" / "tiny") | {"unused": np.zeros(750_000, "f")}
    safetensors.numpy.save_file(weights, tmp_path / "us/tiny/model.safetensors")
    with caplog.at_level("INFO"):
        model = model_store.load("hf://us/tiny")
    assert "Downloading hf://us/tiny (3 MB)" in caplog.text
    assert model_store.weights_id(model) == model_store.weights_id(
        model_store.load(str(tmp_path / "us" / "tiny"))
    )
    assert model.origin.name == "hf://us/tiny"
    assert f"/us/tiny/resolve/{COMMIT}/model.safetensors" in hub.requests
    hub.requests.clear()
    for address in ("hf://us/tiny", f"hf://us/tiny@{COMMIT}"):
        assert model_store.weights_id(model_store.load(address)) == model_store.weights_id(model)
    assert not hub.requests


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "google/siglip2-base-patch16-224"])
def test_the_presets_weights_are_pinned_unless_a_revision_is_given(hub, name):
    for address, revision in [(f"hf://{name}", "[0-9a-f]{40}"), (f"hf://{name}@main", "main")]:
        hub.requests.clear()
        with pytest.raises(InputError, match="The hub has no"):
            model_store.load(address)
        assert re.fullmatch(f"/{name}/resolve/{revision}/config.json", hub.requests[0])


@pytest.mark.parametrize(
    ("address", "phrase"),
    [
        ("hf://us/tinny", "Check the spelling"),
        ("hf://us/tiny@v2", "Check the spelling"),
        ("hf://us/gated", "gated"),
        ("hf://us/refused", "Cannot download"),
        ("hf://us/short", "Cannot download"),
        ("hf://tiny", "not a model's address"),
        ("hf://us/../../tiny", "not a model's address"),
        ("timm/resnet18.a1_in1k", "write hf://timm/"),
    ],
)
def test_a_wrong_address_is_explained(hub, address, phrase):
    with pytest.raises(InputError, match=phrase):
        model_store.load(address)


def test_pickled_weights_are_not_fetched(hub, tmp_path):
    folder = tmp_path / "us" / "tiny"
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"no model\.safetensors"):
        model_store.load("hf://us/tiny")
    assert not any("pytorch_model" in request for request in hub.requests)


def test_a_cached_model_sends_no_telemetry(hub):
    model_store.load("hf://us/tiny")
    hub.requests.clear()
    settings = {"HF_ENDPOINT": constants.ENDPOINT, "HF_HOME": str(hub.root / "home")}
    settings |= {"HF_HUB_CACHE": constants.HF_HUB_CACHE, "NO_PROXY": "127.0.0.1"}
    script = (  # A new process, since the client reports once in each. It needs no TensorFlow.
        "import runpy, sys; "
        "runpy.run_path(sys.argv[1])['find']('hf://us/tiny').file('model.safetensors')"
    )
    subprocess.run([sys.executable, "-c", script, hub_module.__file__], env=settings, check=True)
    assert not hub.requests


def test_weights_in_several_files_get_their_own_advice(hub, tmp_path):
    folder = tmp_path / "us" / "tiny"
    (folder / "model.safetensors").rename(folder / "model-00001-of-00001.safetensors")
    (folder / "model.safetensors.index.json").write_text("{}")
    for reference in ("hf://us/tiny", str(folder)):
        with pytest.raises(InputError, match="split over several files"):
            model_store.load(reference)


def test_without_a_connection_a_folder_is_suggested(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"Cannot download.*into a folder"):
        model_store.load("hf://us/tiny")


@pytest.fixture
def photos(real_data, tmp_path):
    for name in ("dalmatian", "ferry", "sunflower"):
        files = sorted((real_data("caltech101") / name).iterdir())
        for folder, own in (("support", files[:2]), ("query", files[2:4])):
            (tmp_path / folder / name).mkdir(parents=True)
            for file in own:
                shutil.copy(file, tmp_path / folder / name)
    return tmp_path


@real_weights
@pytest.mark.slow
def test_the_default_labels_real_photos_and_rejects_noise(photos):
    from scone_tf import predict

    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    (photos / "query" / "unknown").mkdir()
    Image.fromarray(noise).save(photos / "query" / "unknown" / "noise.png")
    done = call(predict, f"--support={photos}/support", f"--query={photos}/query", "--unknown")
    rows = list(csv.DictReader(io.StringIO(done.out)))
    assert len(rows) == 7, done.err
    assert [row["label"] for row in rows] == [row["path"].split(os.sep)[-2] for row in rows]


@real_weights
@pytest.mark.slow
def test_real_photos_are_labelled_by_names_alone(photos):
    classifier = scone_tf.FewShotClassifier(classes=["Dalmatian", "ferry", "sun_flower"]).fit()
    expected = np.repeat(classifier.classes_, 2)
    assert list(classifier.predict(photos / "query")) == list(expected)
    # transformers 5.27 gives these for the first four channels of the text's vector.
    (vector,) = classifier._fitted.encoder.embed_texts(
        ["this is a photo of black footed albatross."]
    )
    np.testing.assert_allclose(
        vector[vector != 0][:4], [-0.001732, -0.017795, 0.022011, -0.064563], atol=1e-5
    )


@real_weights
@pytest.mark.slow
@pytest.mark.parametrize("depth", [18, 50])
def test_real_resnets_label_real_photos(photos, depth):
    classifier = scone_tf.FewShotClassifier(f"hf://timm/resnet{depth}.a1_in1k").fit(
        photos / "support"
    )
    assert classifier.score(photos / "query") == 1


@real_weights
@pytest.mark.slow
def test_evaluating_real_weights_warns_of_what_they_have_seen(glyph_records):
    flags = ["--sources=glyphs", "--episodes=1", "--way=2", "--shots=1", "--queries=2"]
    done = call_evaluate(glyph_records, "hf://timm/resnet18.a1_in1k", *flags)
    assert done.status == 0
    assert "pre-trained on ImageNet-1k" in done.err
