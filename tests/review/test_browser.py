"""Drives the page in Chromium. With SCONE_TEST_BROWSER=1, a missing browser is a failure."""

import contextlib
import csv
import os
import shutil
import signal
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from scone_tf.labelling.extraction import Extractor
from scone_tf.review.__main__ import serving
from tests.miniatures import start
from tests.review import running

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)

MARKUP = '<img src=x onerror="document.title=1">'


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        (pytest.fail if os.environ.get("SCONE_TEST_BROWSER") == "1" else pytest.skip)(
            "needs Chromium on the PATH"
        )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens a tab. No script may fail, and nothing may be loaded from elsewhere."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 720}), []

    def open_tab(address, view=""):
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith(address) or faults.append(sent.url))
        page.goto(f"{address}#{view}")
        return page

    yield open_tab
    context.close()
    assert faults == []


@contextlib.contextmanager
def served(photos):
    with running.opened(photos) as session, serving(session, 0, [photos]) as address:
        yield session, address


@pytest.fixture
def app(photos, models):
    with served(photos) as (session, address):
        running.load(session, models["public"])
        yield session, address


def tile(page, name):
    return page.locator(f'.tile[title="{name}.png"]')


def done(page, message):
    expect(page.locator("#toast")).to_contain_text(message)
    expect(page.locator("#content")).to_have_attribute("aria-busy", "false")


def label(page, name, *images):
    for image in images:
        tile(page, image).click()
    page.keyboard.press("l")
    page.keyboard.type(name + "\n")
    done(page, f"as {name}.")


def stored(session):
    store = session.store
    return {
        store.paths[image].decode()[:2]: store.classes.get(number)
        for image, number in store.labels.items()
    }


def test_from_an_empty_start_to_the_exports_by_mouse(app, visit, tmp_path):
    session, address = app
    page = visit(address)
    for _ in range(3):
        expect(page.locator(".group").first).not_to_contain_text("labelled")
        group = page.locator(".group").first
        colour = group.locator(".tile").first.get_attribute("title")[0]
        group.locator(".tile").first.click()
        group.locator(".tile").nth(2).click(modifiers=["Shift"])
        group.get_by_role("combobox").fill(colour)
        group.get_by_role("button", name="Label the 3 selected").click()
        done(page, f"Labelled 3 images as {colour}.")
    assert sorted(stored(session).values()) == list("bbbgggrrr")
    expect(page.locator("#accuracy")).to_have_text("Accuracy 100% on your 9 examples")

    page.locator("#classes a[title=g]").click()
    expect(page.locator(".tile[title^=g]")).to_have_count(7)
    expect(page.locator(".tile .near img")).to_have_count(7 * 3)
    page.get_by_role("button", name="Select all").click()
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator("#empty")).to_contain_text("No guesses to check")
    page.get_by_role("button", name="Merge").click()
    page.get_by_role("option", name="b", exact=True).click()
    expect(page.locator("#tabs")).to_contain_text("Yours 13")
    page.get_by_role("button", name="Delete").click()
    page.locator("#ask").get_by_role("button", name="Delete").click()
    expect(page.locator("#classes a")).to_have_count(1)
    for classes in (2, 3):
        page.get_by_role("button", name="Undo").click()
        expect(page.locator("#classes a")).to_have_count(classes)

    page.get_by_role("button", name="Export").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert [row["label"] for row in rows] == list(10 * "b" + 10 * "g" + 10 * "r")
    assert sum(row["labelled_by"] == "person" for row in rows) == 16
    page.get_by_role("button", name="Sort").click()
    expect(page.locator("#export .result")).to_contain_text("Sorted 30 images")
    assert len(list(tmp_path.glob("photos_sorted/g/*"))) == 10


def test_by_keyboard_alone(app, visit):
    session, address = app
    page = visit(address, "unchecked")
    expect(page.locator(".tile")).to_have_count(30)
    names = [each.get_attribute("title")[:2] for each in page.locator(".tile").all()]

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    press("ArrowRight", "Shift+ArrowRight", "ArrowRight", "ArrowRight", "Space", "l", "x", "Enter")
    done(page, "Labelled 3 images as x.")
    expect(tile(page, names[2])).to_be_focused()
    press("n")
    done(page, "Marked 1 image")
    press("Enter", "ArrowRight")
    expect(page.locator("#viewer .path")).to_have_text(f"{names[5]}.png")
    press("1")
    done(page, "Labelled 1 image as x.")
    press("Escape", "z")
    done(page, "Undone.")
    assert stored(session) == {names[0]: "x", names[1]: "x", names[3]: "x", names[2]: None}
    press("Shift+Z")
    done(page, "Done again.")
    assert stored(session)[names[5]] == "x"
    press("s")
    expect(page.locator("#title")).to_have_text("Similar images")
    press("j")
    expect(page.locator("#title")).to_have_text("Groups to name")
    expect(page.locator(".group").first).to_be_visible()
    press("ArrowDown", "g", "y", "Enter")
    done(page, "as y.")


def test_two_tabs_do_not_undo_each_other(app, visit):
    session, address = app
    first, second = visit(address, "unchecked"), visit(address, "unchecked")
    tile(second, "b0").click()
    label(first, "blue", "b0", "b1")
    label(second, "red", "r0")
    expect(second.locator("#toast")).to_contain_text("Left 1 image alone")
    assert stored(session) == {"b0": "blue", "b1": "blue", "r0": "red"}
    first.reload()
    expect(first.locator(".tile")).to_have_count(27)
    first.keyboard.press("z")
    done(first, "Undone.")
    assert stored(session) == {"r0": "red"}


def test_the_page_works_while_loading_and_with_odd_files(photos, models, visit, monkeypatch):
    go_on, each = threading.Event(), Extractor.each

    def slowly(self, paths):
        yield from each(self, paths[:20])
        go_on.wait(120)
        yield from each(self, paths[20:])

    monkeypatch.setattr(Extractor, "each", slowly)
    (photos / f"{MARKUP}.txt").write_text("no image")
    with served(photos) as (session, address):
        page = visit(address, "unchecked")
        expect(page.locator("#empty")).to_contain_text("Loading the model")
        loader = threading.Thread(target=running.load, args=(session, models["public"]))
        loader.start()
        expect(page.locator("#progress")).to_contain_text("Read 20 of 31")
        expect(page.locator(".tile")).to_have_count(session.pile.count)
        name = page.locator(".tile").first.get_attribute("title")[:2]
        label(page, MARKUP, name)
        (photos / f"{name}.png").unlink()
        go_on.set()
        loader.join()
        page.locator("#classes a").click()
        page.get_by_role("link", name="Yours 1").click()
        expect(page.locator("#title")).to_have_text(MARKUP)
        expect(page.locator(".tile .picture.missing")).to_have_count(1)
        page.get_by_role("link", name="Unreadable files").click()
        expect(page.locator("#problems td").first).to_have_text(f"{MARKUP}.txt")
        assert page.locator("img[src=x]").count() == 0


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
