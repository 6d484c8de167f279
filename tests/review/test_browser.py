"""Drives the page in Chromium, mostly while the server does not answer."""

import contextlib
import csv
import re
import signal
import threading

import pytest
from playwright.sync_api import expect

from scone_tf.encoding.encoder import Encoder
from scone_tf.review import loading, views
from scone_tf.review.__main__ import serving
from tests.miniatures import start
from tests.review import running
from tests.review.browsing import press, settle, shown, stored, tile
from tests.review.pictures import NAMES

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="document.title=1">'


def label(page, name, *images):
    for image in images:
        tile(page, image).click()
    page.keyboard.type(f"l{name}\n")
    settle(page)


def click(page, name, within="body"):
    page.locator(within).get_by_role("button", name=name).click()


@pytest.fixture
def taught(app, address, visit):
    """The page with the model's guesses, and the labels so far."""
    app.teach()
    app.session.settled()
    return visit(address, "unchecked"), stored(app)


def test_from_an_empty_start_to_the_exports(app, address, visit, tmp_path):
    page = visit(address)
    expect(page.locator("#accuracy")).to_have_text("Pile accuracy not measured yet")
    groups = {
        x.locator(".tile").first.get_attribute("title")[0]: x for x in page.locator(".group").all()
    }
    for colour, group in groups.items():
        group.locator(".tile").first.click()
        for last in (4, 2):  # The second shrinks the range.
            group.locator(".tile").nth(last).click(modifiers=["Shift"])
        group.get_by_role("combobox").fill(NAMES[colour])
        click(page, "Confirm", "#actions")
    settle(page)
    assert sorted((name[0], x[0]) for name, x in stored(app).items()) == [
        (x, x) for x in "bbbgggrrr"
    ]

    app.session.settled()
    page.get_by_role("link", name="Check at random").click()
    click(page, "Check 6 images")
    expect(page.locator(".tile")).to_have_count(6)
    assert page.locator(".tile .label").all_text_contents() == ["Not checked"] * 6
    digits = {
        x.get_attribute("title")[0]: x.locator("kbd").inner_text()
        for x in page.locator("#classes a").all()
    }
    press(page, "c " + " ".join(digits[name[0]] for name in shown(page)))
    expect(page.locator("#accuracy")).to_have_text(
        re.compile(r"Pile accuracy 100.0% \(\d+.\d% to 100")
    )
    expect(page.locator("#audit blockquote")).to_contain_text(
        "Of 6 images drawn at random from the 21"
    )

    page.locator("#classes a[title=green]").click()
    settle(page)
    click(page, "Select all")
    click(page, "Confirm", "#actions")
    expect(page.locator("#empty")).to_contain_text("No guesses to check")
    click(page, "Merge", "#class-actions")
    page.get_by_role("option", name="red", exact=True).click()
    expect(page.locator("#ask")).to_contain_text("Your 10 labels of this class will become red")
    click(page, "Merge", "#ask")
    expect(page.locator("#title")).to_have_text("red")
    expect(page.locator("#classes a[title=red] kbd")).to_have_text(digits["r"])
    expect(page.locator("#accuracy")).to_contain_text("Pile accuracy 100.0%")
    click(page, "Delete", "#class-actions")
    click(page, "Delete", "#ask")
    expect(page.locator("#classes a")).to_have_count(1)
    page.go_back()
    expect(page.locator("#empty")).to_contain_text("This class no longer exists")
    for classes, undone in ((2, "Deleted red"), (3, "Merged green into red")):
        click(page, "Undo", "#top")
        expect(page.locator("#toast")).to_contain_text(f"Undone: {undone}")
        expect(page.locator("#classes a")).to_have_count(classes)

    click(page, "Export", "#top")
    with page.expect_download() as download:
        click(page, "CSV")
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert [row["label"][0] for row in rows] == list(10 * "b" + 10 * "g" + 10 * "r")
    assert sum(row["labelled_by"] == "person" for row in rows) == len(stored(app))
    click(page, "Sort")
    expect(page.locator("#export .result")).to_contain_text("Sorted 30 images")
    assert len(list(tmp_path.glob("photos_sorted/green/*"))) == 10


