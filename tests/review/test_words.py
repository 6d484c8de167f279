"""The app with a model that reads words."""

import pytest
from playwright.sync_api import expect

from scone_tf import FewShotClassifier
from scone_tf.review.__main__ import serving
from tests.review import running
from tests.review.browsing import press, settle, shown, stored

pytestmark = pytest.mark.slow


def test_listed_classes_are_guessed_before_any_label(accurate, photos, tmp_path):
    flags = ["--classes=red,sky=blue,green", "--nocache"]
    with running.started(photos, "accurate", *flags) as app:
        counts = {x["name"]: (x["labelled"], x["guessed"]) for x in app.state()["classes"]}
        assert counts == dict.fromkeys(("green", "red", "sky"), (0, 10))
        app.label("sky", "b0", "b1")
        assert not {name[0] for name in app.names("strangers")} & {"g", "r"}
        assert all(
            row["label"][0] == row["path"].split("/")[-1][0].replace("b", "s")
            for row in app.table()
        )
        (tmp_path / "saved").write_bytes(app.download("classifier.safetensors"))
        number = next(x["id"] for x in app.state()["classes"] if x["name"] == "green")
        app.act("rename_class", name="green leaf", **{"class": number})
    loaded = FewShotClassifier.load(tmp_path / "saved")
    assert loaded.report_.shots == [("green", 0), ("red", 0), ("sky", 2)]
    with running.started(photos, "accurate", *flags) as app:
        assert {x["name"] for x in app.state()["classes"]} == {"green leaf", "red", "sky"}


def test_a_new_class_finds_its_images_and_the_box_takes_words(accurate, photos, visit):
    with (
        running.started(photos, "accurate", "--nocache") as app,
        serving(app.session, 0, 6) as address,
    ):
        page = visit(address)
        page.get_by_role("button", name="Add a class").click()
        page.keyboard.type("red\n")
        expect(page.locator("#title")).to_have_text("“red”")
        settle(page)
        assert {name[0] for name in shown(page)[:10]} == {"r"}
        first = shown(page)[0]
        press(page, "1 /")
        page.keyboard.type("100% <b>blue</b> & 1?\n")
        expect(page.locator("#title")).to_have_text("“100% <b>blue</b> & 1?”")
        settle(page)
        assert {name[0] for name in shown(page)[:10]} == {"b"}
        assert stored(app) == {first: "red"}
        press(page, "Escape")
        expect(page.locator("#title")).to_have_text("“red”")


def test_without_a_text_tower_a_search_names_the_remedy(app):
    assert not app.state()["reads_words"]
    assert "--model=accurate" in app.view("search", "red")["error"]
