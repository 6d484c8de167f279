"""Labelling in rounds: corrected tables, kept outputs, sorted folders and suggestions."""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from scone_tf import FewShotClassifier, InputError, predict, suggest
from scone_tf.labelling import outputs, sorting
from scone_tf.labelling.sorting import Labelled
from tests.labelling import samples
from tests.miniatures import assert_refused, call


@pytest.fixture
def here(tmp_path, monkeypatch, public):
    monkeypatch.chdir(tmp_path)
    public.save("saved")
    return samples.write_folders(tmp_path)


def read(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write(path, rows, **options):
    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **options)
        writer.writeheader()
        writer.writerows(rows)


def run(command, flags):
    done = call(command, *flags.split())
    assert done.status == 0, done.err
    return done


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).glob("*/*")}


def test_corrections_in_a_table_survive_the_next_rounds(here, models):
    run(predict, "--classifier=saved --query=query --output=1.csv")
    rows = read("1.csv")
    assert {row["labelled_by"] for row in rows} == {"model"}
    rows[0]["label"], rows[2]["labelled_by"], rows[4]["label"] = "red", "Person", "unknown"
    write("1.csv", rows, delimiter=";")
    expected = [
        ("red", "person"), ("blue sky", "model"), ("grün", "person"),
        ("grün", "model"), ("unknown", "person"), ("red", "model"),
    ]  # fmt: skip
    for number, start in enumerate(["saved", "saved2"], 1):
        done = run(
            predict,
            f"--classifier={start} --support={number}.csv --query=query --output={number + 1}.csv "
            f"--save=saved{number + 1}",
        )
        assert "3 classes, 14 examples" in done.err
        assert [(x["label"], x["labelled_by"]) for x in read(f"{number + 1}.csv")] == expected
    done = run(predict, f"--model={models['public']} --support=3.csv --query=query --output=4.csv")
    assert "3 surest rows stand in" in done.err
    assert [x["labelled_by"] for x in read("4.csv")] == [by for _, by in expected]


def test_a_query_that_is_an_example_keeps_its_label_in_every_output(here, models):
    shutil.copy("query/grün/02.png", "support/blue sky/other name.png")
    run(
        predict,
        f"--model={models['public']} --support=support --query=query --output=a.jsonl "
        "--gallery=a.html --sort_into=sorted",
    )
    row = json.loads(Path("a.jsonl").read_text().splitlines()[2])
    assert (row["label"], row["labelled_by"], row["predicted"]) == ("blue sky", "person", "grün")
    assert Path("a.html").read_text().count("labelled by you") == 1
    assert Path("sorted/blue sky/02.png").samefile("query/grün/02.png")
    record = map(json.loads, Path("sorted", sorting.RECORD).read_text().splitlines())
    assert [x["path"] for x in record if x["labelled_by"] == "person"] == ["blue sky/02.png"]


@pytest.mark.parametrize("model", ["public", "scone"])
def test_relabelling_and_removing_equal_a_fresh_fit(here, models, model):
    paths = sorted(Path("support").rglob("*.png"))
    extra = samples.picture((90, 90, 0), 0)
    images, names = [*paths, extra], [*(path.parent.name for path in paths), "red"]
    FewShotClassifier(models[model]).fit(images, names).save("edited")
    edited = FewShotClassifier.load("edited")
    edited.relabel([shutil.copy(paths[0], "copy.png"), extra], ["red", "new"])
    paths[1].unlink()
    edited.remove([paths[1], paths[2].read_bytes()])
    fresh = FewShotClassifier(models[model]).fit(
        [*paths[3:], paths[0], extra], [*names[3:-1], "red", "new"]
    )
    assert edited.report_.shots == fresh.report_.shots
    np.testing.assert_allclose(
        edited.predict_proba("query"), fresh.predict_proba("query"), atol=1e-4
    )
    with pytest.raises(InputError, match="not one of the examples"):
        edited.remove("query")
    with pytest.raises(InputError, match="fewer than two classes"):
        edited.remove([*paths[3:], paths[0]])


def test_a_partial_table_stays_until_a_whole_one_holds_its_rows(tmp_path):
    def job(text, stop):
        with outputs.table(tmp_path / "out.csv") as write_line:
            write_line(text)
            if stop:
                raise KeyboardInterrupt

    for text in ("a\nb\n", "x\n", "a\n"):
        with pytest.raises(KeyboardInterrupt):
            job(text, stop=True)
    assert sorted(path.read_text() for path in tmp_path.iterdir()) == ["a\n", "a\nb\n", "x\n"]
    job("a\nb\nc\n", stop=False)
    assert sorted(path.read_text() for path in tmp_path.iterdir()) == ["a\nb\nc\n", "x\n"]


def test_a_second_job_cannot_take_the_same_output(here):
    with outputs.claimed([Path("out.csv")]):
        done = call(predict, "--classifier=saved", "--query=query", f"--output={here}/out.csv")
    assert_refused(done, "Another job is writing")
    assert sorted(os.listdir()) == ["query", "saved", "support"]


