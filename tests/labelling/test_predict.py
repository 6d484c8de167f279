import csv
import html.parser
import io
import json
import os
import signal
from pathlib import Path

import pytest
from PIL import Image

from scone_tf import predict
from scone_tf.labelling.prediction import Prediction, Predictor, Result
from tests.labelling import samples
from tests.miniatures import assert_refused, call

FORMULA, MARKUP = '=HYPERLINK("x"),1', '<img src=x onerror="alert(1)">'


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def here(tmp_path, monkeypatch, public):
    """A working folder with `support`, `query` and a classifier `saved`."""
    monkeypatch.chdir(tmp_path)
    public.save("saved")
    return samples.write_folders(tmp_path)


@pytest.mark.slow
def test_two_folders_become_sorted_rows_and_bad_files_are_reported(here, models, only_exact_copies):
    Image.fromarray(samples.picture(samples.COLOURS["red"], 9)).save("query/red-ish.jpg", "WEBP")
    for name in ("query/red/cut.png", "support/red/cut.png", "support/README", "query/.DS_Store"):
        Path(name).write_bytes(Path("query/red/04.png").read_bytes()[:99])
    Path("support/grün/copy.png").write_bytes(Path("support/grün/07.png").read_bytes())
    done = call(predict, f"--model={models['public']}", "--support=support", "--query=query")
    assert done.status == 0
    assert done.out.startswith("path,label,score")
    found = list(csv.DictReader(io.StringIO(done.out)))
    paths = [row["path"] for row in found]
    assert paths == sorted(paths)
    assert [row["label"] for row in found] == ["blue sky"] * 2 + ["grün"] * 2 + ["red"] * 3
    for phrase in (
        "Skipped query/red/cut.png",
        "example support/red/cut.png",
        "README",
        "support/grün/07.png and support/grün/copy.png",
    ):
        assert phrase in done.err
    assert "Leave-one-out accuracy: 100.0% of 11 independent examples" in done.err
    assert "DS_Store" not in done.err


@pytest.mark.slow
def test_names_stay_text_in_the_table_and_the_page(tmp_path, monkeypatch, models):
    monkeypatch.chdir(samples.write_folders(tmp_path, {"red": FORMULA, "grün": MARKUP}))
    Path("query").rename("@query")
    Path("@query/blue sky/00.png").rename(os.fsdecode(b'@query/blue sky/"><b>\xff\n.png'))
    flags = ["--support=support", "--query=@query", "--output=@query/out.csv", "--gallery=g.html"]
    Path("@query/out.csv").write_text("an earlier result")
    done = call(predict, f"--model={models['public']}", *flags, "--top_k=9")
    assert (done.status, done.out, "Skipped" in done.err) == (0, "", False)
    with open("@query/out.csv", encoding="utf-8", newline="") as file:
        header, *table = csv.reader(file)
    assert header[4:9] == ["label_2", "score_2", "label_3", "score_3", "labelled_by"]
    assert [row[1] for row in table[::2]] == [MARKUP, "'" + FORMULA, "blue sky"]
    assert not any(cell.startswith(tuple("=+-@")) for row in table for cell in row)
    assert Path(table[0][0]).is_file()
    page = Page(tmp_path / "g.html")
    assert {FORMULA, MARKUP} <= set(page.texts)
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) == 6 + 5 + 4 + 1
    assert all(source.startswith("data:image/jpeg") for source in sources)


@pytest.mark.slow
def test_a_saved_classifier_labels_one_file_as_json(here, public):
    flags = ["--classifier=saved", "--query=query/red/04.png", "--top_k=2", "--output=a.jsonl"]
    assert call(predict, *flags, "--max_distance=0").status == 0
    row, (expected,) = json.loads(Path("a.jsonl").read_text()), public.stream("query/red/04.png", 2)
    assert (row["path"], row["label"], row["calibrated"]) == ("query/red/04.png", "unknown", False)
    assert [(x["label"], pytest.approx(x["score"], abs=1e-6)) for x in row["top"]] == [
        *expected.top
    ]


@pytest.mark.slow
def test_a_stopped_run_keeps_its_rows_and_the_earlier_result(here, monkeypatch):
    def predictions(self, items, top_k):
        yield [Result(items[0], Prediction("red", 1.0, 0.0, (("red", 1.0),)))]
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Predictor, "predict_batches", predictions)
    Path("out.csv").write_text("earlier")
    done = call(predict, "--classifier=saved", "--query=query", "--output=out.csv")
    assert done.status == 128 + signal.SIGTERM
    assert Path("out.csv").read_text() == "earlier"
    assert len(Path("out.partial.csv").read_text().splitlines()) == 2


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--query=query", "--support is required"),
        ("--support=support", "--query is required"),
        ("--support=nowhere --query=query", "nowhere does not exist"),
        ("--support=support/red --query=query", "2 classes, but has 0"),
        ("--support=support --query=empty", "holds no images"),
        ("--support=support --query=nowhere", "nowhere does not exist"),
        ("--support=support --query=query --output=a.ods", ".csv or .jsonl or .xlsx"),
        ("--support=support --query=query --output=a.csv --format=jsonl", "ends in .jsonl"),
        ("--support=support --query=query --gallery=empty", "is a folder"),
        ("--support=support --query=query --top_k=0", "top_k"),
        ("--support=support --query=s3://bucket/photos", "s3://"),
        ("--support=support --query=query --group_by=site", "puts no image in a group"),
        ("--support=support --query=query --max_distance=nan", "max_distance"),
        ("--support=support --query=query --model=nothing", "nothing does not exist"),
        ("--classifier=saved --query=query --head=means", "Leave --head out"),
        ("--classifier=saved --query=query --gallery=saved", "a file of its own"),
        ("--classifier=saved --query=saved --output=a.csv", "No query is a readable image"),
    ],
)
def test_mistakes_are_refused_and_write_nothing(here, flags, phrase):
    Path("empty").mkdir()
    assert_refused(call(predict, *flags.split()), phrase)
    assert sorted(os.listdir()) == ["empty", "query", "saved", "support"]
