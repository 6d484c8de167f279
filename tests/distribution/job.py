"""Weighted float16 updates and an evaluation, on whatever replicas this process is part of.

python -m tests.distribution.job RECORDS OUTPUT LOGICAL_DEVICES
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import pytest

from scone_tf.system import runtime

runtime.start_tensorflow()

import tensorflow as tf  # noqa: E402

from scone_tf.backbones.embedding import Execution  # noqa: E402
from scone_tf.core.errors import InputError  # noqa: E402
from scone_tf.data import pipeline  # noqa: E402
from scone_tf.data.episode_config import EpisodeConfig  # noqa: E402
from scone_tf.data.store import ClassStore  # noqa: E402
from scone_tf.devices.replicas import Replicas  # noqa: E402
from scone_tf.evaluation.scoring import Evaluator  # noqa: E402
from scone_tf.evaluation.task import make_tasks  # noqa: E402
from scone_tf.layers.module import snapshot  # noqa: E402
from scone_tf.storage.run_dir import RunDir  # noqa: E402
from scone_tf.training import run  # noqa: E402
from scone_tf.training.difficulty import DifficultySampling, Weighting  # noqa: E402
from scone_tf.training.recipe import Stage  # noqa: E402
from scone_tf.training.step import Step  # noqa: E402
from tests.miniatures import make_learner  # noqa: E402

EXECUTION = Execution("mixed_float16")
PER_UPDATE = 5  # So that one of two replicas is left over.
OVERFLOWING_EPISODE = 1


def work(records, replicas):
    """Returns every variable after one skipped and one real update, and the accuracies."""
    with replicas.scope():
        learner = make_learner(weight_decay=0.01)
    objective = learner.objective

    def overflowing(episode):
        factor = tf.where(episode.source == OVERFLOWING_EPISODE, 1e9, 1.0)
        result = objective(episode)
        return result._replace(extra_loss=result.loss * (factor - 1))

    learner.objective = overflowing
    config = EpisodeConfig(min_way=2, max_way=5, max_queries=2, max_support=15)
    (task,) = make_tasks([ClassStore(records / "glyphs")], "train", config, 5, seed=0)
    assert len({len(plan.image_records) for plan in task.plans}) > 2
    reader = pipeline.Reader(learner.preprocessing)

    def numbered(numbers):
        pairs = tf.data.Dataset.zip(reader.episodes([task.store], [task.sampler], numbers), numbers)
        return pairs.map(lambda episode, number: episode._replace(source=number))

    accuracies = Evaluator(learner, reader, replicas, execution=EXECUTION).scores(task).accuracies
    with replicas.scope():
        weighting = Weighting(DifficultySampling(warmup_steps=1), 2, PER_UPDATE)
    step = Step(learner, replicas, weighting=weighting, execution=EXECUTION)
    dataset = replicas.feed(numbered, 0, PER_UPDATE)
    step.variables["loss_scale/scale"].assign(2.0**9)
    step.prepare(dataset.element_spec)
    elements = iter(dataset)
    for _ in range(2):
        outcome = step(itertools.islice(elements, replicas.passes(PER_UPDATE)), 1e-3, PER_UPDATE)
    weighed = tf.concat(outcome.weighed, 1)
    assert weighed.shape == (2, PER_UPDATE) and len(set(weighed[1].numpy())) > 2
    found = snapshot(step.variables | outcome._asdict() | {"weighed": weighed})
    # Two updates of a single episode, with one of Keras's optimisers and two learning rates.
    stage = Stage(steps=2, optimizer="SGD", optimizer_options={"momentum": 0.9}, clip_norm=1.0)
    with_sgd = Step(learner, replicas, 2, stage=stage, execution=EXECUTION)
    elements = iter(replicas.feed(numbered, OVERFLOWING_EPISODE, 1))
    with_sgd.variables["loss_scale/scale"].assign(2.0**9)
    with_sgd.prepare(dataset.element_spec)
    for _ in range(2):
        with_sgd([next(elements)], 1e-2, 1)
    found |= {f"sgd/{name}": array for name, array in snapshot(with_sgd.variables).items()}
    for name, variable in with_sgd.variables.items():
        copies = replicas.strategy.experimental_local_results(getattr(variable, "_value", variable))
        assert len(copies) == len(replicas.devices)
        np.testing.assert_array_equal(copies[-1].numpy(), found[f"sgd/{name}"])
    return found | {"accuracies": accuracies, "replicas": replicas.count}


def check_agreement(folder, replicas):
    """Unlike workers take the precision that all have, and notice an unshared folder."""
    runtime.has_bfloat16 = lambda: replicas.is_chief
    assert replicas.precisions == ["float32"]
    run.check_shared(RunDir(folder / "shared"), replicas)
    with pytest.raises(InputError, match="Only 1 of the 2 workers"):
        run.check_shared(RunDir(folder / f"own{replicas.worker}"), replicas)


if __name__ == "__main__":
    logical = [tf.config.LogicalDeviceConfiguration()] * int(sys.argv[3])
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)
    joined = Replicas()
    if joined.workers > 1:
        check_agreement(Path(sys.argv[2]).parent, joined)
    np.savez(sys.argv[2], **work(Path(sys.argv[1]), joined))
