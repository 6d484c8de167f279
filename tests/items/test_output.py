"""Tables and galleries: what they hold, and what they may replace."""

import csv
import dataclasses
import io
import json
import math
import os
import shutil
from pathlib import Path

import openpyxl
import pytest

from scone_tf.core.errors import InputError
from scone_tf.images.notes import Note
from scone_tf.items import digests, reader, writer
from scone_tf.items.item import NO_CLASS, Item
from scone_tf.labelling import gallery, output
from scone_tf.labelling.prediction import Prediction
from tests.data_prep.helpers import write_files


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def result(path, label="Kiwi", by="model", guess="Kiwi", **more):
    if not os.path.exists(path):
        write_files(Path(), {path: path})
    item = Item(path, label, by, digest=digests.of_file(path), **more)
    return item, Prediction(guess, 0.75, 0.1, ((guess, 0.75), ("other", 0.25)))


def write(name, *results, **options):
    Path(name).parent.mkdir(exist_ok=True)
    options = {"top_k": 2, "rejects": True} | options
    output.write_labels(results, Path(name), Path(name).suffix[1:], **options)


def verdicts(name):
    return [(os.path.relpath(x.path), x.label, x.labelled_by) for x in reader.read(name)]


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new, 1))


@pytest.mark.parametrize("form", output.FORMATS)
def test_all_that_an_item_carries_survives_a_table(form):
    columns = {"Site": "=N;1", "class": "old", "score": "3"}
    more = {"group": "007", "taken_at": "2024-05-01T10:00:00", "columns": columns}
    given = [
        ("007", "person"), ("=1+1", "person"), ("unknown", "person"), (NO_CLASS, "person"),
        ("1-2", "accepted"), ("Kiwi", "model"), (NO_CLASS, "model"), (None, None),
    ]  # fmt: skip
    results = [result(f"p/-{n}é.jpg", *verdict, **more) for n, verdict in enumerate(given)]
    write(f"out/l.{form}", *results, classes=["Kiwi", "unknown"])
    found = reader.read(f"out/l.{form}")
    assert found.items == [dataclasses.replace(item, digest=None) for item, _ in results]
    assert found.items[0].columns == {"Site": "=N;1", "class": "old", "given_score": "3"}
    assert [item.label for item in reader.rows(f"out/l.{form}")] == [label for label, _ in given]


def test_a_row_has_its_notes_and_a_blank_picture_has_a_row():
    blank = Prediction(notes=(Note("blank", "it is blank"),))
    results = [result("a.jpg"), (Item("b.jpg"), blank), (Item("c.jpg"), Prediction(error="no"))]
    write("l.csv", *results)
    write("l.jsonl", *results)
    header, first, second = csv.reader(io.StringIO(Path("l.csv").read_text()))
    assert header[:10] == [
        "path", "label", "score", "distance", "nearest", "label_2", "score_2", "labelled_by",
        "predicted", "warning",
    ]  # fmt: skip
    assert first[:7] == ["a.jpg", "Kiwi", "0.750000", "0.100000", "Kiwi", "other", "0.250000"]
    assert second[:10] == ["b.jpg", *[""] * 8, "it is blank"]
    row = json.loads(Path("l.jsonl").read_text().splitlines()[1], parse_constant=math.sqrt)
    assert (row["label"], row["score"], row["warning"]) == (None, None, "it is blank")


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(1)", "\t=1", "\r=1", " =1", "＝1"])
def test_every_start_of_a_formula_is_guarded(name):
    write("l.csv", result(name, name, guess=name, columns={name: name}))
    with open("l.csv", newline="") as file:
        header, row = csv.reader(file)
    assert [row[0], row[1], row[4], row[-1], header[-1]] == ["./" + name, *["'" + name] * 4]


def test_a_workbooks_labels_are_text_and_a_long_one_goes_on_in_further_sheets(monkeypatch):
    monkeypatch.setattr(writer, "_SHEET_ROWS", 3)
    labels = ["007", "=1+1", "1-2", None, "1"]
    write("l.xlsx", *(result(f"{n}.jpg", x, x and "person") for n, x in enumerate(labels)))
    book = openpyxl.load_workbook("l.xlsx")
    cells = [cell for sheet in book for cell in sheet["B"][1:]]
    assert len(book.worksheets) == 3 and [cell.value for cell in cells] == labels
    assert {cell.number_format for cell in cells} == {"@"} and cells[1].data_type == "s"
    assert [item.label for item in reader.read("l.xlsx")] == labels


def test_paths_resolve_from_any_folder_and_never_to_another_picture(tmp_path, monkeypatch):
    write("day2/l.csv", result("photos/1.jpg", by="person"), result("photos/2.jpg", by="person"))
    write_files(Path("day2"), {"photos/1.jpg": "another", "photos/2.jpg": "and another"})
    monkeypatch.chdir("day2")
    assert [row[0] for row in verdicts("l.csv")] == ["../photos/1.jpg", "../photos/2.jpg"]
    monkeypatch.chdir(tmp_path)
    Path("photos").rename("moved")
    Path("moved/2.jpg").unlink()
    found = reader.read("day2/l.csv")
    assert [item.path for item in found] == ["moved/1.jpg"]
    assert "is not the file that was labelled" in found.rejected[0].reason


