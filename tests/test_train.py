"""Whole runs: what they leave, and how they resume."""

import shutil
import signal
import time

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from scone_tf import api, config, data, train
from scone_tf.data import records
from scone_tf.data.store import ClassStore
from scone_tf.devices.replicas import Replicas
from scone_tf.drawings.glyphs import write_glyphs
from scone_tf.storage import model_store
from scone_tf.storage.run_dir import RunDir
from scone_tf.training import run
from scone_tf.training.recipe import Finetuning
from scone_tf.training.validation import Validation
from tests import oracles
from tests.miniatures import (
    CHECKOUT,
    arrays,
    assert_refused,
    assert_same_run,
    call,
    call_train,
    features,
    make_episode,
    results,
    start,
    train_flags,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def copied_run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run[0], tmp_path / "tiny")


def test_results_say_what_produced_them(tiny_run):
    folder, finished = tiny_run
    rows = results(folder)
    stages = [("pretrain", 1), ("pretrain", 4), ("finetune", 1), ("finetune", 4)]
    assert [(row["stage"], row["shot"]) for row in rows] == stages
    assert rows[1]["episodes_id"] == rows[3]["episodes_id"]
    last = rows[-1]
    expected = {"source": "glyphs", "split": "test", "way": 5, "episodes": 10, "seed": 0}
    assert (expected | {"batch_norm": "frozen", "precision": "float32"}).items() <= last.items()
    assert last["smoothing"] in (0, 0.5)
    computation = {"precision": "float32", "replicas": 1, "episodes_per_update": 1}
    assert all(computation.items() <= row["training"].items() for row in rows)
    assert last["accuracy"] == pytest.approx(np.mean(last["episode_accuracies"]))
    assert f"{last['accuracy']:.2f} ± {last['ci95']:.2f}" in finished.out
    assert f"Chose step {last['step']}," in finished.err
    assert "Precision: float32" in finished.err


def test_tensorboard_shows_the_run(tiny_run):
    events = EventAccumulator(str(tiny_run[0] / "finetune")).Reload()
    assert set(events.Tags()["tensors"]) >= {
        "train/loss", "train/accuracy", "train/learning_rate", "valid/glyphs", "valid/runes",
        "speed/images_per_second", "speed/input_wait_percent", "film/distance", "episode",
        "configuration",
    }  # fmt: skip
    assert [event.step for event in events.Tensors("valid/runes")] == [0, 10, 20]


def test_a_callback_follows_a_run_and_can_end_it(glyph_records, tiny_run, tmp_path):
    class Pruned(Exception):
        pass

    seen = []

    def follow(stage, step, scalars):
        seen.append((stage, step, scalars))
        if stage == "finetune" and step and "valid_mean/accuracy" in scalars:
            raise Pruned

    with pytest.raises(Pruned):
        api.train_model(
            CHECKOUT / "tests/tiny.gin", glyph_records, run_dir=tmp_path, callback=follow
        )
    assert any(stage == "pretrain" and "train/loss" in scalars for stage, _, scalars in seen)
    _, step, scalars = seen[-1]
    curve = dict(results(tiny_run[0])[-1]["training"]["valid_curve"])
    assert scalars["valid_mean/accuracy"] == pytest.approx(curve[step], abs=1e-3)


def test_a_finished_run_only_prints_its_results(tiny_run, copied_run, tmp_path):
    again = call_train(tmp_path / "no records needed", copied_run)
    assert (again.status, again.out) == (0, tiny_run[1].out)


def test_a_changed_configuration_is_refused_with_the_difference(glyph_records, copied_run):
    changed = call_train(glyph_records, copied_run, "ShotConditioning.smoothing=0.25")
    assert_refused(changed, "ShotConditioning.smoothing: 0.5 -> 0.25", "--run_dir")
    assert_refused(call_train(glyph_records, copied_run, "finetune_steps=10"), "20 -> 10")
    assert_refused(call_train(glyph_records, copied_run, flags=["--seed=1"]), "seed: 0 -> 1")


