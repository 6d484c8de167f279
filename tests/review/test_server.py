"""The views, the guards and the command."""

import io
import shutil
import sqlite3
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from scone_tf.review import __main__ as review
from scone_tf.review import learning, loading, server, views
from scone_tf.review.findings import Findings
from scone_tf.system import files
from tests.labelling import samples
from tests.miniatures import assert_refused, call
from tests.review import running
from tests.review.running import ORIGIN, App, started


def test_each_view_lists_what_it_says(app):
    assert [len(app.images(view)) for view in ("unchecked", "strangers")] == [30, 0]
    reply = app.view("groups")
    for section in reply["sheet"]["sections"]:
        assert len({reply["images"][image]["path"][0] for image in section["ids"]}) == 1
    app.label("blue", "b0", "b1", "b2", "b3")
    app.label("green", "g0", "g1", "g2", "g3")
    assert {f"r{n}" for n in range(10)} <= set(app.names("strangers"))
    app.label("red", "r0", "r1", "r2", "r3")
    assert app.names("strangers") == []
    app.label(0, "r9")
    blue = app.images("class", 1)
    assert sorted(image["path"] for image in blue) == [f"b{n}.png" for n in range(4, 10)]
    assert {example["label"] for image in blue for example in image["nearest"]} == {1}
    assert app.names("none") == ["r9"]
    similar = app.names("similar", app.id("g7"))
    assert (similar[0], {name[0] for name in similar[:10]}) == ("g7", {"g"})
    app.label("green", "b9")
    scores = [image["score"] for image in app.images("unchecked")]
    assert scores == pytest.approx(sorted(scores), abs=1e-5)
    assert scores[0] < scores[-1]
    first = app.images("suspects")[0]
    assert (first["path"], "b" in first["remark"]) == ("b9.png", True)
    app.label("green", "b9", why="upheld")
    assert "b9" not in app.names("suspects")
    app.label("red", "b9")
    assert "b9" in app.names("suspects")


def test_pages_hold_each_image_once(app, monkeypatch):
    monkeypatch.setattr(views, "PAGE_SIZE", 12)
    pages = [app.names("unchecked", start=start) for start in (0, 12, 24, 99)]
    assert (len({*pages[0], *pages[1], *pages[2]}), len(pages[2]), pages[3]) == (30, 6, pages[2])


def test_suggestions_stay_until_they_are_labelled_and_return_with_an_undo(app, monkeypatch):
    monkeypatch.setattr(views, "SUGGESTED", 2)
    app.teach()
    batch = [image["id"] for image in app.images("next")]
    app.act("decide", id="first", choices={x: [None, 0] for x in batch}, why="next", rest=None)
    later = {image["id"] for image in app.images("next")}
    assert (len(batch), len(later), later & set(batch)) == (2, 2, set())
    app.act("undo", action="first", undone=True)
    assert [image["id"] for image in app.images("next")] == batch
    assert not {image["id"] for image in app.images("next", anew=True)} & set(batch)


def test_a_large_pile_shows_the_likeliest_changes_first(app, monkeypatch):
    session = app.session
    app.label("blue", "b0", "b1")
    app.label("green", "g0", "g1")
    earlier = session.settled().guesses
    app.label("red", "r0")
    found = Findings(0, session.settled().labels, earlier, None)
    monkeypatch.setattr(learning, "_URGENT_NUMBERS", 12 * session.pile.features.size)
    first, whole = learning.guess(session.refitter, session.pile, found, lambda: None)
    colours = ["bgr".index(session.pile.item(row).path[-6]) + 1 for row in range(30)]
    assert (first.is_whole, whole.is_whole) == (False, True)
    assert first.ranked.best.tolist() == whole.ranked.best.tolist() == colours


