import json
import unicodedata
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from scone_tf.core.errors import InputError
from scone_tf.items import reader
from scone_tf.items.label_table import LabelTable
from tests.data_prep.helpers import Converted, jpeg, run, write_files
from tests.items.helpers import rows as rows_of

PLAIN = 'path,label\nimg/1.jpg,007\nimg/café 2.jpg,"Müller’s owl, barn"\nimg/3.jpg,1E5\n'
ROWS = [("img/1.jpg", "007"), ("img/café 2.jpg", "Müller’s owl, barn"), ("img/3.jpg", "1E5")]


@pytest.fixture
def read(tmp_path):
    write_files(tmp_path, {path: jpeg(seed) for seed, (path, _) in enumerate(ROWS)})

    def read(content, column=None):
        write_files(tmp_path, {"labels.csv": content})
        found = reader.read(LabelTable(tmp_path / "labels.csv", None, column))
        return rows_of(found, tmp_path, sort=False), found.rejected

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
    "unbreakable spaces": PLAIN.replace("s owl", "s\xa0owl"),
    "repeated header": PLAIN + "path,label\n",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_tables_as_spreadsheets_save_them(read, spelling):
    assert read(SPELLINGS[spelling]) == ([(*row, None) for row in ROWS], [])


def test_unusable_rows_are_listed_by_line(read):
    rows, rejected = read(PLAIN + "img/9.jpg,owl\nimg/1.jpg,\n")
    assert len(rows) == 3
    assert rejected == [("labels.csv, line 5", "there is no file 'img/9.jpg'")]


