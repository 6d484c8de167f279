"""The README's three things and the tutorials, for a reader who has an empty folder."""

import csv
import json
import os
import re

import pytest

from scone_tf import __main__ as scone
from scone_tf.storage.pretrained import hub
from tests.manual.pages import README, blocks, commands
from tests.miniatures import CHECKOUT, SHORT, call
from tests.storage.pretrained import foreign

DOWNLOADS = bool(os.environ.get("SCONE_TEST_HUB"))


def labels(path):
    rows = csv.DictReader(path.read_text().splitlines())
    return {os.path.basename(row["path"]): row["label"] for row in rows}


def share_correct(folder):
    found, answers = labels(folder / "labels.csv"), labels(folder / "samples/answers.csv")
    assert found.keys() == answers.keys()
    return sum(found[name] == answers[name] for name in answers) / len(answers)


@pytest.mark.slow
def test_the_readmes_commands(tmp_path, tmp_path_factory, monkeypatch):
    """Only the download is replaced, and the training shortened. The first tutorial downloads."""
    model = tmp_path_factory.mktemp("hub") / "dinov2"
    foreign.write_dinov2(model)
    monkeypatch.setattr(hub, "_Remote", lambda name: hub.Repository(str(model)))
    monkeypatch.chdir(tmp_path)
    for name, *flags in commands("".join(blocks(README, "bash"))):
        finished = call(scone.command_module(name), *flags)
        assert finished.status == 0, (name, flags, finished.err)
    assert labels(tmp_path / "labels.csv").keys() == labels(tmp_path / "samples/answers.csv").keys()
    assert "willow" in (tmp_path / "labels.html").read_text()
    assert len(labels(tmp_path / "sample.csv")) == 20
    short = [f"--gin_bindings={binding}" for binding in SHORT]
    (demo,) = re.findall(r"scone_tf\.train (.*)", (CHECKOUT / "Makefile").read_text())
    finished = call(scone.command_module("train"), demo, *short)
    assert len(re.findall(r"(?m)^glyphs", finished.out)) == 4


def test_the_readmes_python_prints_what_it_says(capsys):
    (example,) = blocks(README, "python")
    exec(example, {})
    assert example.endswith(f"# {capsys.readouterr().out}")


def tutorial(name, folder):
    from tests.manual import notebooks  # Late, so that the quick tests need not import Jupyter.

    return notebooks.printed(notebooks.run(name, folder))


@pytest.mark.slow
@pytest.mark.skipif(not DOWNLOADS, reason="downloads a model; set SCONE_TEST_HUB=1")
def test_the_tutorial_on_labelling(tmp_path):
    printed = tutorial("label_photos", tmp_path)
    assert share_correct(tmp_path) > 0.85
    assert re.search(r"\.jpg is (\w+)\nThe classifier in Python says \1\n", printed)


@pytest.mark.slow
def test_the_tutorial_on_keras_models(tmp_path):
    printed = tutorial("own_keras_model", tmp_path)
    accuracies = list(map(float, re.findall(r"-shot: ([\d.]+)%", printed)))
    before, after = accuracies[:2], accuracies[2:]
    assert 60 < sum(before) < sum(after)
    assert int(re.findall(r"Accuracy: (\d+)%", printed)[0]) > 50


@pytest.mark.slow
def test_the_tutorial_on_new_methods(tmp_path):
    printed = tutorial("new_method", tmp_path)
    five_shots = re.findall(r"(?m)^characters, 5-way 5-shot (.*)", printed)[0]
    pretrained, baseline, ours = map(float, re.findall(r"([\d.]+) ±", five_shots))
    assert 40 < pretrained < max(baseline, ours)
    difference = float(re.findall(r"Robust means .*5-shot: (\S+)", printed)[0])
    assert difference == pytest.approx(ours - baseline, abs=0.02)
    assert (tmp_path / "report/tables/differences.tex").exists()


def test_each_tutorial_is_stored_with_clean_outputs():
    paths = sorted(CHECKOUT.glob("docs/tutorials/*.ipynb"))
    assert [path.stem for path in paths] == ["label_photos", "new_method", "own_keras_model"]
    for path in paths:
        cells = [cell for cell in json.loads(path.read_text())["cells"] if "outputs" in cell]
        assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
        logged = [x["text"] for cell in cells for x in cell["outputs"] if x.get("name") == "stderr"]
        # The one warning that a tutorial explains.
        assert all(line.startswith("What MetricLearner was") for text in logged for line in text)
