"""Whole runs that sample by difficulty, or whose learner has a fixed way."""

import json

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from scone_tf.storage.run_dir import RunDir
from tests.miniatures import assert_refused, call_evaluate, call_train

pytestmark = pytest.mark.slow
UNIFORM = "--gin_config=gin/parts/difficulty/uniform_by_shape.gin"


def test_a_weighted_run_resumes_exactly_and_shows_its_weights(glyph_records, tiny_run, tmp_path):
    flags = [UNIFORM, "--gin_config=gin/parts/learner/feat.gin", f"--init_from={tiny_run[0]}"]
    bindings = ["DifficultySampling.warmup_steps=7", "statistics='running'"]
    for name, steps in (("straight", 20), ("resumed", 13), ("resumed", 20)):
        finished = call_train(
            glyph_records, tmp_path / name, f"finetune_steps={steps}", *bindings, flags=flags
        )
        assert finished.status == 0, finished.err
    straight, resumed = (RunDir(tmp_path / name).finetune for name in ("straight", "resumed"))
    np.testing.assert_equal(resumed.read_checkpoint(20), straight.read_checkpoint(20))
    assert straight.read_checkpoint(20)[0]["difficulty/consumed"] == 80

    events = EventAccumulator(str(straight.path)).Reload()
    tags = ("episodes", "weights", "mean", "deviation", "mean_weight", "effective_sample_size")
    assert {f"difficulty/{tag}" for tag in tags} <= set(events.Tags()["tensors"])
    sizes = events.Tensors("difficulty/effective_sample_size")
    first, *_, last = (np.frombuffer(each.tensor_proto.tensor_content, "f4")[0] for each in sizes)
    assert first == 4 > last >= 1

    training = json.loads((tmp_path / "resumed/results.json").read_text())["results"][-1][
        "training"
    ]
    track, chosen = training["tracking"], straight.read_difficulties(10)
    assert (training["sampling"], track["steps"]) == ("uniform, by shape", [0, 10, 20])
    hardest = straight.read_difficulties(20)[chosen > np.median(chosen)]
    assert track["hardest"][-1] == pytest.approx(hardest.mean(), abs=1e-4)


def test_a_frozen_model_that_cannot_judge_is_refused_before_training(
    glyph_records, tiny_run, tmp_path
):
    flags = ["--gin_config=gin/parts/difficulty/easy.gin"]
    for path, size, message in ((tiny_run[0], 32, "images of 16 px"), ("lost", 16, "not exist")):
        bindings = (f"DifficultySampling.frozen_model='{path}'", f"image_size={size}")
        assert_refused(call_train(glyph_records, tmp_path, *bindings, flags=flags), message)
        assert not RunDir(tmp_path).pretrain.path.exists()


def test_maml_trains_conditioned_and_evaluates_only_its_own_way(glyph_records, tiny_run, tmp_path):
    flags = ["--gin_config=gin/parts/learner/first_order_maml.gin", f"--init_from={tiny_run[0]}"]
    finished = call_train(
        glyph_records, tmp_path, "finetune_steps=2", "Maml.inner_steps=1", flags=flags
    )
    assert finished.status == 0, finished.err
    assert_refused(call_evaluate(glyph_records, tmp_path), "has 5 outputs", "--way=5")
    fitting = call_evaluate(glyph_records, tmp_path, "--way=5", "--shots=2", "--episodes=2")
    assert fitting.status == 0, fitting.err