def test_a_corrected_table_is_not_overwritten(here):
    flags = "--classifier=saved --query=query --output=query/out.csv"
    run(predict, flags)
    run(predict, flags)
    assert not Path("query/out.earlier.csv").exists()
    rows = read("query/out.csv")
    rows[0]["label"] = "red"
    write("query/out.csv", rows)
    corrected = Path("query/out.csv").read_bytes()
    assert "It is now query/out.earlier.csv" in run(predict, flags).err
    assert "Skipped" not in run(predict, flags).err
    assert Path("query/out.earlier.csv").read_bytes() == corrected
    assert_refused(call(predict, *flags.split(), "--support=query/out.csv"), "a file of its own")


@pytest.mark.parametrize("mode", sorting.MODES)
def test_sorting_touches_no_file_of_the_users(tmp_path, mode):
    originals = [tmp_path / name / "x.jpg" for name in "abc"]
    for path in [*originals, tmp_path / "out/cat/x.jpg"]:
        path.parent.mkdir(parents=True)
        path.write_text(path.parent.name)

    def sort(*labels):
        images = [
            Labelled(str(p), name, "model") for p, name in zip(originals, labels, strict=True)
        ]
        return sorting.sort_into(tmp_path / "out", images, mode), contents(tmp_path / "out")

    first = {"cat/x.jpg": b"cat", "cat/x-2.jpg": b"a", "cat/x-3.jpg": b"b", "dog/x.jpg": b"c"}
    assert sort("cat", "cat", "dog") == sort("cat", "cat", "dog") == ([], first)
    assert (tmp_path / "out/dog/x.jpg").is_symlink() == (mode == "link")
    (tmp_path / "out/cat/x-3.jpg").unlink()
    (tmp_path / "out/cat/x-3.jpg").write_text("edited")
    assert sort("dog", "dog", "dog")[1] == {
        "cat/x.jpg": b"cat", "cat/x-3.jpg": b"edited",
        "dog/x.jpg": b"c", "dog/x-2.jpg": b"a", "dog/x-3.jpg": b"b",
    }  # fmt: skip
    assert [path.read_text() for path in originals] == ["a", "b", "c"]


def test_any_label_gets_a_plain_folder_of_its_own(tmp_path):
    labels = ["../up", "/", "..", ".hidden", "a/b", "a:b", "Cat", "cat", "é" * 300, sorting.RECORD]
    images = []
    for number, label in enumerate(labels):
        (tmp_path / f"{number}.jpg").write_text(str(number))
        images.append(Labelled(str(tmp_path / f"{number}.jpg"), label, "model"))
    (tmp_path / "out").mkdir()
    gone = Labelled(str(tmp_path / "gone.jpg"), "cat", "model")
    assert sorting.sort_into(tmp_path / "out", [*images, gone], "link") == [gone.path]
    folders = {name.split("/")[0].casefold() for name in contents(tmp_path / "out")}
    assert len(folders) == len(labels)
    assert not any(name.startswith(".") for name in folders)


@pytest.mark.parametrize("folder", ["query/sorted", "support"])
def test_sorting_into_an_input_is_refused(here, folder):
    done = call(predict, "--support=support", "--query=query", f"--sort_into={folder}")
    assert_refused(done, "outside it")


def test_suggestions_lead_from_no_labels_to_a_classifier(here, models):
    flags = f"--model={models['public']} --query=support"
    run(suggest, f"{flags} --count=3 --output=1.csv")
    first = read("1.csv")
    assert {Path(row["path"]).parent.name for row in first} >= {"blue sky", "grün"}
    assert {(row["label"], row["reason"]) for row in first} == {("", "next")}
    for number, filled in enumerate([1, 12], 1):
        rows = read(f"{number}.csv")
        for row in rows[:filled]:
            row["label"] = Path(row["path"]).parent.name
        write(f"{number}.csv", rows)
        run(suggest, f"{flags} --support={number}.csv --count=99 --output={number + 1}.csv")
        assert len({row["path"] for row in read(f"{number + 1}.csv")}) == 12
    assert [row["reason"] for row in read("2.csv")] == ["next"] * 11 + ["example"]
    assert FewShotClassifier(models["public"]).fit("3.csv").score("query") == 1


def test_suggest_finds_a_wrong_example_and_a_copy(here, models):
    shutil.copy("query/grün/02.png", "support/blue sky/wrong.png")
    shutil.copy("support/grün/07.png", "support/grün/copy.png")
    done = run(suggest, f"--model={models['public']} --support=support --format=jsonl")
    rows = [row for row in map(json.loads, done.out.splitlines()) if row["reason"] != "example"]
    assert [(x["path"], x["reason"], x["predicted"], x["same_as"]) for x in rows] == [
        ("support/blue sky/wrong.png", "mislabelled", "grün", None),
        ("support/grün/copy.png", "duplicate", None, "support/grün/07.png"),
    ]
