"""Which class a table's label is, and who gave it."""

import pytest

from scone_tf.core.errors import InputError
from scone_tf.items import reader
from scone_tf.items.item import NO_CLASS
from scone_tf.items.label_table import LabelTable
from tests.data_prep.helpers import write_files

OURS = "label,score,distance,labelled_by,predicted"


@pytest.fixture
def read(tmp_path):
    def read(header, *rows, column=None, **options):
        lines = [f"path,{header}", *(f"{n}.jpg,{row}" for n, row in enumerate(rows))]
        write_files(tmp_path, {f"{n}.jpg": "x" for n in range(9)} | {"t.csv": "\n".join(lines)})
        return reader.read(LabelTable(tmp_path / "t.csv", label_column=column), **options)

    return read


def verdicts(found):
    return [(item.label, item.labelled_by) for item in found]


@pytest.mark.parametrize(
    ("header", "row", "author"),
    [
        (OURS, "a,0.9,0.1,model,a", "model"),
        (OURS, "a,0.9,0.1,model,b", "person"),
        (OURS, "a,0.9,0.1,Person,a", "person"),
        (OURS, "a,0.9,0.1,model.,a", "model"),
        (OURS, "a,0.9,0.1,,a", "model"),
        (OURS, "a,0.9,0.1,accepted,a", "accepted"),
        (OURS, "a,0.9,0.1,accepted,b", "person"),
        (OURS, "a,,,,", "person"),
        ("label,score,distance,predicted", "a,0.9,0.1,a", "model"),
        ("label,score,distance,labelled_by", "a,0.9,0.1,model", "model"),
        ("label,score,distance", "a,0.9,0.1", "model"),
        ("label,labelled_by", "a,model", "model"),
        ("label,labelled_by", "a,volunteer 3", "person"),
        ("label,reason,predicted,same_as", "a,next,a,", "person"),
        ("label,score", "a,5", "person"),
    ],
)
def test_who_labelled_a_row(read, header, row, author):
    assert verdicts(read(header, row)) == [("a", author)]
    accepted = "accepted" if author == "model" else author
    assert verdicts(read(header, row, accept_guesses=True)) == [("a", accepted)]


def test_a_column_of_ones_own_overrules_ours_where_it_is_filled(read):
    rows = ["a,0.9,0.1,model,a,a", "a,0.9,0.1,model,a,", "b,0.9,0.1,person,a,"]
    found = read(f"{OURS},mine", *rows, column="mine")
    assert verdicts(found) == [("a", "person"), ("a", "model"), ("b", "person")]
    assert {x.labelled_by for x in read(f"{OURS},mine", *rows, column="predicted")} == {"model"}


@pytest.mark.parametrize(
    ("name", "rewritten"),
    [
        ("007", "7"), ("1", "1.0"), (3, "3.0"), ("1.10", "1.1"), ("1.5", '"1,5"'),
        ("2E5", "2.00E+05"), ("1-2", "02-Jan"), ("1-2", "01. Feb"), ("3/5", "3/5/2026"),
        ("1-2", "2026-01-02"), ("SEPT2", "2-Sep"), ("MARCH1", "1-Mar"), ("true", "TRUE"),
        ("Lemon", "lemon"), ("fox", "Fox."), ("deer ", "deer"),
        ("barn\xa0owl", "barn owl"), ("1:2", "01:02"),
        ("1:10", "1:10:00 AM"), ("grün", "grÃ¼n"), ("żółw", "?ó?w"),
    ],
)  # fmt: skip
def test_a_rewritten_label_is_the_classifiers_class(read, name, rewritten):
    rows = [f"{rewritten},0.9,0.1,model,{guess}" for guess in (rewritten, f'"{name}"', "x")]
    found = read(OURS, *rows, classes=[name, "x"])
    assert verdicts(found) == [(name, "model"), (name, "model"), (name, "person")]
    assert f"as {name!r}" in found.notes[0] and not found.warnings


@pytest.mark.parametrize(
    ("name", "new"), [("A", "a"), ("1.1", "1.10"), ("1-2", "2-1"), ("3-1", "marten 1"), ("x", "y")]
)
def test_a_new_class_stays_one_and_is_named(read, name, new):
    found = read("label", new, classes=[name])
    assert verdicts(found) == [(new, "person")] and f"did not have: {new!r}" in found.warnings[0]


@pytest.mark.parametrize("new", ["007", "7", "type 2", "1-2"])
def test_a_later_classifiers_class_is_new_to_an_earlier_one(read, new):
    found = read(OURS, f"{new},0.9,0.1,person,{new}", classes=["a", "type 1"])
    assert verdicts(found) == [(new, "person")]


def test_floats_are_no_corrections_even_without_a_classifier(read):
    assert verdicts(read(OURS, "1.0,0.9,0.1,model,1")) == [("1", "model")]


@pytest.mark.parametrize(
    ("classes", "cell"),
    [(["1-2", "2-1"], "02-Jan"), (["12345678901234567", "b"], "1.23E+16"), (["猫", "狗"], "?")],
)
def test_a_class_that_cannot_be_told_is_refused(read, classes, cell):
    assert not read(OURS, f"{cell},0.9,0.1,model,{cell}", classes=classes).examples()
    with pytest.raises(InputError, match="spreadsheet") as error:
        read(OURS, f"{cell},0.9,0.1,person,{cell}", classes=classes)
    assert cell in str(error.value)


@pytest.mark.parametrize("mark", ["NA", "#N/A", "<NA>", "nan", "NULL"])
def test_a_missing_value_is_no_class_unless_quoted_or_known(read, mark):
    assert verdicts(read("label", '"a"', mark)) == [("a", "person"), (None, None)]
    assert read("label", f'"{mark}"').items[0].label == mark
    assert read("label", mark, classes=[mark]).items[0].label == mark


def test_unknown_is_no_class_only_in_our_tables_and_only_if_no_class_has_that_name(read):
    assert read("label", "unknown").items[0].label == "unknown"
    assert read("label", "No class").items[0].label is NO_CLASS
    row = "Unknown,0.9,0.1,model,a"
    assert verdicts(read(OURS, row, classes=["a"])) == [(NO_CLASS, "person")]
    assert verdicts(read(OURS, row, classes=["a", "unknown"])) == [("unknown", "person")]
    assert not read(OURS, "unknown,0.9,0.1,model,unknown", accept_guesses=True).examples()
