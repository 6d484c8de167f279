"""Boxes from detectors and annotation tools, and labels written back in their formats."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from scone_tf.core.errors import InputError
from scone_tf.images import decoding, intake
from scone_tf.items import reader
from scone_tf.items.item import NO_CLASS
from scone_tf.labelling import output
from scone_tf.labelling.prediction import Prediction
from tests.data.helpers import decoded, encoded
from tests.data_prep.helpers import Converted, write_files

WIDTH, HEIGHT = 200, 100
# Each class's left, top, width and height, and the grey that fills it.
THINGS = {"007": (20, 10, 40, 30, 50), "no": (100, 50, 80, 40, 200)}


def picture():
    pixels = np.full((HEIGHT, WIDTH), 120, np.uint8)
    for x, y, w, h, grey in THINGS.values():
        pixels[y : y + h, x : x + w] = grey
    return pixels


def each(make):
    return [make(n, name, *thing[:4]) for n, (name, thing) in enumerate(THINGS.items())]


def table(header, row):
    lines = each(lambda n, name, *box: ",".join(map(str, ["images/a.png", name, *row(*box)])))
    return {"boxes.csv": "\n".join([f"file,class,{header}", *lines])}


def fractions(x, y, w, h):
    return [x / WIDTH, y / HEIGHT, w / WIDTH, h / HEIGHT]


def megadetector(score=1.0):
    boxes = each(
        lambda n, _, *box: {"category": "1", "conf": 0.9, "bbox": fractions(*box),
                            "classifications": [[str(n), score]]}
    )  # fmt: skip
    boxes.append({"category": "1", "conf": 0.05, "bbox": [0, 0, 0.1, 0.1]})
    content = {
        "images": [{"file": "images\\a.png", "detections": boxes}],
        "detection_categories": {"1": "animal"},
        "classification_categories": dict(enumerate(THINGS)),
    }
    return {"md.json": json.dumps(content)}


def coco(name="coco.json", file="images/a.png", size=(WIDTH, HEIGHT), **more):
    content = {
        "images": [{"id": 5, "file_name": file, "width": size[0], "height": size[1]}],
        "categories": each(lambda n, name, *_: {"id": n, "name": name}),
        "annotations": each(
            lambda n, _, *box: {"image_id": 5, "category_id": n, "bbox": box} | more
        ),
    }
    return {name: json.dumps(content, indent=1)}


def yolo(ending=""):
    def line(n, _, x, y, w, h):
        return " ".join(map(str, [n, *fractions(x + w / 2, y + h / 2, w, h)])) + ending

    return {"data.yaml": "train: images\nnames: [007, no]", "labels/a.txt": "\n".join(each(line))}


FORMATS = {
    "MegaDetector": megadetector(),
    "COCO": coco(),
    "COCO's own folders": coco("annotations/all.json", "a.png"),
    "YOLO": yolo(),
    "corners": table("xmin,ymin,xmax,ymax", lambda x, y, w, h: (x, y, x + w, y + h)),
    "corners at half the size": table(
        "width,height,x1,y1,x2,y2",
        lambda x, y, w, h: (100, 50, x / 2, y / 2, (x + w) / 2, (y + h) / 2)
    ),
    "thousands in English": table(
        "width,height,x,y,w,h",
        lambda *box: (f'"{30.5 * n:,g}"' for n in (WIDTH, HEIGHT, *box)),
    ),
    "thousands in German": table(
        "width,height,x,y,w,h",
        lambda *box: (f"{30 * n:,}".replace(",", ".") for n in (WIDTH, HEIGHT, *box)),
    ),
    "three decimals": table("x,y,w,h", lambda *box: (f'"{n},000"' for n in box)),
    "numbers as text": {
        name: json.dumps(json.loads(text, parse_int=str, parse_float=str))
        for name, text in megadetector().items()
    },
    "COCO's ids as text": coco(image_id="5", iscrowd="0"),
    "fractions": table("Left,Top,Width,Height", fractions),
    "centres": table("x_center,y_center,w,h", lambda x, y, w, h: (x + w / 2, y + h / 2, w, h)),
    "a list": table("bbox", lambda *box: [f'"{list(box)}"']),
}  # fmt: skip


def write(folder, files, image=None):
    write_files(folder, {"images/a.png": image or encoded(picture())} | files)
    return folder / next(iter(files))


def seen(item):
    """The shape of an item's pixels, and their greys."""
    pixels = decoded(intake.read(item.source, box=item.box).data)
    return pixels.shape[:2], set(np.unique(pixels))


EXPECTED = [((h, w), {grey}) for _, _, w, h, grey in THINGS.values()]


@pytest.mark.parametrize("name", FORMATS)
def test_each_box_is_an_example_and_a_query(tmp_path, name):
    path = write(tmp_path, FORMATS[name])
    found, queries = reader.read(path), reader.queries(path)
    assert [item.label for item in found.examples()] == list(THINGS)
    assert list(map(seen, found)) == list(map(seen, queries)) == EXPECTED
    assert not found.rejected and not found.warnings and not queries.examples()
    if path.suffix != ".csv":
        assert any("(2) count only if it is --support" in note for note in queries.notes)


