"""Each kind of input that other programs write gives the same examples in every command."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from scone_tf import FewShotClassifier, embed, predict, suggest
from scone_tf.items.label_table import LabelTable
from tests.data.helpers import encoded
from tests.data_prep.helpers import Converted, write_files
from tests.labelling import rounds, samples
from tests.labelling.conftest import models  # noqa: F401
from tests.review import running

COLOURS = {"007": (200, 30, 30), "unknown": (20, 60, 200)}
LABELS = ["007", "007", "unknown", "unknown"]
PICTURES = [samples.picture(COLOURS[x], n, (40, 40)) for n, x in enumerate(LABELS)]
OTHER = encoded(samples.picture((30, 180, 40), 9))
STRIP = {"in/images/strip.png": encoded(np.hstack(PICTURES))}


def each(pattern):
    return [pattern.format(n=n, label=x, key=n // 2, x=n / 4) for n, x in enumerate(LABELS)]


def files(pattern):
    return dict(zip(each(f"in/{pattern}"), map(encoded, PICTURES), strict=True))


def table(header, row, *more):
    return {"in/t.csv": "\n".join([header, *each(row), *more]), "in/other.png": OTHER}


def listed(pattern):
    return list(map(json.loads, each(pattern)))


MEGADETECTOR = {
    "images": [
        {
            "file": "images/strip.png",
            "detections": listed(
                '{{"conf": 0.9, "bbox": [{x}, 0, 0.25, 1], "classifications": [["{key}", 1]]}}'
            ),
        }
    ],
    "classification_categories": dict(enumerate(COLOURS)),
}
COCO = {
    "images": [{"id": 1, "file_name": "images/strip.png", "width": 4, "height": 1}],
    "categories": [{"id": n, "name": name} for n, name in enumerate(COLOURS)],
    "annotations": listed('{{"image_id": 1, "category_id": {key}, "bbox": [{n}, 0, 1, 1]}}'),
}
YOLO = {
    "in/data.yaml": "names: [007, unknown]",
    "in/labels/strip.txt": "\n".join(f"{n // 2} {n / 4 + 0.125} 0.5 0.25 1" for n in range(4)),
}
BOXES = {
    "MegaDetector": {"in/t.json": json.dumps(MEGADETECTOR)} | STRIP,
    "COCO": {"in/t.json": json.dumps(COCO)} | STRIP,
    "YOLO": YOLO | STRIP,
    "a table of boxes": table("file,class,x,y,w,h", "images/strip.png,{label},{x},0,0.25,1")
    | STRIP,
}
INPUTS = BOXES | {
    "R": table('"path","label"', '"{n}.png","{label}"', '"other.png",NA') | files("{n}.png"),
    "two annotators": table("image,choice", "{n}.png,{label}", "other.png,007", "other.png,x")
    | files("{n}.png"),
    "Label Studio": table(
        "annotation_id,image,label,choice", "{n},/data/upload/1/0a1b2c3{n}-my_{n}.png,old,{label}"
    )
    | files("my {n}.png"),
    "a column of folders": table("File,Site,Species", "1.png,site{n},{label}")
    | files("site{n}/1.png"),
    "a server's folders": files("{label}/{n}.png")
    | dict.fromkeys(["in/#recycle/1.png", "in/_unlabeled/1.png", "in/007/@Recycle/1.png"], OTHER),
    "deeper classes": files("site{n}/{label}/1.png"),
}


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"pile/1.png": encoded(PICTURES[0][::-1])}))


def written(contents):
    write_files(Path(), contents)
    first = next(iter(contents))
    return "in" if first.endswith(".png") else first


@pytest.mark.slow
@pytest.mark.parametrize("kind", INPUTS)
def test_the_examples(kind, models, tmp_path):  # noqa: F811
    source, level = written(INPUTS[kind]), 2 if kind == "deeper classes" else None
    how = [f"--class_level={level}"] if level else []
    flags = " ".join([f"--model={models['public']} --head=means --support={source}", *how])
    done = rounds.run(predict, f"{flags} --query=pile")
    assert "2 classes, 4 examples (2 per class)" in done.err and "pile/1.png,007," in done.out
    assert (
        sorted(x["label"] for x in csv.DictReader(rounds.run(suggest, flags).out.splitlines()))
        == LABELS
    )

    given = LabelTable(Path(source), class_level=level)
    classifier = FewShotClassifier(models["public"], head="means").fit(PICTURES, LABELS[::-1])
    assert classifier.score(given, sample_weight=[1, 2, 3, 4]) == 0

    made = Converted("folder", source, tmp_path / "records", *how)
    assert {name: len(images) for name, images in made.images.items()} == dict.fromkeys(COLOURS, 2)
    with running.started(tmp_path / "pile", models["public"], *flags.split()) as app:
        assert sorted(x["label"] for x in app.table() if x["labelled_by"] == "person") == LABELS


@pytest.mark.slow
@pytest.mark.parametrize("kind", BOXES)
def test_boxes_as_queries(kind, models):  # noqa: F811
    source, model = written(BOXES[kind]), f"--model={models['public']}"
    write_files(
        Path(), {x.replace("in/", "examples/"): y for x, y in files("{label}/{n}.png").items()}
    )
    rounds.run(embed, f"{model} --query={source} --output=boxes.npz")
    rounds.run(embed, f"{model} --query=examples --output=whole.npz")
    np.testing.assert_allclose(
        *(np.load(f"{x}.npz")["features"] for x in ("boxes", "whole")), atol=1e-4
    )

    output = f"out/labels{Path(source).suffix}"
    rounds.run(predict, f"{model} --support=examples --query={source} --output={output}")
    rounds.run(suggest, f"{model} --support={output} --accept_guesses --output=next.xlsx")
    found = sorted((x["box"][:4], x["label"], x["labelled_by"]) for x in rounds.read("next.xlsx"))
    assert found == [(f"{n / 4:.2f}", x, "accepted") for n, x in enumerate(LABELS)]
