import json
import shlex
import shutil
import signal
import subprocess
import sys
import time

import pytest

from scone_tf import study
from scone_tf.drawings.glyphs import write_glyphs
from scone_tf.storage.run_dir import RunDir
from scone_tf.studies import definition
from scone_tf.studies.plan import Plan
from tests.miniatures import CHECKOUT, assert_refused, call, start

TEXT = f"""
title = "Tiny"
configs = ["{CHECKOUT / "tests/tiny.gin"}"]
bindings = ["pretrain_steps=5", "finetune_steps=10"]
grid = {{ "Finetuning.learning_rate" = [0.0, 0.005] }}

[[methods]]
name = "Start"
configs = ["parts/method/pretrained.gin"]
repeated = false
tuned = false

[[methods]]
name = "Plain, it's $HOME"
configs = ["parts/method/all_shots.gin"]
pretrained = "Start"

[[methods]]
name = "EST"
configs = ["parts/method/est.gin"]
bindings = ["EstHead.fitting_episodes=10", "EstHead.rho_candidates=[]"]
finetuned = "Plain, it's $HOME"
tuned = false
"""


@pytest.fixture
def flags(glyph_records, tmp_path):
    (tmp_path / "tiny.toml").write_text(TEXT)
    return [
        tmp_path / "tiny.toml",
        f"--records_root_dir={glyph_records}",
        f"--output={tmp_path}/out",
    ]


def rows_of(path):
    return json.loads(path.read_text())["results"]


@pytest.mark.slow
def test_it_chooses_on_validation_skips_what_is_done_and_needs_only_the_results(
    flags, tmp_path, started
):
    waiting = call(study, *flags, "--grid", "--list").out
    assert (waiting.count("scone_tf.train"), "# EST waits" in waiting) == (3, True)
    first, out = call(study, *flags, "--grid"), tmp_path / "out"
    assert (first.status, len(started)) == (0, 4), first.err
    scores = {
        n: rows_of(out / f"results/{n}.json")[0]["training"]["valid_accuracy"] for n in started[1:3]
    }
    assert len(set(scores.values())) == 2
    best = max(scores, key=scores.get)
    assert [row["model"] for row in rows_of(out / "results.json")][::2] == [
        started[0],
        best,
        "est-seed0",
    ]
    assert f"{best}/finetune" in RunDir(out / "runs/est-seed0").config.read_text()

    assert_refused(call(study, *flags, "--gin_bindings=test_episodes=3"), "10 -> 3", "--output")
    write_glyphs(tmp_path / "other/glyphs", (12, 6, 6), 15)
    other_records = [*flags, "--grid", f"--records_root_dir={tmp_path}/other"]
    assert_refused(call(study, *other_records), "other records", "--output")
    moved = [*flags, "--grid", f"--output={out.rename(tmp_path / 'moved')}"]
    assert (call(study, *moved).status, len(started)) == (0, 4)
    (tmp_path / "moved").rename(out)
    shutil.rmtree(out / "runs")
    again = call(study, *flags, "--grid").out
    assert ("EST" in again, first.out.endswith(again), len(started)) == (True, True, 4)
    assert_refused(call(study, *flags, "--gin_bindings=test_episodes=3"), "other bindings")
    assert_refused(call(study, *other_records), "its images differ")
    # A new run needs the pre-trained model again, and not just its results.
    assert call(study, *flags, "--seeds=1", "--only=Plain, it's $HOME").status == 0
    assert started[4:] == ["start-seed0", "plain_it_s_home-seed1"]
    # A run that was not finished goes on in the study's new place.
    RunDir(out / "runs" / started[-1]).results.unlink()
    moved = [*flags, "--seeds=1", f"--output={out.rename(tmp_path / 'moved')}"]
    finished = call(study, *moved, "--only=Plain, it's $HOME")
    assert (finished.status, started[6:]) == (0, ["plain_it_s_home-seed1"]), finished.err


@pytest.mark.slow
def test_it_stops_on_a_signal_and_its_listed_commands_finish_it(flags, tmp_path, started):
    flags.append("--only=Plain, it's $HOME")
    running, stage = start("study", *flags), RunDir(tmp_path / "out/runs/start-seed0").pretrain
    while running.poll() is None and not stage.checkpoint_steps():
        time.sleep(0.01)
    running.send_signal(signal.SIGTERM)
    _, err = running.communicate(timeout=300)
    assert (running.returncode, "Traceback" in err) == (128 + signal.SIGTERM, False), err
    script = call(study, *flags, "--list").out.replace("python ", f"{shlex.quote(sys.executable)} ")
    subprocess.run(["sh", "-e", "-c", script], check=True, capture_output=True)
    finished = call(study, *flags)
    assert (finished.status, started) == (0, [])
    assert "Plain, it's $HOME" in finished.out


def test_best_k_is_chosen_in_two_rounds_by_the_mean_over_seeds(tmp_path):
    (tmp_path / "s.toml").write_text(
        'title = ""\nconfigs = []\ngrid = { rate = [1, 2] }\n'
        'methods = [{ name = "{}-shot", each = { k = [1, 5] } },'
        '{ name = "Best", best_of = "{}-shot" }]'
    )
    read = definition.read(tmp_path / "s.toml")
    # Per seed: the accuracy on a run's own shot, and on episodes like the test's.
    scores = {
        "1_shot-rate_1": [(40, 60), (46, 60)],
        "1_shot-rate_2": [(42, 99), (42, 99)],
        "5_shot-rate_1": [(70, 50), (70, 50)],
        "5_shot-rate_2": [(71, 61), (71, 58)],
    }

    def rows(run):
        own, like_test = scores[run.name.rpartition("-")[0]][run.seed]
        return [{"training": {"valid_accuracy": own, "valid_accuracy_like_test": like_test}}]

    chosen = Plan(read, [0, 1], True, rows).chosen(read.method("Best"))
    assert [run.name for run in chosen] == ["1_shot-rate_1-seed0", "1_shot-rate_1-seed1"]
    assert Plan(read, [0, 1], True, lambda _: None).chosen(read.method("Best")) is None


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("title =", "titel =", "Did you mean 'title'"),
        ("title =", "format = 2\ntitle =", "Upgrade"),
        ('title = "Tiny"', "title = Tiny", "line 2"),
        ('title = "Tiny"', "", "lacks 'title'"),
        ("repeated = false", 'repeated = "no"', "method 1: `repeated`"),
        ('pretrained = "Start"', 'pretrained = "Strat"', "Did you mean 'Start'"),
        ('name = "EST"', 'name = "start!"', "Rename it"),
        ("method/est.gin", "method/ets.gin", "In 'EST': No gin file"),
        ("rho_candidates=[]", "rho_candidate=[]", "In 'EST'"),
        ("EstHead.fitting_episodes=10", "Recipe.test_sources=['birds']", "birds"),
    ],
)
def test_mistakes_are_met_before_any_run(flags, tmp_path, started, old, new, message):
    (tmp_path / "tiny.toml").write_text(TEXT.replace(old, new))
    assert_refused(call(study, *flags), message)
    assert not started


def test_bad_flags_are_explained(flags):
    assert_refused(call(study), "Name a study")
    assert_refused(call(study, "gin/studies/table4.toml"), "table2_small.toml")
    assert_refused(call(study, *flags, "--only=ETS"), "no method 'ETS'")
    assert_refused(call(study, *flags, "--seeds=a"), "--seeds")
