"""Our own studies, on miniature records and with their steps cut short."""

import json
import shlex

import pytest

from scone_tf import config, study
from scone_tf.studies import definition
from scone_tf.studies.folder import StudyFolder
from tests.miniatures import SHORT, call

FOLDER = config.config_folder() / "studies"
COLUMNS = {
    "shots": [
        "Pre-trained",
        "1-shot",
        "5-shot",
        "15-shot",
        "40-shot",
        "Best k",
        "All shots",
        "EST",
        "SCONE",
        "Recommended",
        "Unwhitened",
        "Unconditioned",
        "1-shot, our head",
        "5-shot, our head",
        "40-shot, our head",
    ],
    "table1": ["Standard", "L2 BN", "EST", "Best k", "SCONE without smoothing", "SCONE"],
    "table2": ["Classifier-Baseline", "Control", "SCONE", "Recommended", "Control, our head"],
    "table3": ["Classifier-Baseline", "SCONE", "SUR-pf", "TaskNorm", "Simple CNAPs"],
}
CONDITIONED = ("SCONE", "Recommended", "Unwhitened")
NARROW = ["max_shot=4", "EpisodeConfig.max_support=50"]


def run_study(name, records, output, *bindings, flags=()):
    finished = call(
        study, f"gin/studies/{name}.toml", f"--records_root_dir={records}", f"--output={output}",
        "--seeds=0", *(f"--gin_bindings={binding}" for binding in (*SHORT, *bindings)), *flags,
    )  # fmt: skip
    assert finished.status == 0, finished.err
    return json.loads((output / "results.json").read_text())["results"]


@pytest.mark.slow
def test_a_small_study_runs_from_records_to_report(miniature_records, tmp_path, started):
    narrow = [*NARROW, "Conv4.width=4", "Recipe.test_sources=['caltech101']"]
    rows = run_study("table1_small", miniature_records, tmp_path, *narrow)
    methods = dict.fromkeys(row["training"]["method"].partition(" (")[0] for row in rows)
    assert list(methods) == COLUMNS["table1"]
    tests = {(row["source"], row["shot"], row["episodes_id"]) for row in rows}
    assert len(rows) == len(tests) * len(methods)
    for row in rows:
        assert (row["max_shot"] == 4) == row["training"]["method"].startswith(CONDITIONED)
    assert len(started) == len(set(started))
    assert len(list(tmp_path.glob("runs/*/pretrain/checkpoints"))) == 1
    assert all(method in (tmp_path / "report/report.html").read_text() for method in methods)


@pytest.mark.slow
def test_a_paper_scale_study_starts(miniature_records, tmp_path, started):
    narrow = [*NARROW, "ResNet.width=2"]
    rows = run_study("table2", miniature_records, tmp_path, *narrow, flags=["--only=Control"])
    assert (len(started), rows[-1]["training"]["method"]) == (2, "Control")
    assert len({row["source"] for row in rows}) == 10
    assert "SCONE (published)" in (tmp_path / "report/report.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", COLUMNS)
def test_each_method_of_a_small_study_has_the_recipe_of_its_name(name, tmp_path):
    small = definition.read(FOLDER / f"{name}_small.toml")
    folder = StudyFolder(tmp_path, small, [0], False, [])
    assert [method.name for method in small.methods if method.shown] == COLUMNS[name]
    for method in small.methods:
        for run in folder.plan.runs(method):
            learner = folder.arguments(run, {}).load().recipe.learner
            assert (learner.conditioning.max_shot > 1) == method.name.startswith(CONDITIONED), run


@pytest.mark.parametrize(
    ("name", "flags", "count"),
    [
        ("shots", [], 11),
        ("table1", [], 13),
        ("table2", ["--seeds=0,1,2"], 1 + 2 * 3),
        ("table2", ["--grid"], 1 + 2 * 36),
        ("table3", [], 6),
        ("difficulty", [], 2 * 4 * 2 * 6),
        ("difficulty_small", [], 2 * 3 + 11),
    ],
)
@pytest.mark.slow
def test_a_study_lists_its_runs(name, flags, count, tmp_path):
    finished = call(study, f"gin/studies/{name}.toml", f"--output={tmp_path}/a b", "--list", *flags)
    commands = [words for line in finished.out.splitlines() if (words := shlex.split(line, True))]
    assert len(commands) == len({words[-1] for words in commands}) == count, finished.err
    assert all(words[-1].startswith(f"--run_dir={tmp_path}/a b/runs/") for words in commands)
    assert not list(tmp_path.iterdir())


def test_every_study_is_listed_here():
    names = {f"{name}{size}" for name in (*COLUMNS, "difficulty") for size in ("", "_small")}
    names |= {"effect", "laptop"}  # test_laptop.py runs them.
    assert {path.stem for path in FOLDER.iterdir()} == names
    assert all(definition.read(FOLDER / f"{name}.toml").methods for name in names)