def test_labels_follow_their_files_even_without_a_cache(photos, models):
    with started(photos, models["public"], "--nocache") as app:
        app.teach()
    moved = photos.rename(photos.with_name("moved"))
    (moved / "b0.png").rename(moved / "renamed.png")
    (moved / "b1.png").write_bytes((moved / "b1.png").read_bytes() + b"A tag.")
    Image.open(moved / "b2.png").rotate(180).save(moved / "b2.png")
    (moved / "b3.png").unlink()
    shutil.copy(moved / "g0.png", moved / "copy.png")
    (moved / "notes.txt").write_text("no image")
    with running.opened(moved, models["public"], "--nocache") as session:
        app = App(session)
        assert [each["labelled"] for each in app.get("api/state").json["classes"]] == [4, 4, 4]
        loading.load(session)
        own = app.own()
        assert [name for name in own if own[name] == "blue"] == ["b1", "renamed"]
        assert own["copy"] == own["g0"] == "green"
        assert [row[0] for row in app.view("problems")["sheet"]["rows"]] == ["notes.txt"]
        assert app.view("lost")["sheet"]["rows"] == [["b3.png", "blue"]]
        (changed,) = app.images("lost")
        assert (changed["path"], changed["label"], changed["offer"]) == (
            "b2.png",
            None,
            {"label": 1},
        )
        counts = app.state()["counts"]
        assert [counts[name] for name in ("images", "labelled", "lost")] == [29, 10, 2]
        assert app.label(1, "b2", why="lost")["state"]["counts"]["lost"] == 1


def test_a_deleted_example_still_teaches_but_has_no_row(photos, models):
    with started(photos, models["public"]) as app:
        app.label("blue", "b0")
        app.label("green", "g0")
    (photos / "g0.png").unlink()
    with started(photos, models["public"]) as app:
        assert (app.own(), app.state()["counts"]["labelled"]) == ({"b0": "blue"}, 1)
        assert {f"g{n}" for n in range(1, 10)} <= set(app.names("class", 2))


def test_examples_elsewhere_are_counted_apart_and_keep_their_view(photos, models, tmp_path):
    support = samples.write_folders(tmp_path) / "support"
    with started(photos, models["public"], f"--support={support}") as app:
        counts = app.state()["counts"]
        assert [counts[name] for name in ("images", "labelled", "elsewhere")] == [30, 0, 12]
        app.decide({app.images("elsewhere")[0]["id"]: None})
    with started(photos, models["public"]) as app:
        assert [image["label"] for image in app.images("elsewhere")].count(None) == 1
        assert len(app.table()) == 30 + 11


def test_a_blank_image_shows_its_note_and_gets_no_guess(photos, models):
    Image.new("RGB", (40, 40)).save(photos / "black.png")
    for _ in ("fresh", "cached"):
        with started(photos, models["public"]) as app:
            app.teach()
            (black,) = [x for x in app.images("unchecked") if x["path"] == "black.png"]
            assert (black["guess"], "blank" in black["notes"][0]) == (None, True)
            (row,) = [row for row in app.table() if row["path"].endswith("black.png")]
            assert (row["label"], row["labelled_by"], "blank" in row["warning"]) == ("", "", True)


def test_a_name_labels_a_whole_group_but_no_image_that_has_a_label(photos, models):
    for letter in "bgr":
        (photos / letter).mkdir()
        for path in photos.glob(f"{letter}*.png"):
            path.rename(photos / letter / path.name)
    with started(photos, models["public"], "--group_by=folder") as app:
        sections = {x["group"]["name"]: x for x in app.view("series")["sheet"]["sections"]}
        assert {name: x["group"]["size"] for name, x in sections.items()} == dict.fromkeys(
            "bgr", 10
        )
        key = sections["g"]["group"]["key"]
        assert app.names("group", key) == [f"g/g{n}" for n in range(10)]
        assert len(app.images("next")) == 3
        app.label("red", "g/g3")
        assert app.decide({}, "series", [key, "green"])["changed"] == 9
        assert app.own() == {f"g{n}": "red" if n == 3 else "green" for n in range(10)}
        rows = {row["group"]: row for row in app.table("groups.csv")}
        assert (rows["g"]["label"], rows["g"]["count_green"], rows["g"]["images"]) == (
            "green",
            "9",
            "10",
        )


def test_only_the_apps_own_page_is_answered(app):
    client, image = app.client, app.id("b0")
    assert Image.open(io.BytesIO(app.get(f"images/{image}/small").data)).size == (52, 40)
    body = {"type": "add_class", "id": "a", "images": [], "name": "a"}
    refused = [
        client.get("/"),
        client.get("/tokem/api/state"),
        client.get("/töken/static/app.js"),
        client.get("/token/", headers={"Host": "localhost.example"}),
        client.get("/token/api/state", headers={"Origin": "http://localhost:1"}),
        client.post("/token/api/action", json=body),
        client.post("/token/api/action", json=body, headers={"Origin": "null"}),
    ]
    assert [response.status_code for response in refused] == [403] * len(refused)
    for address in ("images/b0.png/small", f"images/{app.root}/b0.png/small", "static/../store.py"):
        assert client.get(f"/token/{address}", follow_redirects=True).status_code == 404
    assert app.session.store.classes == {}
    assert client.get("/old/", headers={"Accept": "text/html"}).text.startswith("Open the address")


