"""Opens the app's page in Chromium. With SCONE_TEST_BROWSER=1, a missing browser is a failure."""

import contextlib
import os
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from scone_tf.review import server
from scone_tf.review.__main__ import serving
from tests.review.running import AUDITED

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        (pytest.fail if os.environ.get("SCONE_TEST_BROWSER") == "1" else pytest.skip)(
            "needs Chromium on the PATH"
        )
    return path


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a tab. No script may fail, and nothing may be loaded from elsewhere."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 720}), []
    context.set_default_timeout(60_000)

    def open_tab(address, view=""):
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith(address) or faults.append(sent.url))
        page.goto(f"{address}#{view}")
        settle(page)
        return page

    yield open_tab
    context.close()
    assert not faults, [getattr(each, "stack", each) for each in faults]


class Network:
    """Stands between the page and the app.

    Attributes:
        is_open: While it is cleared, no request to the API gets through.
        fate: Gives each API request its delay in seconds, and 'fine', 'failed' or 'lost'.
    """

    def __init__(self):
        self.is_open, self.fate = threading.Event(), lambda: (0, "fine")
        self.is_open.set()

    def before(self, app):
        def answer(environ, start_response):
            if "/api/" not in environ["PATH_INFO"]:
                return app(environ, start_response)
            self.is_open.wait(120)
            delay, fate = self.fate()
            reply = (
                []
                if fate == "failed"
                else list(app(environ, start_response if fate == "fine" else lambda *_: None))
            )
            threading.Event().wait(delay)
            if fate != "fine":
                start_response("502 Bad Gateway", [])
            return reply if fate == "fine" else [b""]

        return answer

    @contextlib.contextmanager
    def hanging(self):
        self.is_open.clear()
        try:
            yield
        finally:
            self.is_open.set()


@pytest.fixture
def network():
    return Network()


@pytest.fixture
def address(app, network, monkeypatch):
    create = server.create_app
    monkeypatch.setattr(server, "create_app", lambda *given: network.before(create(*given)))
    with serving(app.session, 0, AUDITED) as found:
        yield found


def settle(page):
    """Waits until all is saved, and the view is up to date."""
    expect(page.locator("#content")).to_have_attribute("aria-busy", "false")


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def tile(page, name):
    return page.locator(f'.tile[title="{name}.png"]')


def shown(page):
    """The tiles' names, in their order."""
    return page.locator(".tile").evaluate_all("tiles => tiles.map(x => x.title.slice(0, -4))")


def stored(app):
    """The labels in the store, as the page words them, by file name."""
    store = app.session.store
    return {
        store.files[image].path.removesuffix(".png"): store.classes.get(number, "No class")
        for image, number in dict(store.labels).items()
    }
