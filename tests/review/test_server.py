import contextlib
import csv
import hashlib
import io
import shutil
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from scone_tf import FewShotClassifier
from scone_tf.labelling.features import Featurizer
from scone_tf.review import __main__ as review
from scone_tf.review import learning, server
from scone_tf.system import files
from tests.labelling import samples
from tests.miniatures import assert_refused, call
from tests.review import running

ORIGIN = {"Origin": "http://localhost"}


class App:
    def __init__(self, session):
        self.session, self.root = session, session.pile.root
        self.client = server.create_app(session, "token", [self.root]).test_client()

    def id(self, name):
        return hashlib.sha256((self.root / name).read_bytes()).hexdigest()

    def get(self, address, **query):
        return self.client.get(f"/token/{address}", query_string=query)

    def post(self, name, /, **body):
        return self.client.post(f"/token/api/{name}", json=body, headers=ORIGIN)

    def label(self, target, *names):
        done = self.post("label", seen={self.id(f"{x}.png"): None for x in names}, target=target)
        assert done.json["changed"] == len(names)

    def teach(self):
        for name in ("blue", "green", "red"):
            self.label(name, *(f"{name[0]}{number}" for number in range(4)))

    def images(self, view, subject=""):
        self.session.settled()
        page = self.get("api/view", view=view, subject=subject).json
        return [image for section in page["sections"] for image in section["images"]]

    def table(self):
        return list(csv.DictReader(io.StringIO(self.get("export/labels.csv").text)))

    def own(self):
        return {x["path"]: x["label"] for x in self.table() if x["labelled_by"] == "person"}


@contextlib.contextmanager
def started(photos, model, unknown=False, **options):
    with running.opened(photos, unknown) as session:
        running.load(session, model, unknown=unknown, **options)
        yield App(session)


@pytest.fixture
def app(photos, models):
    with started(photos, models["public"]) as found:
        yield found


@pytest.mark.parametrize("in_stages", [False, True])
def test_the_exports_are_what_a_classifier_of_the_same_examples_gives(
    photos, models, tmp_path, monkeypatch, in_stages
):
    if in_stages:
        monkeypatch.setattr(learning, "_URGENT_NUMBERS", 0)
    with started(photos, models["public"], unknown=True) as app:
        app.teach()
        app.label("red", "b9")
        own, table = app.own(), app.table()
        assert sorted(x["path"] for x in app.images("class", 2)) == [
            f"g{n}.png" for n in range(4, 10)
        ]
        (tmp_path / "saved").write_bytes(app.get("export/classifier.safetensors").data)
        assert app.post("sort", folder=str(tmp_path / "out"), mode="copy").json["sorted"] == 30
    assert (len(own), own[str(photos / "b9.png")]) == (13, "red")
    fresh = FewShotClassifier(models["public"], unknown=True).fit(list(own), list(own.values()))
    for classifier in (fresh, FewShotClassifier.load(tmp_path / "saved")):
        expected = list(classifier.stream(photos))
        assert [row["predicted"] for row in table] == [each.label for each in expected]
        for name in ("score", "distance"):
            found = [float(row[name]) for row in table]
            np.testing.assert_allclose(found, [getattr(x, name) for x in expected], atol=1e-4)
    for row in table:
        assert (tmp_path / "out" / row["label"] / row["path"].rpartition("/")[2]).is_file()


def test_each_view_lists_what_it_says(app):
    assert [len(app.images(view)) for view in ("next", "unchecked", "strangers")] == [24, 30, 0]
    for section in app.get("api/view", view="groups").json["sections"]:
        assert len({image["path"][0] for image in section["images"]}) == 1
    app.label("blue", "b0", "b1", "b2", "b3")
    app.label("green", "g0", "g1", "g2", "g3")
    assert {f"r{n}.png" for n in range(10)} <= {x["path"] for x in app.images("strangers")}
    app.label("red", "r0", "r1", "r2", "r3")
    app.label(0, "r9")
    blue = app.images("class", 1)
    assert sorted(image["path"] for image in blue) == [f"b{n}.png" for n in range(4, 10)]
    assert {example["label"] for image in blue for example in image["nearest"]} == {1}
    assert [image["path"] for image in app.images("none")] == ["r9.png"]
    similar = [image["path"] for image in app.images("similar", app.id("g7.png"))]
    assert (similar[0], {path[0] for path in similar[:10]}) == ("g7.png", {"g"})
    app.label("green", "b9")
    scores = [image["score"] for image in app.images("unchecked")]
    assert scores[0] == min(scores) < scores[-1]
    first = app.images("suspects")[0]
    assert (first["path"], first["note"][:16]) == ("b9.png", "Looks like blue.")
    assert app.get("api/state").json["accuracy"]["percent"] == pytest.approx(100 * 12 / 13)
    app.post("confirm", labels={app.id("b9.png"): 2})
    assert "b9.png" not in [image["path"] for image in app.images("suspects")]