@pytest.mark.parametrize(
    "files",
    [
        megadetector(0.97),
        coco(score=0.9),
        yolo(" 0.9"),
        table("x,y,w,h,conf", lambda *box: (*box, 0.9)),
    ],
)
def test_a_detectors_labels_are_guesses(tmp_path, files):
    assert [item.labelled_by for item in reader.read(write(tmp_path, files))] == ["model"] * 2


@pytest.mark.parametrize("orientation", [6, 8])
def test_pixels_may_be_those_of_the_upright_or_of_the_stored_photo(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = np.rot90(picture(), 1 if orientation == 6 else -1).copy()
    path = write(tmp_path, FORMATS["corners"], encoded(stored, exif=exif))
    assert list(map(seen, reader.read(path))) == EXPECTED
    path = write(tmp_path, coco(), encoded(picture(), exif=exif))
    assert list(map(seen, reader.read(path))) == [(shape[::-1], grey) for shape, grey in EXPECTED]


def test_a_bad_box_is_reported_and_the_rest_go_on(tmp_path):
    bad = ["9,9,9,20", "900,9,950,20", "a,b,c,d", "1,2,,", "nan,1,5,5"]
    text = FORMATS["corners"]["boxes.csv"] + "".join(f"\nimages/a.png,x,{box}" for box in bad)
    found = reader.read(write(tmp_path, {"boxes.csv": text + "\nimages/a.png,edge,-3,0,50,104"}))
    assert [origin[-6:] for origin, _ in found.rejected] == [f"line {n}" for n in range(4, 9)]
    assert len(found) == 3 and found.items[-1].box == (0, 0, 0.25, 1)
    files = yolo()
    files["labels/a.txt"] += "\n0 0.5 0.5\n7 0.5 0.5 0.1 0.1\nx\n0 0.1 0.1 0.3 0.1 0.3 0.5"
    found = reader.read(write(tmp_path, files).parent)
    assert len(found.rejected) == 3 and found.items[-1].box == (0.1, 0.1, 0.3, 0.5)


def test_boxes_that_are_all_bad_do_not_become_whole_pictures(tmp_path):
    found = reader.read(write(tmp_path, table("x,y,w,h", lambda *box: (f"{n}px" for n in box))))
    assert not found.items and len(found.rejected) == 2


def test_a_detectors_confidence_is_no_label_and_its_category_goes_along(tmp_path):
    with pytest.raises(InputError, match="no labels"):
        reader.read(write(tmp_path, {"a.csv": "file,x,y,w,h,conf\nimages/a.png,1,1,9,9,0.9"}))
    first, _ = reader.queries(write(tmp_path, megadetector()))
    assert first.columns == {"detector_confidence": "0.9", "detector_category": "animal"}


def test_a_picture_is_decoded_once_for_all_its_boxes(tmp_path, monkeypatch):
    calls, original = [], decoding.decoded
    monkeypatch.setattr(decoding, "decoded", lambda *x: calls.append(1) or original(*x))
    for change in (1, 2):
        found = reader.read(write(tmp_path, coco(), encoded(picture() + change)))
        assert [seen(item)[1] for item in found] == [{50 + change}, {200 + change}]
    assert len(calls) == 2


def test_json_of_another_kind_is_named(tmp_path):
    with pytest.raises(InputError, match=r"neither COCO's format.*nor MegaDetector's"):
        reader.read(write(tmp_path, {"a.json": '{"images": [{"name": "a.png"}]}'}))


@pytest.mark.parametrize(
    ("name", "written"),
    [("MegaDetector", "a.json"), ("COCO", "a.json"), ("YOLO", "data.yaml"), ("corners", "a.csv"),
     ("COCO", "a.xlsx"), ("YOLO", "a.jsonl")],
)  # fmt: skip
@pytest.mark.parametrize("guess", ["fox", NO_CLASS])
def test_labels_go_back_into_the_format_with_who_gave_them(tmp_path, name, written, guess):
    query, path = write(tmp_path / "in", FORMATS[name]), tmp_path / "out" / written
    path.parent.mkdir()
    verdicts = [("1.0", "person"), (guess, "model")]
    results = [
        (dataclasses.replace(item, label=label, labelled_by=by), Prediction(guess, 1.0, 0.1))
        for item, (label, by) in zip(reader.queries(query), verdicts, strict=True)
    ]
    form = output.choose_format(path, None, query)
    output.write_labels(results, path, form, top_k=1, rejects=True, query=query)
    found = reader.read(path)
    assert [(item.label, item.labelled_by) for item in found] == verdicts
    assert list(map(seen, found)) == EXPECTED
    if name == "MegaDetector":
        content = json.loads(path.read_text())
        first, second, unsure = content["images"][0]["detections"]
        assert content["classification_categories"][first["classifications"][0][0]] == "1.0"
        assert second["classifications"][0][1] < 1 and "classifications" not in unsure
    elif form == "yaml":
        assert yaml.safe_load(path.read_text())["names"][2] == "1.0"
        assert Path(path.parent, "labels/a.txt").read_text().startswith("2 0.2 0.25 0.2 0.3\n3 ")
        with pytest.raises(InputError, match="not empty"):
            output.choose_format(path, None, query)


def test_boxes_become_records(tmp_path):
    made = Converted("folder", write(tmp_path / "in", yolo()).parent, tmp_path / "records")
    crops = [decoded(made.images[name][0]) for name in THINGS]
    assert [(crop.shape[:2], set(np.unique(crop))) for crop in crops] == EXPECTED
