"""The round trip through a real spreadsheet.

LibreOffice Calc 7.4 opened the app's two tables of `teach`'s labels, had `TYPED` typed into their
column `label`, sorted the rows by score, and saved them in `libreoffice/`. In the CSV file it has
made a number of the class 007, and a date of 1-2.
"""

import hashlib
import struct
from pathlib import Path

import pytest

from tests.review.running import started

SAVED = Path(__file__).with_name("libreoffice")
CLASSES = {"b": "007", "g": "1-2", "r": "rötlich"}
TYPED = {"b1": "1-2", "g0": "007", "r1": "", "r3": "moss"}


def write_bitmaps(folder):
    """Their bytes depend on no library, since the saved tables hold their digests."""
    folder.mkdir()
    for channel, letter in enumerate("bgr"):
        for number in range(4):
            noise = hashlib.shake_128(f"{letter}{number}".encode()).digest(768)
            pixels = bytes(x // 4 + 160 * (i % 3 == channel) for i, x in enumerate(noise))
            header = struct.pack("<2sI4xIIiiHH24x", b"BM", 822, 54, 40, 16, 16, 1, 24)
            (folder / f"{letter}{number}.bmp").write_bytes(header + pixels)
    return folder


def label(app, target, *names):
    files = (app.root / f"{name}.bmp" for name in names)
    app.decide({hashlib.sha256(file.read_bytes()).hexdigest(): target for file in files})


def teach(app):
    for letter, name in CLASSES.items():
        label(app, name, f"{letter}0", f"{letter}1")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["labels.csv", "labels.xlsx"])
def test_a_table_that_libreoffice_saved_makes_the_round_trip(tmp_path, models, name):
    photos = write_bitmaps(tmp_path / "photos")
    with started(photos, models["public"]) as app:
        teach(app)
        app.download(name)
        label(app, "rötlich", "b0", "g0")
    with started(photos, models["public"], f"--support={SAVED / name}") as app:
        untouched = {"b0": "rötlich", "g1": "1-2", "r0": "rötlich"}
        assert app.own() == untouched | {"b1": "1-2", "g0": "rötlich", "r3": "moss"}
        assert [(x["path"], x["offer"]) for x in app.images("conflicts")] == [
            ("g0.bmp", {"label": 1})
        ]
        assert [each["name"] for each in app.state()["classes"]] == [*CLASSES.values(), "moss"]