def test_keys_act_at_once_on_the_image_in_view(app, taught, network):
    page, before = taught
    names = shown(page)
    with network.hanging():
        press(page, "ArrowRight 1 2 3 z 1 c")
        press(page, "Space ArrowRight Space n z")
        expect(page.locator("#selected")).to_have_text("2 selected")
        press(page, "2 Enter 3 ArrowRight")
        expect(page.locator("#viewer .path")).to_have_text(f"{names[7]}.png")
        page.keyboard.type("lRe\n")
        expect(page.locator("#alert")).to_contain_text("Not saved yet: 11 actions")
        assert stored(app) == before
    settle(page)
    meant = ["blue", "green", "blue", NAMES[names[3][0]], "green", "green", "red", "Re"]
    assert stored(app) == before | dict(zip(names, meant, strict=False))


def test_a_key_does_not_act_on_an_image_out_of_sight(app, taught):
    page, before = taught
    page.set_viewport_size({"width": 700, "height": 500})
    names = shown(page)
    tile(page, names[0]).click()
    tile(page, names[-2]).click()
    press(page, "c n")
    tile(page, names[3]).click(button="right")
    press(page, "1")
    page.locator("#content").evaluate("box => box.scrollTop = box.scrollHeight")
    press(page, "n")
    expect(page.locator("#toast")).to_contain_text("Press the key again")
    settle(page)
    confirmed = {name: NAMES[name[0]] for name in (names[0], names[-2])}
    assert stored(app) == before | confirmed | {names[-1]: "No class", names[3]: "blue"}


def test_names_for_groups_can_be_typed_without_a_pause(app, address, visit, network):
    page = visit(address, "groups")
    groups = page.locator(".group").all()
    first, second = (
        [x.get_attribute("title")[:2] for x in g.locator(".tile").all()] for g in groups[:2]
    )
    groups[2].get_by_role("combobox").fill("half a na")
    groups[0].get_by_role("combobox").focus()
    network.fate = lambda: (0.1, "fine")
    page.keyboard.type("No class\nbrown spot\n", delay=30)
    settle(page)
    assert stored(app) == dict.fromkeys(second, "brown spot")
    assert [x.get_by_role("combobox").input_value() for x in groups] == [
        "No class",
        "",
        "half a na",
    ]
    groups[0].get_by_role("combobox").fill("Brown  Spot ")
    press(page, "Enter")
    settle(page)
    assert stored(app) == dict.fromkeys(first + second, "brown spot")


def test_back_escape_and_a_reload_return_to_the_same_place(app, address, visit, monkeypatch):
    monkeypatch.setattr(views, "PAGE_SIZE", 12)
    page = visit(address, "unchecked")
    first = shown(page)
    press(page, "ArrowRight Space ]")
    expect(page.locator("#pages span.soft")).to_have_text("13 to 24 of 30")
    names = shown(page)
    press(page, "ArrowRight ArrowRight")
    for there, back in (
        ("Enter", page.go_back),
        ("s", page.go_back),
        ("s", lambda: press(page, "Escape")),
    ):
        press(page, there)
        settle(page)
        back()
        expect(page.locator("#viewer")).to_be_hidden()
        expect(page.locator("#selected")).to_have_text("1 selected, 1 on other pages")
        expect(tile(page, names[2])).to_be_focused()
        assert shown(page) == names
    press(page, "n Enter")
    settle(page)
    enlarged = page.locator("#viewer .path").inner_text()
    page.reload()
    expect(page.locator("#viewer .path")).to_have_text(enlarged)
    assert stored(app) == {first[0]: "No class"}
    press(page, "z")
    settle(page)
    assert stored(app) == {}


