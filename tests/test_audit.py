"""`scone audit`, from a table to its result."""

import csv
import json
import random
from pathlib import Path

import openpyxl
import pytest
from scipy import stats

from scone_tf import __main__ as scone

SIZE = 2000
TRUTH = {f"photos/{n}.jpg": ("007", "Marten", "fox", "fox")[n % 4] for n in range(SIZE)}
TRUTH |= {f"photos/{n}.jpg": "badger" for n in range(0, 200, 2)}


def write(name, rows, **dialect):
    with open(name, "w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)


def read(name):
    return list(csv.DictReader(Path(name).read_text("utf-8-sig").splitlines()))


def filled(name="sample.csv"):
    return [row | {"label": TRUTH[row["path"]]} for row in read(name)]


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Scores rise with the row. The first 200 rows are called foxes, and 150 of them are none."""
    monkeypatch.chdir(tmp_path)
    rows = [
        {"path": path, "label": "fox" if n < 200 else label, "score": n / SIZE}
        for n, (path, label) in enumerate(TRUTH.items())
    ]
    write("labels.csv", rows)
    return rows


@pytest.fixture
def audit(table, capsys):
    def run(*flags, status=0):
        assert scone.main(["audit", "--table=labels.csv", *flags]) == status, capsys.readouterr()
        return capsys.readouterr()

    return run


@pytest.fixture
def result(audit):
    def of(rows, **dialect):
        write("answers.csv", rows, **dialect)
        audit("--answers=answers.csv", "--output=audit.json")
        return json.loads(Path("audit.json").read_text())

    audit("--output=sample.csv")
    return of


def test_a_blind_sample_gives_the_accuracy_the_counts_and_the_missing_class(table, audit, result):
    rows, guesses = read("sample.csv"), {row["path"]: row["label"] for row in table}
    assert len({row["path"] for row in rows}) == 200
    assert {name for row in rows for name, cell in row.items() if cell} == {"path", "check"}
    found = result(filled())
    right = sum(guesses[row["path"]] == TRUTH[row["path"]] for row in rows)
    plain = stats.binomtest(right, 200).proportion_ci()
    expected = {"estimate": right / 200, "low": plain.low, "high": plain.high}
    assert found["accuracy"] == pytest.approx(expected, abs=0.004)
    for name in ("007", "Marten", "fox", "badger"):
        count = found["classes"][name]["count"]
        assert count["low"] <= list(TRUTH.values()).count(name) <= count["high"]
    assert (found["format"], found["lacking_classes"]) == (1, ["badger"])
    assert 0.03 < found["vouched"]["threshold"] < 0.11
    assert found["sentence"] in audit("--answers=answers.csv").out


def test_a_sample_that_a_spreadsheet_has_sorted_and_saved_gives_the_same(table, result):
    expected = result(filled())
    typed = {"007": "7", "Marten": "marten"}
    rows = [row | {"label": typed.get(row["label"], row["label"])} for row in filled()]
    rows = [{"note": "x", **row} for row in sorted(rows, key=lambda row: row["path"])]
    random.Random(0).shuffle(table)
    write("labels.csv", table)
    assert result(rows, delimiter=";") == expected


def test_a_workbook_gives_the_same(audit, result):
    expected = result(filled())
    audit("--output=sample.xlsx")
    book = openpyxl.load_workbook("sample.xlsx")
    for path, label, *_ in book.active.iter_rows(min_row=2):
        label.value = TRUTH[path.value]
    book.save("sample.xlsx")
    audit("--answers=sample.xlsx", "--output=audit.json")
    assert json.loads(Path("audit.json").read_text()) == expected


@pytest.mark.parametrize("how", ["", "?", "deleted"])
def test_leaving_out_the_errors_does_not_flatter(how, result):
    honest = result(filled())
    rows = [row | {"label": how} if row["label"] == "badger" else row for row in filled()]
    found = result([row for row in rows if row["label"] != "deleted"])
    assert found["skipped"] == honest["classes"]["badger"]["found"] > 0
    assert found["accuracy"]["estimate"] == honest["accuracy"]["estimate"]
    assert found["accuracy"]["low"] == honest["accuracy"]["low"]
    assert found["unseen_limit"] >= 100


@pytest.mark.parametrize("flags", [["--answers=sample.csv"], []])
def test_checking_more_keeps_the_answers_and_narrows_the_interval(flags, audit, result):
    first, answered = result(filled()), filled()
    write("sample.csv", answered)
    audit("--count=300", "--output=sample.csv", *flags)
    assert [row["label"] for row in read("sample.csv")] == [
        *(row["label"] for row in answered),
        *[""] * 200,
    ]
    assert result(read("sample.csv")) == first
    second = result(filled())
    assert (second["checked"], second["rounds"]) == (400, 2)
    widths = [each["accuracy"]["high"] - each["accuracy"]["low"] for each in (first, second)]
    assert widths[1] < widths[0]


def test_another_sample_never_destroys_the_answers(audit, result):
    write("sample.csv", answered := filled())
    audit("--seed=1", "--output=sample.csv")
    assert read("sample.earlier.csv") == answered
    assert read("sample.csv")[0]["path"] != answered[0]["path"]


@pytest.mark.parametrize("change", [{"label": "owl"}, {"score": 0.5}, {"path": "other/1999.jpg"}])
def test_another_table_is_refused(change, table, audit, result):
    write("answers.csv", filled())
    write("labels.csv", [*table[:-1], table[-1] | change])
    assert "drawn from another table" in audit("--answers=answers.csv", status=2).err


def test_answers_that_prove_nothing_are_refused(audit, result):
    rows = filled()
    mixed = [row | {"path": other["path"]} for row, other in zip(rows, rows[::-1], strict=True)]
    for answers, cause in [
        ([*rows, rows[0] | {"path": "photos/easy.jpg", "check": ""}], "drawn at random"),
        ([*rows, rows[0] | {"label": "owl"}], "two answers"),
        (mixed, "Sort all columns together"),
        (read("sample.csv"), "no answers yet"),
    ]:
        write("answers.csv", answers)
        assert cause in audit("--answers=answers.csv", status=2).err


def test_a_persons_rows_are_counted_and_never_drawn(table, audit):
    authors = ["person" if n < 200 else ("model", "accepted")[n % 2] for n in range(SIZE)]
    write("labels.csv", [x | {"labelled_by": who} for x, who in zip(table, authors, strict=True)])
    audit("--count=5000", "--output=sample.csv")
    assert {row["path"] for row in read("sample.csv")} == set(list(TRUTH)[200:])
    write("sample.csv", filled())
    audit("--answers=sample.csv", "--output=audit.json")
    found = json.loads(Path("audit.json").read_text())
    assert found["accuracy"] == {"estimate": 1, "low": 1, "high": 1}
    assert found["classes"]["fox"]["count"] == {"estimate": 1100, "low": 1100, "high": 1100}
    write("labels.csv", [row | {"labelled_by": "person"} for row in table])
    assert "nothing to check" in audit(status=2).err


def test_a_class_called_unknown_is_not_the_answer_no_class(table, audit):
    write("labels.csv", [row | {"label": "unknown"} for row in table[:10]])
    audit("--output=sample.csv")
    rows = read("sample.csv")
    no_class = rows[0]["no_class"]
    write(
        "sample.csv", [x | {"label": no_class if n < 3 else "unknown"} for n, x in enumerate(rows)]
    )
    audit("--answers=sample.csv", "--output=audit.json")
    found = json.loads(Path("audit.json").read_text())
    counts = {name: row["count"]["estimate"] for name, row in found["classes"].items()}
    assert (counts, found["lacking_classes"]) == ({"unknown": 7, no_class: 3}, [])