def test_bad_requests_get_a_reason_and_change_nothing(app, tmp_path):
    def decide(choice, image=None, **more):
        choices = {image or app.id("b0"): choice}
        return app.act("decide", **{"choices": choices, "why": "next", "rest": None} | more)

    (tmp_path / "loop").symlink_to("loop")
    responses = [
        decide([None]),
        decide([None, 7]),
        decide([None, True]),
        decide([None, "\ud800"]),
        decide([None, "blue"], "b0.png"),
        decide([None, "blue"], why="accepted"),
        decide([None, "blue"], rest=["99", "blue"]),
        decide([None, "blue"], id="\ud800"),
        app.act("remove_class", **{"class": 10**30, "into": None, "seen": 0}),
        app.act("add_class", name="x" * server.MAX_REQUEST_BYTES),
        app.act("begin_audit"),
        app.act("nothing"),
        app.client.post(
            "/token/api/action", data="[" * 10**5, headers=ORIGIN, mimetype="application/json"
        ),
        app.post("view", view="nothing", subject="", start=0, shown=[], anew=False),
        *(
            app.get(f"export/{name}")
            for name in ("labels.csv", "classifier.safetensors", "audit.json", "x")
        ),
    ]
    assert app.session.store.last_change == 0
    app.teach()
    for folder in (
        "\0",
        "",
        '""',
        "\ud800",
        "~nobody_here/x",
        f"{tmp_path}/loop/x",
        f"{app.root}/x",
    ):
        responses.append(app.post("sort", folder=folder, mode="link"))
    assert [x.json for x in responses if not (400 <= x.status_code < 500 and x.json["error"])] == []


def test_a_locked_store_asks_the_page_to_try_again(app):
    app.session.store._database.execute("PRAGMA busy_timeout = 10")
    viewer = sqlite3.connect(app.session.store.path)
    viewer.execute("BEGIN EXCLUSIVE")
    locked = app.act("add_class", id="same", name="a")
    assert (locked.status_code, "intact" in locked.json["error"]) == (503, True)
    viewer.close()
    assert app.act("add_class", id="same", name="a").json["state"]["classes"][0]["name"] == "a"


def test_a_failing_head_is_reported_and_labelling_goes_on(app, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(app.session.refitter, "fit", lambda *_: np.linalg.cholesky([[-1]]))
        app.teach()
        assert "cannot follow your labels" in app.get("export/labels.csv").json["error"]
    app.label("red", "r9")
    assert (app.state()["error"], len(app.own())) == (None, 13)


def test_the_command_refuses_mistakes_before_it_shows_an_address(photos, models):
    assert_refused(call(review), "Name the folder")
    assert_refused(call(review, photos / "b0.png"), "is a file")
    assert_refused(call(review, photos, "--support=nowhere"), "nowhere does not exist")
    for flags, phrase in (
        (["--model=nowhere"], "nowhere"),
        ([f"--model={models['public']}", "--head=tim"], "transductive"),
    ):
        assert_refused(result := call(review, photos, *flags), phrase)
        assert "http" not in result.out
    assert (photos / review.PROJECT).stat().st_mode & 0o077 == 0
    with files.locked(photos / review.PROJECT):
        assert_refused(call(review, photos), "Another process")


def test_a_running_request_ends_before_the_server_does(monkeypatch, caplog):
    began = threading.Event()

    def slow_app(environ, start_response):
        began.set()
        time.sleep(0.3)
        start_response("200 OK", [])
        return [b"whole"]

    monkeypatch.setattr(server, "create_app", lambda *_: slow_app)
    with ThreadPoolExecutor() as pool:
        with review.serving(None, 0, 1) as address:
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            answer = pool.submit(lambda: opener.open(address, timeout=10).read())
            assert began.wait(10)
        assert answer.result() == b"whole"
    assert "Exception" not in caplog.text