def test_the_enlarged_image_steps_past_the_end_of_a_page(app, address, visit, monkeypatch):
    monkeypatch.setattr(views, "PAGE_SIZE", 2)
    names, page = app.names("unchecked", start=2), visit(address, "unchecked")
    page.route("**/large", lambda route: None)  # As with a huge photo, it takes its time.
    press(page, "ArrowRight Enter")
    expect(page.locator("#viewer").get_by_role("button", name="Confirm")).to_be_disabled()
    press(page, "n")
    settle(page)
    click(page, "Next image")
    expect(page.locator("#viewer .path")).to_have_text(f"{names[0]}.png")
    sources = page.locator("#viewer .picture img").evaluate_all("all => all.map(x => x.src)")
    assert {source.split("/")[-2] for source in sources} == {app.id(names[0])}


def test_an_undo_in_one_tab_leaves_the_others_decision(app, address, visit, taught, network):
    (first, before), second = taught, visit(address, "unchecked")
    name = shown(first)[0]
    with network.hanging():
        for page in (first, second):
            tile(page, name).click()
        press(first, "c")
        second.route("**/api/action", lambda route: route.abort())
        press(second, "c")
    settle(first)
    second.unroute("**/api/action")
    settle(second)
    press(first, "z")
    settle(first)
    assert stored(app) == before | {name: NAMES[name[0]]}


def test_a_view_that_cannot_be_loaded_shows_no_other_views_images(taught, network):
    page, _ = taught
    network.fate = lambda: (0, "failed")
    page.get_by_role("link", name="Marked as none").click()
    expect(page.locator("#empty")).to_contain_text("This view cannot be loaded")
    assert shown(page) == []
    network.fate = lambda: (0, "fine")
    expect(page.locator("#empty")).to_contain_text("No image is marked as none")


def test_the_page_works_while_loading_and_with_odd_files(photos, models, visit, monkeypatch):
    go_on, encode = threading.Event(), Encoder.encode_batches

    def slowly(self, items):
        yield from encode(self, items[:20])
        go_on.wait(120)
        yield from encode(self, items[20:])

    monkeypatch.setattr(Encoder, "encode_batches", slowly)
    (photos / f"{MARKUP}.txt").write_text("no image")
    with running.opened(photos, models["public"]) as session, serving(session, 0, 1) as address:
        page = visit(address, "unchecked")
        expect(page.locator("#empty")).to_contain_text("Reading the images")
        loader = threading.Thread(target=loading.load, args=[session])
        loader.start()
        expect(page.locator("#progress")).to_contain_text("Read 20 of 31")
        expect(page.locator(".tile")).to_have_count(session.pile.count)
        label(page, MARKUP, shown(page)[0])
        go_on.set()
        loader.join()
        page.locator("#classes a").click()
        page.get_by_role("link", name="Yours 1").click()
        expect(page.locator("#title")).to_have_text(MARKUP)
        page.get_by_role("link", name="Unreadable files").click()
        expect(page.locator("#files td").first).to_have_text(f"{MARKUP}.txt")
        assert page.locator("img[src=x]").count() == 0
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_killed_app_has_lost_nothing(photos, models, visit):
    @contextlib.contextmanager
    def command(folder):
        with start("review", folder, f"--model={models['public']}", "--nobrowser") as process:
            try:
                yield process, process.stdout.readline().strip()
            finally:
                process.kill()

    with command(photos) as (process, address):
        assert address.startswith("http://127.0.0.1:")
        page = visit(address, "unchecked")
        expect(page.locator(".tile")).to_have_count(30)
        label(page, "blue", "b0", "b1")
        process.kill()
        expect(page.locator("#alert")).to_contain_text("The server does not answer")
    with command(photos.rename(photos.with_name("moved"))) as (process, address):
        page = visit(address, "examples/1")
        expect(page.locator(".tile .person")).to_have_count(2)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
        assert "Traceback" not in process.stderr.read()
