"""Our own studies, on miniature records and with their steps cut short."""

import json
import shlex

import pytest

from scone_tf import config, study
from scone_tf.studies import definition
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


def run_study(name, records, output, *bindings, flags=()):
    finished = call(
        study, f"gin/studies/{name}.toml", f"--records_root_dir={records}", f"--output={output}",
        "--seeds=0", *(f"--gin_bindings={binding}" for binding in (*SHORT, *bindings)), *flags,
    )  # fmt: skip
    assert finished.status == 0, finished.err
    return json.loads((output / "results.json").read_text())["results"]


@pytest.mark.slow
@pytest.mark.parametrize("name", COLUMNS)
def test_a_small_study_runs_from_records_to_report(name, miniature_records, tmp_path, started):
    narrow = ["Conv4.width=4", "max_shot=4", "EpisodeConfig.max_support=50"]
    narrow += ["test_shots=[1, 40]" if name == "shots" else "Recipe.test_sources=['caltech101']"]
    rows = run_study(f"{name}_small", miniature_records, tmp_path, *narrow)
    methods = dict.fromkeys(row["training"]["method"].partition(" (")[0] for row in rows)
    assert list(methods) == COLUMNS[name]
    assert len({(row["source"], row["shot"], row["episodes_id"]) for row in rows}) == len(
        rows
    ) / len(methods)
    for row in rows:
        assert (row["max_shot"] == 4) == row["training"]["method"].startswith(
            ("SCONE", "Recommended", "Unwhitened")
        )
    assert len(started) == len(set(started))
    assert sum(
        (tmp_path / "runs" / run / "pretrain/checkpoints").exists() for run in started
    ) == 1 + (name == "table3")
    assert all(method in (tmp_path / "report/report.html").read_text() for method in methods)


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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("shots", "40-shot"),
        ("table1", "SCONE"),
        ("table2", "Control"),
        ("table3", "SUR-pf"),
        ("difficulty", "Conv4 ANIL 5-shot, curriculum offline"),
    ],
)
def test_a_paper_scale_study_starts(name, method, miniature_records, tmp_path, started):
    # Tracing a ResNet takes most of the time, so one study stands for all in that.
    narrow = (
        ["ResNet.width=2"] if name == "table2" else ["Recipe.backbone=@Conv4()", "Conv4.width=4"]
    )
    narrow += ["max_shot=4", "EpisodeConfig.max_support=50"]
    if name == "difficulty":
        narrow = ["Conv4.width=4", "DifficultySampling.offline_episodes=4"]
    rows = run_study(name, miniature_records, tmp_path, *narrow, flags=[f"--only={method}"])
    assert (len(started), rows[-1]["training"]["method"]) == (2, method)
    if name.startswith("table"):
        assert len({row["source"] for row in rows}) == 10
        assert "SCONE (published)" in (tmp_path / "report/report.md").read_text()
    if name == "difficulty":
        assert (tmp_path / "report/figures/episodes.png").exists()


def test_every_study_is_listed_here():
    names = {f"{name}{size}" for name in (*COLUMNS, "difficulty") for size in ("", "_small")}
    assert {path.stem for path in FOLDER.iterdir()} == names
    assert all(definition.read(FOLDER / f"{name}.toml").methods for name in names)
