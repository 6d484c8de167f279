"""What a run says before it starts, and how much of it is validation."""

import re
import shlex
import shutil

import pytest
import tensorflow as tf

import scone_tf
from scone_tf import config, train
from scone_tf.backbones.embedding import Embedder
from scone_tf.storage.run_dir import RunDir
from scone_tf.training import plan
from tests.miniatures import CHECKOUT, assert_refused, call, call_train, results

TINY = CHECKOUT / "tests/tiny.gin"


@pytest.fixture(autouse=True)
def _brief_timing(monkeypatch):
    monkeypatch.setattr(plan, "_TIMED_SECONDS", 0.05)


@pytest.mark.slow
def test_the_plan_counts_the_images_that_the_run_embeds(glyph_records, tmp_path, monkeypatch):
    bindings = [
        "train_shots=2", "test_shots=[1]", "pretrain_steps=3", "finetune_steps=12",
        "Pretraining.curve_episodes=2", "Finetuning.curve_episodes=3",
    ]  # fmt: skip
    options = {"bindings": bindings, "run_dir": tmp_path / "run"}
    rows = scone_tf.train_model(TINY, glyph_records, dry_run=True, **options)
    assert not (tmp_path / "run").exists()
    assert all(row["seconds"] > 0 for row in rows)

    counted, checked = tf.Variable(0), Embedder._checked

    def counting(self, images):
        if images.shape[0] is None:  # Not in the calibration, which runs eagerly.
            counted.assign_add(tf.shape(images)[0])
        return checked(self, images)

    monkeypatch.setattr(Embedder, "_checked", counting)
    monkeypatch.setattr(plan, "_LONG_RUN", float("inf"))
    scone_tf.train_model(TINY, glyph_records, **options)
    for_statistics = 2 * 16
    assert sum(row["images"] for row in rows) == counted.numpy() - for_statistics
    assert RunDir(tmp_path / "run").finetune.read_difficulties(10).shape == (2 * 2,)
    assert scone_tf.train_model(TINY, glyph_records, dry_run=True, **options) == []


@pytest.mark.slow
def test_the_papers_recipe_names_a_command_for_the_sources_at_hand(
    miniature_records, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in ("dtd", "traffic_sign"):
        shutil.copytree(miniature_records / name, tmp_path / "my records" / name)
    (tmp_path / "my records/fungi").mkdir()
    smaller = ["Recipe.backbone = @Conv4()", "Conv4.width=2", "image_size=16", "test_episodes=2",
               "valid_episodes=2", "pretrain_steps=10000000000"]  # fmt: skip
    refused = call(
        train, "--gin_config=gin/scone_md.gin",
        "--records_root_dir=my records", "--dry_run", *(f"--gin_bindings={b}" for b in smaller),
    )  # fmt: skip
    assert_refused(refused, "fungi has no dataset_spec", "'ilsvrc_2012', 'aircraft'", "'mscoco'")
    command = shlex.split(refused.err.splitlines()[-1])
    assert "--test_sources=dtd,traffic_sign" in command
    done = call(train, *command[3:])
    assert done.status == 0, done.err
    assert re.search(r"Fine-tuning +75,000 +[\d,]+ +[\d.,]+ \w+\n", done.out)
    assert "days on this CPU" in done.err and "--init_from=hf://" in done.err
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_a_resumed_run_times_only_what_is_left(glyph_records, tiny_run, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny_run[0], tmp_path / "tiny")
    monkeypatch.setattr(plan, "_LONG_RUN", 0)
    done = call_train(glyph_records, folder, "finetune_steps=21")
    assert done.status == 0, done.err
    assert re.search(r"Time here\n.*\nFine-tuning +1 ", done.err)
    assert results(folder)[-1]["training"]["valid_curve"][-1][0] == 21


def test_the_papers_recipe_has_chen_et_als_pretraining():
    stage = config.load(["gin/scone_md.gin"]).recipe.pretraining
    optimizer, epoch = stage.new_optimizer(), 3576
    assert (type(optimizer).__name__, optimizer.momentum, optimizer.nesterov) == ("SGD", 0.9, False)
    rates = [stage.rate(step) for step in (30 * epoch - 1, 30 * epoch, 60 * epoch, 90 * epoch - 1)]
    assert rates == pytest.approx([0.1, 0.01, 0.001, 0.001])
    assert (stage.steps, stage.batch_size) == (90 * epoch, 256)
    assert 2 * stage.classifier.weight_decay == 1e-4
