import unicodedata

import pytest

from scone_tf.core.errors import InputError
from scone_tf.data import label_table
from tests.data_prep.helpers import Converted, jpeg, write_files

PLAIN = 'path,label\nimg/1.jpg,007\nimg/café 2.jpg,"Müller’s owl, barn"\nimg/3.jpg,NA\n'
ROWS = [("img/1.jpg", "007"), ("img/café 2.jpg", "Müller’s owl, barn"), ("img/3.jpg", "NA")]


@pytest.fixture
def read(tmp_path):
    write_files(tmp_path, {path: jpeg(seed) for seed, (path, _) in enumerate(ROWS)})

    def read(content, column=None):
        write_files(tmp_path, {"labels.csv": content})
        found = label_table.read(label_table.LabelTable(tmp_path / "labels.csv", None, column))
        return found.rows, found.rejected

    return read


def table(line, header=""):
    return header + "".join(line.format(*row) for row in ROWS)


SPELLINGS = {
    "plain": PLAIN,
    "byte order mark": PLAIN.encode("utf-8-sig"),
    "Windows-1252": PLAIN.replace("\n", "\r\n").encode("cp1252"),
    "UTF-16 with tabs": table("{}\t{}\r\n", "File\tClass\r\n").encode("utf-16"),
    "semicolons": table("{};{};;\n", "sep=;\nDatei;Art;;\n") + ";;;\n",
    "old Mac line ends": PLAIN.replace("\n", "\r"),
    "decomposed accents": unicodedata.normalize("NFD", PLAIN),
    "backslashes": PLAIN.replace("/", "\\"),
    "no header": PLAIN.partition("\n")[2],
    "title and blank rows": "Field survey,2024\n\n" + PLAIN.replace("\n", "\n\n"),
    "more columns": table('1,"{1}",x, {0} \n', ",Class Name,note,image\n"),
    "repeated header": PLAIN + "path,label\n",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_tables_as_spreadsheets_save_them(read, spelling):
    assert read(SPELLINGS[spelling]) == ([(*row, None) for row in ROWS], [])


def test_unusable_rows_are_listed_by_line(read):
    rows, rejected = read(PLAIN + "img/9.jpg,owl\nimg/1.jpg,\n")
    assert len(rows) == 3
    assert rejected == [
        ("labels.csv, line 5", "there is no file 'img/9.jpg'"),
        ("labels.csv, line 6", "'img/1.jpg' has no label"),
    ]


def test_the_label_column_can_be_named(read):
    rows, _ = read(table("{};{};bird\n", "path;label;Kind of animal\n"), "kind of animal")
    assert {row.label for row in rows} == {"bird"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "No column"),
        (b"PK\x03\x04" + bytes(26) + b"[Content_Types].xml", "Save the sheet as CSV"),
        ("path\nimg/1.jpg\n", "no labels"),
        ("path,label,weight\nimg/1.jpg,,3\n", "column 'label' .* is empty"),
        ("path,genus,weight\nimg/1.jpg,a,3\n", "--label_column to one of 'genus', 'weight'"),
        ("img/1.jpg,a,3\n", "no header"),
        (PLAIN.replace('"', ""), "line 3 has more cells"),
        (PLAIN.replace('barn"', "barn"), "line 3 opens a quote"),
        ("path,label,split\nimg/1.jpg,a,holdout\n", "line 2 has the split 'holdout'"),
    ],
)
def test_an_ambiguous_table_is_refused(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_a_table_converts_with_its_splits_and_warnings(tmp_path):
    rows = "path,label,split\n1.jpg,Cooper's hawk,Train\n2.jpg,cooper’s hawk,val\n1.jpg,owl,test\n"
    write_files(tmp_path, {"1.jpg": jpeg(1), "2.jpg": jpeg(2), "labels.csv": rows})
    made = Converted("folder", tmp_path / "labels.csv", tmp_path / "records")
    assert made.images == {"Cooper's hawk": [jpeg(1)], "cooper’s hawk": [jpeg(2)], "owl": [jpeg(1)]}
    assert made.spec.classes_per_split == (1, 1, 1)
    assert "differ only in case" in made.err and "Duplicates" in made.err