def test_a_label_follows_its_picture_to_another_name_and_a_guess_costs_no_reading(monkeypatch):
    write("l.csv", result("p/1.jpg", "a", "person"), result("p/2.jpg"), result("p/3.jpg"))
    Path("p/1.jpg").rename("p/new.jpg")
    Path("p/3.jpg").rename("p/1.jpg")
    assert verdicts("l.csv") == [("p/new.jpg", "a", "person"), ("p/2.jpg", "Kiwi", "model")]
    Path("p/new.jpg").rename("x.jpg")
    assert not reader.read("l.csv").examples()
    assert reader.read("l.csv", pile=[Item("x.jpg")]).examples() == [Item("x.jpg", "a", "person")]
    write_files(Path(), {"a/1.jpg": "p/1.jpg", "b/1.jpg": "p/1.jpg"})
    assert reader.read("l.csv", pile=[Item("b/1.jpg")]).items[0].path == "b/1.jpg"
    Path("x.jpg").replace("p/1.jpg")
    opened, original = [], digests.of_file
    monkeypatch.setattr(digests, "of_file", lambda path: opened.append(path) or original(path))
    reader.read("l.csv")
    assert opened == ["p/1.jpg"]
    Path("p/2.jpg").write_text("the next card's")
    assert len(reader.read("l.csv", accept_guesses=True).examples()) == 1


def test_an_earlier_releases_path_that_fits_two_files_is_not_guessed():
    text = "path,label,labelled_by,predicted\np/1.jpg,a,model,b\np/2.jpg,a,model,b"
    write_files(Path(), {"p/1.jpg": "1", "p/2.jpg": "2", "day2/p/1.jpg": "3", "day2/l.csv": text})
    assert verdicts("day2/l.csv") == [("p/2.jpg", "a", "person")]


@pytest.mark.parametrize(
    ("old", "new"),
    [("jpg,Kiwi", "jpg,Lemon"), ("jpg,Kiwi", "jpg,Lemon, green"), ("digest\n", "digest,mine\n"),
     ("predicted", ""), ("other", "a note")],
)  # fmt: skip
def test_a_table_that_was_touched_is_kept(old, new):
    write("l.csv", result("a.jpg"))
    edit("l.csv", old, new)
    edited = Path("l.csv").read_bytes()
    Path("a.jpg").rename("b.jpg")
    write("l.csv", result("b.jpg"))
    assert Path("l.earlier.csv").read_bytes() == edited


@pytest.mark.parametrize("form", output.FORMATS)
def test_only_our_own_table_is_replaced_and_only_if_no_label_is_lost(form):
    name = f"l.{form}"
    Path(name).write_text("mine")
    write(name, result("a.jpg"))
    write(name, result("a.jpg", "Lemon", "person"))
    write(name, result("a.jpg", "Lemon", "person"), result("b.jpg"))
    assert [path.read_text() for path in output.leftovers(Path(name))] == ["mine"]
    write(name, result("a.jpg"))
    assert verdicts(f"l.earlier-2.{form}")[0] == ("a.jpg", "Lemon", "person")


def test_a_table_that_cannot_be_replaced_is_written_beside(monkeypatch):
    def refuse(*_):
        raise PermissionError

    write("l.csv", result("a.jpg"))
    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.raises(InputError, match=r"it is open. The new one is l.partial.csv"):
        write("l.csv", result("b.jpg"))
    assert verdicts("l.partial.csv") == [("b.jpg", "Kiwi", "model")]


def test_a_partial_table_stays_until_a_whole_one_holds_its_rows():
    def job(names, stop):
        with output.table(Path("l.csv"), "csv", []) as write_row:
            for name in names:
                write_row(Item(f"{name}.jpg"), {})
            if stop:
                raise KeyboardInterrupt

    for names in ("ab", "x", "a", ""):
        with pytest.raises(KeyboardInterrupt):
            job(names, stop=True)
    assert len(os.listdir()) == 3
    shutil.copy("l.partial.csv", "l.partial notes.csv")
    job("abc", stop=False)
    assert sorted(Path().glob("l*")) == list(
        map(Path, ["l.csv", "l.partial notes.csv", "l.partial-2.csv"])
    )


def test_the_gallery_keeps_each_labels_least_certain_first_with_their_notes(monkeypatch):
    monkeypatch.setattr(gallery, "_MAX_IMAGES", 0)
    page = gallery.Gallery(["a", "b"], Path())
    for score in (97, 52, 88, 61, 99, 70, 55, 93):
        top = (("b", score / 100), ("a", 1 - score / 100))
        page.add(Item(f"b{score}.png", "b", "model"), Prediction("b", score / 100, 0.1, top))
    for far in (9, 7):
        prediction = Prediction(NO_CLASS, 0.6, far / 10, top, notes=(Note("x", "it is <odd>"),))
        page.add(Item(f"u{far}.png", NO_CLASS, "model"), prediction)
    page.write(Path("g.html"), [], [])
    text = Path("g.html").read_text()
    shown = [piece.rpartition(">")[2] for piece in text.split(".png<")[:-1]]
    assert shown == ["b52", "b55", "b61", "b70", "b88", "b93", "u7", "u9"]
    assert "the 6 least certain of 8" in text and text.count("it is &lt;odd&gt;") == 2