def test_a_large_pile_shows_the_likeliest_changes_first(app, monkeypatch):
    session = app.session
    app.label("blue", "b0", "b1")
    app.label("green", "g0", "g1")
    earlier = session.settled().guesses
    app.label("red", "r0")
    labels = session.settled().labels
    monkeypatch.setattr(learning, "_URGENT_NUMBERS", 12 * session.model.feature_size)
    first, whole = learning.guess(session.model, session.pile, labels, 1, earlier, lambda: False)
    colours = ["bgr".index(paths[0][-6]) + 1 for paths in session.pile.paths]
    assert (first.is_whole, whole.is_whole) == (False, True)
    assert first.best.tolist() == whole.best.tolist() == colours


def test_labels_follow_their_files(photos, models):
    with started(photos, models["public"]) as app:
        app.teach()
    moved = photos.rename(photos.with_name("moved"))
    (moved / "b0.png").rename(moved / "renamed.png")
    (moved / "b1.png").write_bytes((moved / "b1.png").read_bytes() + b"A tag.")
    Image.fromarray(samples.picture(samples.COLOURS["red"], 99)).save(moved / "b2.png")
    (moved / "b3.png").unlink()
    shutil.copy(moved / "g0.png", moved / "copy.png")
    (moved / "notes.txt").write_text("no image")
    with started(moved, models["public"]) as app:
        own = {path.rpartition("/")[2]: name for path, name in app.own().items()}
        assert [name for name in own if own[name] == "blue"] == ["b1.png", "b3.png", "renamed.png"]
        assert own["copy.png"] == own["g0.png"] == "green"
        assert [x["path"] for x in app.images("examples", 1) if x["missing"]] == ["b3.png"]
        problems = dict(app.get("api/view", view="problems").json["problems"])
        assert sorted(problems) == ["b2.png", "notes.txt"]


def test_a_scone_model_embeds_nothing_after_a_correction(photos, models, tmp_path, monkeypatch):
    support = samples.write_folders(tmp_path) / "support"
    with started(photos, models["scone"], support=support) as app, monkeypatch.context() as patch:
        patch.setattr(Featurizer, "embed", None)
        app.label("red", "r0", "r1")
        table = app.table()
        (tmp_path / "saved").write_bytes(app.get("export/classifier.safetensors").data)
    assert len(table) == 30 + 12
    saved = FewShotClassifier.load(tmp_path / "saved")
    assert [*saved.predict([row["path"] for row in table])] == [row["predicted"] for row in table]
    assert dict(saved.partial_fit(photos / "r2.png", "red").report_.shots)["red"] == 4


def test_only_the_apps_own_page_is_answered(app):
    client, image = app.client, app.id("b0.png")
    assert Image.open(io.BytesIO(app.get(f"images/{image}/small").data)).size == (52, 40)
    refused = [
        client.get("/"),
        client.get("/tokem/api/state"),
        client.get("/töken/static/app.js"),
        client.get("/token/", headers={"Host": "localhost.example"}),
        client.get("/token/api/state", headers={"Origin": "http://localhost:1"}),
        client.post("/token/api/add_class", json={"name": "a"}),
        client.post("/token/api/add_class", json={"name": "a"}, headers={"Origin": "null"}),
    ]
    assert [response.status_code for response in refused] == [403] * len(refused)
    for address in ("images/b0.png/small", f"images/{app.root}/b0.png/small", "static/../store.py"):
        assert client.get(f"/token/{address}", follow_redirects=True).status_code == 404
    assert app.session.store.classes == {}


def test_bad_requests_get_a_reason_and_change_nothing(app):
    seen = {app.id("b0.png"): None}
    responses = [
        app.post("label", seen=seen),
        app.post("label", seen=seen, target=7),
        app.post("label", seen=seen, target=True),
        app.post("label", seen={"b0.png": None}, target="blue"),
        app.post("confirm", labels=seen),
        app.post("undo", change=10**30),
        app.post("undo", change=1),
        app.post("add_class", name="x" * server.MAX_REQUEST_BYTES),
        app.post("sort", folder="\0", mode="link"),
        app.get("api/view", view="nothing"),
        app.get("export/labels.csv"),
        app.get("export/classifier.safetensors"),
    ]
    assert all(400 <= each.status_code < 500 and each.json["error"] for each in responses)
    assert app.get("api/state").json["revision"] == 0
    app.teach()
    assert "outside it" in app.post("sort", folder=str(app.root / "x"), mode="link").json["error"]


def test_the_command_refuses_mistakes(photos):
    assert_refused(call(review), "Name the folder")
    assert_refused(call(review, photos / "b0.png"), "is a file")
    assert_refused(call(review, photos, "--support=nowhere"), "nowhere does not exist")
    (photos / review.PROJECT).mkdir()
    with files.locked(photos / review.PROJECT):
        assert_refused(call(review, photos), "Another process")


def test_a_running_request_ends_before_the_server_does(photos, monkeypatch, caplog):
    began = threading.Event()

    def slow_app(environ, start_response):
        began.set()
        time.sleep(0.3)
        start_response("200 OK", [])
        return [b"whole"]

    monkeypatch.setattr(server, "create_app", lambda *_: slow_app)
    with ThreadPoolExecutor() as pool, running.opened(photos) as session:
        with review.serving(session, 0, [photos]) as address:
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            answer = pool.submit(lambda: opener.open(address, timeout=10).read())
            assert began.wait(10)
        assert answer.result() == b"whole"
    assert "Exception" not in caplog.text
