"""Types random bursts of keys into two tabs, over a network that delays, fails and loses replies.

The oracle knows only what was on the screen at each key, and what that key is documented to do.
"""

import dataclasses
import random

import pytest
from playwright.sync_api import expect

from tests.review.browsing import settle, stored

pytestmark = pytest.mark.slow

BURSTS, KEYS_PER_BURST = 8, 25
# It listens before the app does.
WATCH = """() => {
  window.seen = [];
  // So that Back never leaves the app.
  for (let i = 0; i < 20; i++) history.pushState(history.state, "", location.hash);
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const text = (selector, root = document) => all(selector, root)[0]?.textContent ?? null;
  const name = (tile) => tile.title.slice(0, -4);
  window.addEventListener("keydown", (event) => seen.push({
    key: event.key,
    focus: all(".tile.focus").map(name),
    selected: all(".tile[aria-selected=true]").map(name),
    enlarged: text("#viewer[open]:not(.blank) .path"),
    isLarge: all("#viewer[open]").length > 0,
    typed: all("#choose[open] input")[0]?.value ?? null,
    own: Object.fromEntries(all(".tile.own").map((x) => [name(x), text(".label", x)])),
    guess: Object.fromEntries(
      all(".tile:not(.own)").map((x) => [name(x), text(".label:not(.soft)", x)])),
    digits: Object.fromEntries(all("#classes a").map((x) => [text("kbd", x), text("bdi", x)])),
  }), true);
}"""
KEYS = {
    "1": 4, "2": 4, "3": 3, "4": 2, "c": 5, "n": 2, "u": 2, "z": 7, "Shift+Z": 4, "Space": 2,
    "ArrowRight": 4, "ArrowLeft": 4, "ArrowDown": 1, "Shift+ArrowRight": 2, "Enter": 2,
    "Escape": 2, "s": 1, "r": 1, "name": 3, "back": 2, "pause": 1,
}  # fmt: skip


@dataclasses.dataclass
class Decision:
    labels: dict
    by: "Person | None" = None
    stands: bool = True


class Person:
    """One tab's intentions. `log` has the decisions of both tabs, in their order."""

    def __init__(self, log):
        self.log, self.undo, self.redo, self.asked = log, [], [], []

    def labels(self):
        found = {}
        for decision in self.log:
            found |= decision.labels if decision.stands else {}
        return {name: label for name, label in found.items() if label is not None}

    def decide(self, wanted, screen):
        """A label that the other tab has given, and that was not on this screen, stays."""
        wanted = {name: x for name, x in wanted.items() if x != screen["own"].get(name)}
        if wanted:
            now = self.labels()
            allowed = {k: x for k, x in wanted.items() if now.get(k) in (screen["own"].get(k), x)}
            self.log.append(Decision(allowed, self))
            self.undo.append(self.log[-1])
            self.redo.clear()

    def check(self, screen):
        """Every key so far must show already, but for news of the other tab."""
        theirs = {name for x in self.log if x.by not in (self, None) for name in x.labels}
        names, labels = {*screen["own"], *screen["guess"]} - theirs, self.labels()
        assert {x: screen["own"].get(x) for x in names} == {x: labels.get(x) for x in names}

    def pressed(self, screen):
        self.check(screen)
        key = screen["key"]
        targets = screen["focus"] if screen["isLarge"] else screen["selected"] or screen["focus"]
        if screen["isLarge"] and targets:
            assert screen["enlarged"] == f"{targets[0]}.png"
        if screen["typed"] is not None:
            if key == "Enter":
                self.decide(dict.fromkeys(self.asked, screen["typed"]), screen)
        elif key == "l":
            self.asked = targets
        elif key == "c":
            self.decide({x: screen["guess"][x] for x in targets if screen["guess"].get(x)}, screen)
        elif key in (labels := screen["digits"] | {"n": "No class", "u": None}):
            self.decide(dict.fromkeys(targets, labels[key]), screen)
        elif key in "zZ":
            source, destination = (self.undo, self.redo) if key == "z" else (self.redo, self.undo)
            if source:
                destination.append(source.pop())
                destination[-1].stands = key == "Z"


def type_burst(page, rng):
    for key in rng.choices(list(KEYS), list(KEYS.values()), k=KEYS_PER_BURST):
        if key == "name":
            page.keyboard.press("l")
            if page.locator("#choose[open]").count():
                page.keyboard.type(rng.choice(["red", "cun", "luz", "r"]) + "\n")
        elif key == "back":
            page.evaluate("history.back()")
        elif key == "pause":
            page.wait_for_timeout(1000)  # Long enough for the page to bring new guesses.
        else:
            page.keyboard.press(key)


@pytest.mark.parametrize("seed", [0, 1])
def test_the_store_ends_as_what_the_person_saw_and_meant(app, address, network, visit, seed):
    app.teach()
    log, rng, fates = [Decision(stored(app))], random.Random(seed), random.Random(seed)
    tabs = [(visit(address, "unchecked"), Person(log)) for _ in range(2)]
    for page, _ in tabs:
        page.set_viewport_size({"width": 1280, "height": 1600})
        page.evaluate(WATCH)
    network.fate = lambda: (fates.random() / 8, fates.choice(["fine"] * 4 + ["failed", "lost"]))
    for burst in range(BURSTS):
        page, person = tabs[burst % 2]
        page.locator(".tile, #empty:not(.waiting):visible").first.wait_for()
        if burst % 4 < 2:
            type_burst(page, rng)
        else:
            with network.hanging():
                type_burst(page, rng)
        expect(page.locator("#saving")).to_have_text("Saved")
        for screen in page.evaluate("seen.splice(0)"):
            person.pressed(screen)
        assert stored(app) == person.labels(), f"burst {burst}"
    assert len(log) > 2 * BURSTS
    assert {decision.stands for decision in log} == {True, False}

    network.fate = lambda: (0, "fine")
    for page, person in tabs:
        revision = str(app.state()["revision"])
        expect(page.locator("#content")).to_have_attribute("data-followed", revision)
        settle(page)
        page.keyboard.press("x")
        screen, labels = page.evaluate("seen.pop()"), person.labels()
        names = [*screen["own"], *screen["guess"]]
        assert screen["own"] == {name: labels[name] for name in names if name in labels}