@pytest.mark.parametrize("steps", [20, 30], ids=["finished", "unfinished"])
def test_other_records_are_refused(glyph_records, copied_run, tmp_path, steps):
    root = shutil.copytree(glyph_records, tmp_path / "records")
    store = ClassStore(root / "glyphs")
    records.write_class(store.path(3), [store.image(4, position) for position in range(16)], 3)
    shutil.rmtree(root / "runes")
    write_glyphs(root / "runes", (5, 5, 5), 2)
    refused = call_train(root, copied_run, f"finetune_steps={steps}")
    assert_refused(refused, "glyphs: its images differ", "runes: its classes, splits or counts")


def test_a_run_ends_when_validation_stalls_and_its_model_keeps_to_trained_rows(
    glyph_records, tiny_run, tmp_path, monkeypatch
):
    curve = {0: 50.0, 2: 70.0, 4: 60.0, 6: 40.0}
    monkeypatch.setattr(Validation, "__call__", lambda _, step: {"glyphs": curve[step]})
    bindings = [
        "Finetuning.patience=2", "Finetuning.curve_smoothing=0", "validate_every=2", "max_shot=40",
        "train_shots=(2, 3)", "test_shots=[1]", "Recipe.test_pretrained=False",
    ]  # fmt: skip
    overrides, seen = {"init_from": str(tiny_run[0])}, []
    configured = config.load([str(CHECKOUT / "tests/tiny.gin")], bindings, overrides)
    (row,) = run.run(configured, tmp_path, glyph_records, Replicas(), 0, lambda *x: seen.append(x))
    assert (row["step"], RunDir(tmp_path).finetune.checkpoint_steps()[-1]) == (2, 6)
    followed = {step: x["valid_mean/accuracy"] for _, step, x in seen if "valid/glyphs" in x}
    assert (followed, {stage for stage, _, _ in seen}) == (curve, {"finetune"})

    model, start = model_store.load(str(tmp_path)), model_store.load(str(tiny_run[0]), "pretrain")
    assert (model.origin.shots, set(model.origin.readings)) == ((2, 3), {"glyphs", "runes"})
    table, pretrained = (arrays(each)["conv2.norm/gamma"] for each in (model, start))
    assert (table[20:] == pretrained).all() and (table[2] != pretrained).any()
    images = make_episode().query_images
    np.testing.assert_array_equal(*(features(model, images, (n, n)) for n in (3, 40)))


def test_signals_and_kills_in_each_stage_change_nothing(glyph_records, tiny_run, tmp_path):
    folder = tmp_path / "tiny"
    for stage, number, status in (
        (RunDir(folder).pretrain, signal.SIGTERM, 128 + signal.SIGTERM),
        (RunDir(folder).finetune, signal.SIGKILL, -signal.SIGKILL),
    ):
        with start("train", *train_flags(glyph_records, folder), cwd=tmp_path) as process:
            while process.poll() is None and max(stage.checkpoint_steps(), default=0) < 5:
                time.sleep(0.005)
            process.send_signal(number)
            _, err = process.communicate()
        assert process.returncode == status, err
        assert "Traceback" not in err
        assert not stage.model.exists()
    assert "Pre-training resumes at step" in err
    assert call_train(glyph_records, folder).status == 0
    assert_same_run(folder, tiny_run[0])


def test_more_steps_give_the_longer_run_also_from_a_saved_config(glyph_records, tiny_run, tmp_path):
    folder, saved = tmp_path / "tiny", f"--gin_config={tiny_run[0] / 'config.gin'}"
    flags = [saved, f"--run_dir={folder}", f"--records_root_dir={glyph_records}"]
    shorter = "--gin_bindings=finetune_steps=13"
    assert call(train, *flags, "--gin_bindings=pretrain_steps=8", shorter).status == 0
    assert call(train, *flags, shorter).status == 0
    assert (folder / "superseded/1/results.json").exists()
    assert "Fine-tuning resumes at step 13" in call(train, *flags).err
    assert_same_run(folder, tiny_run[0])


