"""What leaves the app, and what comes back into it."""

import csv
import io
import json
import zipfile

import numpy as np
import openpyxl
import pytest
from PIL import Image

from scone_tf import FewShotClassifier, predict
from scone_tf.encoding.encoder import Encoder
from scone_tf.items import reader
from scone_tf.review import learning
from tests.labelling import samples
from tests.miniatures import call
from tests.review.pictures import write_photos
from tests.review.running import started


def saved_classifier(app, tmp_path):
    (tmp_path / "saved").write_bytes(app.download("classifier.safetensors"))
    return FewShotClassifier.load(tmp_path / "saved")


def write_rows(path, rows):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return f"--support={path}"


@pytest.mark.slow
def test_the_exports_are_what_a_classifier_of_the_same_table_gives(
    photos, models, tmp_path, monkeypatch
):
    monkeypatch.setattr(learning, "_URGENT_NUMBERS", 0)
    with started(photos, models["public"], "--unknown") as app:
        app.teach()
        app.label("red", "b9")
        own, table, saved = app.own(), app.table(), saved_classifier(app, tmp_path)
        shown = {image["path"]: image for image in app.images("unchecked")}
        assert app.post("sort", folder=f' "{tmp_path}/out" ', mode="copy").json["sorted"] == 30
    assert (len(own), own["b9"]) == (13, "red")
    write_rows(tmp_path / "labels.csv", table)
    for classifier in (
        FewShotClassifier(models["public"], unknown=True).fit(tmp_path / "labels.csv"),
        saved,
    ):
        expected = list(classifier.stream(photos))
        assert [row["predicted"] for row in table] == [each.label for each in expected]
        for name in ("score", "distance"):
            found = [float(row[name]) for row in table]
            np.testing.assert_allclose(found, [getattr(x, name) for x in expected], atol=1e-3)
    for row in table:
        name = row["path"].rpartition("/")[2]
        assert (tmp_path / "out" / row["label"] / name).is_file()
        if name in shown and row["label"] != "unknown":
            assert shown[name]["score"] == pytest.approx(float(row["score"]), abs=1e-5)


def test_the_classifier_remembers_the_images_of_no_class(app, tmp_path):
    app.teach()
    app.label(0, "r9")
    saved_classifier(app, tmp_path)
    printed = call(predict, f"--classifier={tmp_path / 'saved'}", f"--query={app.root}").out
    last = list(csv.DictReader(io.StringIO(printed)))[-1]
    assert (last["label"], last["labelled_by"]) == ("unknown", "person")


def test_a_scone_model_adapts_again_only_for_its_export(photos, models, tmp_path, monkeypatch):
    support = samples.write_folders(tmp_path) / "support"
    with started(photos, models["scone"], f"--support={support}") as app:
        with monkeypatch.context() as patch:
            patch.setattr(Encoder, "embed", None)
            app.label("red", *(f"r{number}" for number in range(6)))
            write_rows(tmp_path / "labels.csv", app.table())
        saved = saved_classifier(app, tmp_path)
    fresh = FewShotClassifier(models["scone"]).fit(tmp_path / "labels.csv")
    assert dict(saved.report_.shots)["red"] == 7
    np.testing.assert_allclose(saved.predict_proba(photos), fresh.predict_proba(photos), atol=1e-3)


@pytest.mark.slow
def test_an_edited_table_is_merged_even_after_the_photos_have_moved(photos, models, tmp_path):
    with started(photos, models["public"]) as app:
        app.teach()
        before, rows = app.own(), app.table()
        app.label("red", "b0", "b1")
        app.label(None, "b2")
    edits = {"b1": "green", "g0": "moss", "g1": "", "r9": "blue"}
    for row in rows:
        row["label"] = edits.get(row["path"][-6:-4], row["label"])
    support = write_rows(tmp_path / "labels.csv", rows)
    photos = photos.rename(tmp_path / "moved")
    in_app = {name: x for name, x in before.items() if name != "b2"} | {"b0": "red", "b1": "red"}
    merged = {name: x for name, x in in_app.items() if name != "g1"} | {"g0": "moss", "r9": "blue"}
    with started(photos, models["public"], support) as app:
        assert (app.own(), sorted(app.names("imported"))) == (merged, ["g0", "g1", "r9"])
        (conflict,) = app.images("conflicts")
        assert (conflict["path"], conflict["offer"]) == ("b1.png", {"label": 2})
        done = app.state()["import"]
        assert "moss" in done["text"]
        app.act("undo", action=done["action"], undone=True)
        assert (app.own(), app.images("conflicts")) == (in_app, [])
        app.act("undo", action=done["action"], undone=False)
        app.label("red", "b1", "g0", why="conflicts")
    with started(photos, models["public"], support) as app:
        assert (app.own(), app.images("conflicts")) == (merged | {"g0": "red"}, [])


def test_sorting_again_after_a_move_doubles_nothing(models, tmp_path):
    (project := tmp_path / "first").mkdir()
    with started(write_photos(project / "photos"), models["public"]) as app:
        app.teach()
        app.post("sort", folder=str(project / "sorted"), mode="link")
    project = project.rename(tmp_path / "second")
    with started(project / "photos", models["public"]) as app:
        app.label("red", "b9")
        app.post("sort", folder=str(project / "sorted"), mode="link")
    links = list(project.glob("sorted/*/*.png"))
    assert (len(links), all(link.exists() for link in links)) == (30, True)
    assert [link.parent.name for link in links if link.stem == "b9"] == ["red"]