def test_the_label_column_can_be_named(read):
    rows, _ = read(table("{};{};bird\n", "path;label;Kind of animal\n"), "kind of animal")
    assert {label for _, label, _ in rows} == {"bird"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("path,label\n", "No column"),
        (b"PK\x03\x04" + bytes(26) + b"[Content_Types].xml", "Save the sheet as CSV"),
        ("path\nimg/1.jpg\n", "no labels"),
        ("path,label,weight\nimg/1.jpg,,3\n", "column 'label' .* is empty"),
        ("path,genus,weight\nimg/1.jpg,a,3\n", "--label_column to one of 'genus', 'weight'"),
        ("img/1.jpg,a,3\n", "no header"),
        (PLAIN.replace('"', ""), "line 3 has more cells"),
        (PLAIN.replace('barn"', "barn"), "line 3 opens a quote"),
        ('image,label\nimg/1.jpg,"[{""x"": 1, ""rectanglelabels"": [""a""]}]"', "as COCO or YOLO"),
        (
            '[{"data": {"i": "img/1.jpg"}, "annotations": [{"result": [{"value": {"x": 1}}]}]}]',
            "as COCO or YOLO",
        ),
        ("path,label,split\nimg/1.jpg,a,holdout\n", "line 2 has the split 'holdout'"),
    ],
)
def test_an_ambiguous_table_is_refused(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_a_table_converts_with_its_splits_and_warnings(tmp_path):
    rows = "path,label,split\n1.jpg,Cooper's hawk,Train\n2.jpg,cooper’s hawk,val\n3.jpg,owl,test\n"
    write_files(
        tmp_path, {"1.jpg": jpeg(1), "2.jpg": jpeg(2), "3.jpg": jpeg(3), "labels.csv": rows}
    )
    made = Converted("folder", tmp_path / "labels.csv", tmp_path / "records")
    assert made.images == {"Cooper's hawk": [jpeg(1)], "cooper’s hawk": [jpeg(2)], "owl": [jpeg(3)]}
    assert made.spec.classes_per_split == (1, 1, 1)
    assert "differ only in case" in made.err


FILES = {"train/01.jpg": "cat", "train/my b.png": "barn owl", "train/c.JPG": "猫"}


def export(line, header="", end="\n"):
    rows = (
        line.format(n=n, path=path, name=Path(path).name, stem=Path(path).stem, label=label)
        for n, (path, label) in enumerate(FILES.items(), 1)
    )
    return header + end.join(rows) + "\n"


def one_hot(separator):
    rows = [["filename", *FILES.values(), "Unlabeled"]]
    rows += [[path, *(str(int(path == each)) for each in FILES), "0"] for path in FILES]
    return "".join(separator.join(row) + "\n" for row in rows)


TASK = (
    '{{"id": {n}, "annotations": [{{"result": [{{"value": {{"choices": ["{label}"]}}}}]}}],\n'
    ' "data": {{"image": "/data/upload/3/0a1b2c3{n}-{name}"}}}}'
)
EXPORTS = {
    "Kaggle": export("{stem},{label}", "id,label\n"),
    "Kaggle with row numbers": export("{n},{stem},{label}", ",image_id,label\n"),
    "bare names": export("{name},{label}", "image,label\n"),
    "Label Studio": export(
        "{n},{label},/data/upload/3/0a1b2c3{n}-{name},2.5", "id,choice,image,lead_time\n"
    ),
    "Label Studio's local files": export(
        "/data/local-files/?d=pets/{path},{label}", "image,choice\n"
    ),
    "Label Studio with a name of one's own": export(
        "{n},1,{n},/data/upload/3/0a1b2c3{n}-{name},{label}",
        "annotation_id,annotator,id,image,pet\n",
    ),
    "Label Studio's JSON": export(TASK, "[", ",") + "]",
    "Label Studio's renamed uploads": export(
        "{label},/data/upload/3/0a1b2c3{n}-{name}", "choice,image\n"
    ).replace("my b", "my_b"),
    "Label Studio's choice over an imported label": export(
        "{n},{label},{path},old,model,old",
        "annotation_id,choice,path,label,labelled_by,predicted\n",
    ),
    "Label Studio's choice under a name of one's own, over an imported label": export(
        "{n},{path},cat,model,cat,{label}", "annotation_id,path,label,labelled_by,predicted,pet\n"
    ),
    "Label Studio's JSON over an imported label": export(TASK, "[", ",").replace(
        '"data": {', '"data": {"label": "old", '
    )
    + "]",
    "a column of folders": export("{name},x,train,{label}", "File,Note,RelativePath,Species\n"),
    "addresses": export("s3://pets/{path}?v=2,{label}").replace("my b", "my%20b"),
    "Roboflow": one_hot(", "),
    "Roboflow with semicolons": one_hot(";"),
    "Roboflow with decimals": one_hot(";").replace(";1", ";1,00E+00"),
    "Hugging Face": export('{{"file_name": "{path}", "label": "{label}", "box": [1, 2]}}'),
    "Windows": export("D:/Pets/{path},{label}", "path,label\n").replace("/", "\\"),
    "spaces": export("{path} {label}"),
    "other letter case": export("{path},{label}", "PATH,LABEL\n")
    .replace("train", "Train")
    .replace("JPG", "jpg"),
}


@pytest.fixture
def pets(tmp_path):
    # The test images have the same names, and numbered files lie about.
    others = [path.replace("train", "test") for path in FILES] + ["test/1.jpg", "test/2.jpg"]
    return write_files(tmp_path, {path: jpeg(n) for n, path in enumerate([*FILES, *others])})


def read_file(folder, content, encoding=None):
    write_files(folder, {"train.csv": content})
    return reader.read(LabelTable(folder / "train.csv", encoding))


@pytest.mark.parametrize("tool", EXPORTS)
def test_exports_of_labelling_tools(pets, tool):
    found = read_file(pets, EXPORTS[tool])
    assert {path: label for path, label, _ in rows_of(found, pets)} == FILES
    assert len(found.examples()) == 3 and not found.rejected and not found.warnings
    assert "'barn owl', 'cat', '猫'" in found.notes[-1]


def test_a_row_never_borrows_another_rows_file(pets):
    (pets / "test/01.jpg").unlink()
    found = read_file(pets, "train/01.jpg,cat\ntest/01.jpg,dog\nother/c.JPG,owl\n")
    assert rows_of(found, pets) == [("train/01.jpg", "cat", None)] and len(found.rejected) == 2
    uploads = "/data/upload/1/0000000{}-01.jpg,{}\n"
    found = read_file(pets, uploads.format(1, "cat") + uploads.format(2, "dog"))
    assert not found.items and "train/01.jpg'" in found.rejected[0].reason


def test_a_name_that_fits_two_files_is_not_guessed(pets):
    write_files(pets, {"labels.csv": "id,label\n01,cat\n2,dog\n"})
    found = reader.read(LabelTable(pets / "labels.csv"))
    assert rows_of(found, pets) == [("test/2.jpg", "dog", None)]
    assert f"'{pets}/test/01.jpg' or '{pets}/train/01.jpg'" in found.rejected[0].reason


def test_valid_utf8_is_never_garbled(pets):
    rng = np.random.default_rng(0)
    for start in (0xC0, 0x141, 0x3B1, 0x430, 0x5D0, 0x3042, 0x732B, 0xAC00, 0x1F400):
        for _ in range(10):
            label = "".join(chr(start + n) for n in rng.integers(20, size=rng.integers(1, 4)))
            assert read_file(pets, f"train/01.jpg,{label}").items[0].label == label


@pytest.mark.parametrize(
    ("encoding", "label"), [("cp1250", "żółw"), ("cp1251", "пёс"), ("gbk", "狗")]
)
def test_another_code_page_is_named_and_can_be_set(pets, encoding, label):
    content = f"path,label\ntrain/01.jpg,{label}\n".encode(encoding)
    assert "windows-1252" in (warning := read_file(pets, content).warnings[0])
    assert "--encoding" in warning
    assert read_file(pets, content, encoding).items[0].label == label
    for wrong in ("utf-8", "klingon"):
        with pytest.raises(InputError, match="Check --encoding"):
            read_file(pets, content, wrong)


def test_several_labels_and_repeated_rows_are_reported(pets):
    rows = (
        "train/01.jpg,hot dog\ntrain/c.JPG,cat\ntest/1.jpg,dog\ntest/2.jpg,cat dog\ntrain/c.JPG,cat"
    )
    found = read_file(pets, rows)
    (several,) = found.warnings
    assert len(found) == 4 and "count once (1)" in found.notes[0]
    assert "several labels: 'cat dog'." in several
    found = read_file(
        pets,
        "file,a,b\ntest/1.jpg,1,1\ntest/2.jpg,0,0\ntrain/01.jpg,0,1\ntest/c.JPG,#N/A,1\nTotal,2,3",
    )
    assert rows_of(found, pets) == [("test/2.jpg", None, None), ("train/01.jpg", "b", None)]
    assert found.rejected[1] == ("train.csv, line 5", "'#N/A' under 'a' is neither 0 nor 1")
    assert "several labels, a, b," in found.rejected[0].reason


def test_each_of_several_tables_is_converted(tmp_path):
    tables = {"a/labels.csv": "1.jpg,кот".encode("cp1251"), "b/labels.csv": "1.jpg,dog"}
    write_files(tmp_path / "in", {"a/1.jpg": jpeg(1), "b/1.jpg": jpeg(2)} | tables)
    flags = [f"--csv={tmp_path}/in/{name}" for name in tables]
    done = run("folder", *flags, "--encoding=cp1251", f"--records_root_dir={tmp_path}/records")
    assert done.status == 0, done.err
    report = json.loads((tmp_path / "records/in/conversion.json").read_text())
    assert report["files"] == [["b/1.jpg"], ["a/1.jpg"]] and "'кот'" in done.err


@pytest.mark.parametrize(
    "content",
    [
        "{root}/cam2/a.jpg,dog\n{root}/cam1/b.jpg,cat",
        "D:/survey/cam2/a.jpg,dog\nD:/survey/cam1/b.jpg,cat",
        "D:/survey/gone/a.jpg,dog\nD:/survey/cam1/b.jpg,cat",
        "D:/survey/gone/cam1/a.jpg,dog\nD:/survey/cam1/b.jpg,cat",
        "survey/gone/a.jpg,dog\nsurvey/cam1/b.jpg,cat",
        "a.jpg,cam2,dog\nb.jpg,cam1,cat",
    ],
)
def test_a_deleted_photos_label_lands_on_no_other(tmp_path, content):
    write_files(tmp_path, dict.fromkeys(["a.jpg", "cam1/a.jpg", "cam1/b.jpg", "cam2/c.jpg"], "x"))
    header = "file,place,label\n" if content.startswith("a.jpg") else ""
    found = read_file(tmp_path, header + content.format(root=tmp_path))
    assert rows_of(found, tmp_path) == [("cam1/b.jpg", "cat", None)]
    assert "there is no file" in found.rejected[0].reason


def test_a_table_whose_only_photo_is_gone_finds_no_other(pets):
    with pytest.raises(InputError, match="There is no 'gone/c"):
        read_file(pets, "path,label\ngone/c.JPG,cat")
    (pets / "train/01.jpg").unlink()
    assert rows_of(read_file(pets, "01,cat\nc,dog"), pets) == [("train/c.JPG", "dog", None)]


def test_two_columns_of_folders_are_joined_to_the_names(tmp_path):
    labels = {("N", "100"): "fox", ("N", "101"): "deer", ("S", "100"): "owl"}
    write_files(tmp_path, {f"{site}/{card}/1.JPG": "x" for site, card in labels})
    lines = [f"{card};1.JPG;{label};{site}" for (site, card), label in labels.items()]
    found = read_file(tmp_path, "\n".join(["Karte;Datei;Art;Ort", *lines]))
    assert rows_of(found, tmp_path) == [(f"{a}/{b}/1.JPG", x, None) for (a, b), x in labels.items()]


def test_a_file_with_two_labels_is_no_example(pets):
    found = read_file(
        pets, "image,choice,annotator\ntest/1.jpg,fox,1\ntest/2.jpg,fox,1\ntest/1.jpg,deer,2"
    )
    assert rows_of(found, pets) == [("test/1.jpg", None, None), ("test/2.jpg", "fox", None)]
    assert "test/1.jpg ('fox' and 'deer')" in found.warnings[0]


def test_a_workbook_is_read_from_the_sheet_that_names_files(pets):
    book = openpyxl.Workbook()
    book.active.append(["Read me", "first"])
    sheet = book.create_sheet()
    for row in (
        ["Survey"],
        [],
        ["File", "Class", "Site"],
        ["test/1.jpg", 7, "N"],
        ["test/2.jpg", "007"],
    ):
        sheet.append(row)
    book.save(pets / "a.xlsx")
    found = reader.read(pets / "a.xlsx")
    assert [(x.label, x.columns) for x in found] == [("7", {"Site": "N"}), ("007", {"Site": ""})]


@pytest.mark.parametrize(
    "content", ["file\ntest/1.jpg\n", "test/1.jpg\n", "id,photo\n1,test/1.jpg"]
)
def test_a_table_of_queries_needs_no_labels(pets, content):
    write_files(pets, {"q.csv": content})
    found = reader.queries(pets / "q.csv")
    assert rows_of(found, pets) == [("test/1.jpg", None, None)] and not found.rejected