def test_init_from_skips_pretraining_and_can_freeze_kernels(glyph_records, tiny_run, tmp_path):
    bindings = ("MetricLearner.train_only='film'", "episodes_per_update=2")
    flags = [f"--init_from={tiny_run[0]}", "--profile_steps=2"]
    finished = call_train(glyph_records, tmp_path, *bindings, flags=flags)
    assert finished.status == 0, finished.err
    assert "Pre-training" not in finished.err
    assert list(tmp_path.glob("finetune/**/*.xplane.pb"))
    first = arrays(model_store.load(str(tiny_run[0]), "pretrain"))
    last, _ = RunDir(tmp_path).finetune.read_checkpoint(20)
    np.testing.assert_array_equal(last["conv2/kernel"], first["conv2/kernel"])
    assert len(np.unique(last["conv2.norm/beta"], axis=0)) == 4


def test_a_loss_that_stays_non_finite_stops_the_run(glyph_records, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr(Finetuning, "rate", lambda _, step: 1e-3 if step < 10 else 1e30)
    flags = [f"--init_from={tiny_run[0]}"]
    finished = call_train(glyph_records, tmp_path, "finetune_steps=500", flags=flags)
    assert_refused(finished, "not finite", "checkpoint of step 10 is kept")
    assert RunDir(tmp_path).finetune.checkpoint_steps()[-1] == 10
    kept, _ = RunDir(tmp_path).finetune.read_checkpoint(10)
    assert np.abs(kept["conv1/kernel"]).max() < 10


def test_keras_optimisers_and_a_cosine_resume_exactly(glyph_records, tmp_path):
    bindings = [
        "Pretraining.optimizer='SGD'", "Pretraining.optimizer_options={'momentum': 0.9}",
        "Finetuning.optimizer='AdamW'", "Finetuning.clip_norm=0.5", "Finetuning.warmup_steps=3",
        "Finetuning.schedule='cosine'", "ShotConditioning.eval_candidates=[]", "test_shots=[1]",
    ]  # fmt: skip
    whole, resumed = tmp_path / "whole/run", tmp_path / "resumed/run"
    assert call_train(glyph_records, whole, *bindings).status == 0
    assert "optimizer/0/2" in RunDir(whole).pretrain.read_checkpoint(20)[0]
    longer = call_train(glyph_records, whole, *bindings, "finetune_steps=30")
    assert_refused(longer, "Finetuning.cosine_steps: 20 -> 30")
    bindings.append("Finetuning.cosine_steps=20")
    assert call_train(glyph_records, resumed, *bindings, "finetune_steps=7").status == 0
    assert "resumes at step 7" in call_train(glyph_records, resumed, *bindings).err
    assert_same_run(resumed, whole)


def test_without_steps_the_configured_learner_is_tested(glyph_records, tiny_run, tmp_path):
    flags = [f"--init_from={tiny_run[0]}/pretrain", "--gin_config=parts/learner/proto_maml.gin"]
    bindings = ("finetune_steps=0", "test_shots=[4]", "ProtoMaml.inner_steps=1")
    assert call_train(glyph_records, tmp_path, *bindings, flags=flags).status == 0
    (row,) = results(tmp_path)
    learner = model_store.load(str(tmp_path))
    assert (row["learner"], learner.inner_steps) == ("Proto-MAML", 1)
    episodes = data.episodes(
        glyph_records, "glyphs", "test", data.EpisodeConfig(5, 4, 3), numbers=range(2),
        preprocessing=learner.preprocessing, normalize=False,
    )  # fmt: skip
    losses = [oracles.mean_cross_entropy(learner(e), e.query_labels) for e in episodes]
    np.testing.assert_allclose(row["episode_difficulties"][:2], losses, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("steps", [0, 1])
def test_a_fine_tuned_start_keeps_its_scale_and_smoothing(glyph_records, tiny_run, tmp_path, steps):
    start = model_store.load(str(tiny_run[0]))
    start.conditioning.set_eval_smoothing(0.0)
    model_store.save(tmp_path / "start", start)
    bindings = (f"finetune_steps={steps}", "ShotConditioning.eval_candidates=[]")
    flags = [f"--init_from={tmp_path}/start"]
    finished = call_train(glyph_records, tmp_path / "run", *bindings, flags=flags)
    final = model_store.load(str(tmp_path / "run"))
    assert final.head.factor.numpy() == start.head.factor.numpy() != 1
    assert {row["smoothing"] for row in results(tmp_path / "run")} == {0.0}
    assert finished.out.splitlines()[-1].count("±") == 1 + steps