def test_a_deleted_photos_label_goes_to_no_other_of_its_name(photos, models):
    (photos / "day").mkdir()
    (photos / "g0.png").rename(photos / "day/b0.png")
    with started(photos, models["public"]) as app:
        app.label("green", "day/b0")
        app.label("red", "r0")
        support = write_rows(photos / "labels.csv", app.table())
    (photos / "day/b0.png").unlink()
    with started(photos, models["public"], support) as app:
        assert app.own() == {"r0": "red"}


def test_another_folders_table_labels_no_photo_of_the_same_name(photos, models, tmp_path):
    (examples := tmp_path / "examples").mkdir()
    for name in ("b0", "g0"):
        Image.open(photos / "r0.png").rotate(ord(name[0])).save(examples / f"{name}.png")
    rows = [{"path": f"{name}.png", "label": name} for name in ("b0", "g0", "r0")]
    with started(photos, models["public"], write_rows(examples / "labels.csv", rows)) as app:
        counts = app.state()["counts"]
        assert (counts["labelled"], counts["elsewhere"]) == (0, 2)


@pytest.mark.slow
def test_guesses_come_back_as_no_labels_or_stay_marked_as_accepted(app, models, tmp_path):
    app.teach()
    support = write_rows(tmp_path / "labels.csv", app.table())
    with started(app.root, models["public"], support, f"--project={tmp_path / 'a'}") as other:
        assert len(other.session.store.labels) == 12
    flags = support, "--accept_guesses", f"--project={tmp_path / 'b'}"
    with started(app.root, models["public"], *flags) as other:
        counts = other.state()["counts"]
        assert (counts["labelled"], counts["accepted"], other.own()) == (12, 18, app.own())
        assert saved_classifier(other, tmp_path).report_.accepted == 18


def test_a_picture_under_two_labels_is_not_imported(photos, models, tmp_path, caplog):
    for folder, name in (
        ("Kiwi", "b0"),
        ("Kiwi", "b1"),
        ("kiwi", "g0"),
        ("kiwi", "b1"),
        ("Unknown", "r0"),
    ):
        (tmp_path / "examples" / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / "examples" / folder / f"{name}.png").write_bytes(
            (photos / f"{name}.png").read_bytes()
        )
    with started(photos, models["public"], f"--support={tmp_path / 'examples'}") as app:
        assert app.own() == {"b0": "Kiwi", "g0": "kiwi", "r0": "Unknown"}
        assert len(app.state()["classes"]) == 3


def test_a_workbook_keeps_labels_as_text(app):
    app.label("007", "b0")
    app.label("=1+1", "g0")
    sheet = openpyxl.load_workbook(io.BytesIO(app.download("labels.xlsx"))).active
    assert {(cell.value, cell.data_type) for cell in sheet["B"][1:]} == {
        ("007", "s"),
        ("=1+1", "s"),
    }


@pytest.fixture
def frames(tmp_path):
    """Three frames, each with something blue in its left half and something green in its right."""
    (folder := tmp_path / "frames/images").mkdir(parents=True)
    for number in range(3):
        halves = [
            samples.picture(samples.COLOURS[x], number, (60, 50)) for x in ("blue sky", "grün")
        ]
        Image.fromarray(np.hstack(halves)).save(folder / f"{number}.png")
    return folder.parent


def megadetector(folder):
    boxes = [[0.1, 0.1, 0.3, 0.8], [0.6, 0.1, 0.3, 0.8], [0.5, 0.5, 0, 0]]
    found = [{"category": "1", "conf": 0.9, "bbox": box} for box in boxes]
    images = [{"file": f"images/{number}.png", "detections": found} for number in range(3)]
    content = {"images": images, "detection_categories": {"1": "animal"}}
    (folder / "found.json").write_text(json.dumps(content))
    return folder / "found.json"


def yolo(folder):
    (folder / "labels").mkdir()
    for number in range(3):
        (folder / f"labels/{number}.txt").write_text(
            "0 .25 .5 .3 .8\n0 .75 .5 .3 .8\n0 .5 .5 0 0\n"
        )
    (folder / "data.yaml").write_text("names: [animal]\ntrain: images\n")
    return folder


@pytest.mark.parametrize("write", [megadetector, yolo])
def test_boxes_are_labelled_shown_in_their_frame_and_written_back(frames, models, write):
    source = write(frames)
    with started(source, models["public"]) as app:
        assert len(app.view("problems")["sheet"]["rows"]) == 3
        left, right = sorted(
            x["id"] for x in app.images("unchecked") if x["path"].endswith("0.png")
        )
        app.decide({left: "blue", right: "green"})
        small, large = (
            np.asarray(Image.open(io.BytesIO(app.get(f"images/{right}/{size}").data)), int)
            for size in ("small", "large")
        )
        assert (small.shape[:2], small.mean((0, 1)).argmax(), large.shape[:2]) == (
            (48, 30),
            1,
            (60, 100),
        )
        assert large[30, 59, 0] > 200 > large[30, 9, 0]
    with started(source, models["public"]) as app:
        if write is yolo:
            zipfile.ZipFile(io.BytesIO(app.download("boxes.zip"))).extractall(frames)
        else:
            source.write_bytes(app.download("boxes.json"))
    found = [(item.label, item.labelled_by) for item in reader.read(source)]
    guesses = [("blue", "model"), ("green", "model")]
    assert found == [("blue", "person"), ("green", "person"), *guesses, *guesses]
