"""Labelling in rounds: corrected tables, kept outputs, sorted folders and suggestions."""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from scone_tf import FewShotClassifier, InputError, predict, suggest
from scone_tf.items import reader
from scone_tf.items.sorted_folder import RECORD
from scone_tf.labelling import compiled, output
from tests.data_prep.helpers import Converted, attempt
from tests.labelling import rounds, samples
from tests.labelling.rounds import read, run, write
from tests.miniatures import assert_refused, call
from tests.review import running


@pytest.fixture
def here(tmp_path, monkeypatch, public):
    monkeypatch.chdir(tmp_path)
    public.save("saved")
    return samples.write_folders(tmp_path)


@pytest.fixture(autouse=True)
def _no_compiling(monkeypatch):
    """It takes longer than a whole round, and these tests never label a single file."""
    monkeypatch.setattr(compiled, "store", lambda *_: None)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_random_rounds_lose_no_label_or_file_and_pass_no_guess_for_a_persons(here, models, seed):
    person = rounds.Person(seed, models["public"])
    for _ in range(30):
        person.step()
    person.sort()
    person.learn_from_folder()


def test_a_guess_stays_a_guess_in_every_command(here, models):
    model = f"--model={models['public']}"
    run(predict, "--classifier=saved --query=query --output=guessed.csv --sort_into=sorted")
    classifier = FewShotClassifier.load("saved")
    for source in ("guessed.csv", "sorted"):
        alone = [model, f"--support={source}", "--query=query"]
        assert_refused(call(predict, *alone), "guesses are no examples")
        assert_refused(attempt("folder", source, here / "records"), "a model's guesses")
        for use in (classifier.score, FewShotClassifier(models["public"]).fit):
            with pytest.raises(InputError, match="guesses"):
                use(source)
        added = run(predict, f"--classifier=saved --support={source} --query=query")
        assert "12 examples" in added.err and "person" not in added.out
        suggested = run(suggest, " ".join(alone))
        assert {x["label"] for x in csv.DictReader(suggested.out.splitlines())} == {""}
        flags = [f"--support={source}", f"--project=of_{source}"]
        with running.started(here / "query", models["public"], *flags) as app:
            assert not app.session.store.labels

    accepting = "--support=guessed.csv --accept_guesses"
    done = run(predict, f"{model} {accepting} --query=query --output=1.csv --save=1 --sort_into=2")
    assert "6 examples" in done.err and "Leave-one-out accuracy" not in done.err
    run(suggest, f"{model} --support=1.csv --output=3.csv")
    run(predict, "--classifier=1 --query=query --output=4.csv")
    with running.started(here / "query", models["public"], "--support=1.csv") as app:
        Path("5.csv").write_bytes(app.download("labels.csv"))
    for source in ("1.csv", "2", "3.csv", "4.csv", "5.csv"):
        assert [item.labelled_by for item in reader.read(source)] == ["accepted"] * 6, source
        with pytest.raises(InputError, match="guesses prove nothing"):
            classifier.score(source)
    made = Converted("folder", here / "1.csv", here / "records")
    assert sorted(made.report["accepted"]) == sorted(row["path"] for row in read("1.csv"))


def test_corrections_in_a_table_survive_the_next_rounds(here, models):
    run(predict, "--classifier=saved --query=query --output=1.csv")
    rows = read("1.csv")
    assert {row["labelled_by"] for row in rows} == {"model"}
    rows[0]["label"], rows[2]["labelled_by"], rows[4]["label"] = "red", "Person", "unknown"
    write("1.csv", rows)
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
    assert "2 classes, 2 examples" in done.err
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
    record = map(json.loads, Path("sorted", RECORD).read_text().splitlines())
    assert [x["path"] for x in record if x["labelled_by"] == "person"] == ["blue sky/02.png"]


@pytest.mark.slow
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


def test_a_second_job_cannot_take_the_same_output(here):
    with output.claimed([Path("out.csv")]):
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


@pytest.mark.parametrize("folder", ["query/sorted", "support"])
def test_sorting_into_an_input_is_refused(here, folder):
    done = call(predict, "--support=support", "--query=query", f"--sort_into={folder}")
    assert_refused(done, "outside it")


def test_suggestions_lead_from_no_labels_to_a_classifier(here, models, only_exact_copies):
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


def test_suggest_finds_a_wrong_example_and_a_copy(here, models, only_exact_copies):
    shutil.copy("query/grün/02.png", "support/blue sky/wrong.png")
    shutil.copy("support/grün/07.png", "support/grün/copy.png")
    done = run(suggest, f"--model={models['public']} --support=support --format=jsonl")
    rows = [row for row in map(json.loads, done.out.splitlines()) if row["reason"] != "example"]
    assert [(x["path"], x["reason"], x["predicted"], x["same_as"]) for x in rows] == [
        ("support/blue sky/wrong.png", "mislabelled", "grün", None),
        ("support/grün/copy.png", "duplicate", None, "support/grün/07.png"),
    ]
