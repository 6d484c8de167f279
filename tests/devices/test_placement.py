"""Every learner's step can run on a GPU without waiting for it, as far as a CPU can tell."""

import pytest
import tensorflow as tf

from scone_tf.backbones.conv4 import Conv4
from scone_tf.backbones.embedding import Execution
from scone_tf.backbones.resnet import ResNet
from scone_tf.core.episode import Batch
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.devices.replicas import Replicas
from scone_tf.learners.classifier import Classifier
from scone_tf.training.difficulty import DifficultySampling, Weighting
from scone_tf.training.recipe import Stage
from scone_tf.training.step import Step
from tests.devices.placement import Placement
from tests.learners.test_contract import LEARNERS, TUNERS, training_data
from tests.miniatures import EPISODE_SPEC, SIZE, make_learner

AS_ON_A_GPU = Execution("mixed_bfloat16", chunk_size=8, pad=True, xla=True)


def placement(step, spec):
    """Of one update. It is traced, and neither compiled nor run."""
    step.prepare(spec)
    update = tf.function(lambda data: step([data], 1e-3), autograph=False)
    return Placement(update.get_concrete_function(spec))


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (lambda x: tf.argmax(x, 0, tf.int32) == 1, "Equal waits for ArgMax"),
        (lambda x: tf.cond(x[0] > 0, lambda: x, lambda: -x), "If waits for Greater"),
        (lambda x: tf.as_string(x), "AsString has no GPU kernel"),
        (tf.function(lambda x: tf.as_string(x), jit_compile=True), "AsString has no XLA kernel"),
    ],
)
def test_the_check_finds_known_faults(function, fault):
    traced = tf.function(lambda x: function(x), autograph=False)
    faults = Placement(traced.get_concrete_function(tf.TensorSpec([3]))).faults
    assert any(fault in found for found in faults)


@pytest.mark.slow
@pytest.mark.parametrize("name", LEARNERS | TUNERS)
def test_each_op_has_a_kernel_and_none_waits(name):
    learner = (LEARNERS | TUNERS)[name]()
    found = placement(Step(learner, Replicas(), execution=AS_ON_A_GPU), training_data(learner)[1])
    assert not found.faults
    assert "ResourceApplyAdam" in found.programs[-1]


@pytest.mark.slow
def test_float16_with_weighting_and_recomputation():
    execution = Execution("mixed_float16", 8, 8, pad=True, xla=True, by_segments=True)
    learner = make_learner(ResNet(18, "meta_dataset", 1), statistics="support")
    weighting = Weighting(DifficultySampling(), 10, 1)
    step = Step(learner, Replicas(), weighting=weighting, execution=execution)
    assert not placement(step, EPISODE_SPEC).faults


def test_scones_step_is_one_program():
    learner = make_learner(train_only="film")
    found = placement(Step(learner, Replicas(), execution=AS_ON_A_GPU), EPISODE_SPEC)
    (program,) = found.programs
    assert {"Conv2D", "LogSoftmax", "ResourceApplyAdam"} <= set(program)
    assert len(found.launches) < 10  # They pad the episode.


def test_pretraining_is_one_program_that_normalises_once_in_each_layer():
    classifier = Classifier()
    classifier.attach(Conv4(4), Preprocessing(SIZE))
    classifier.create_heads([3, 4])
    execution = Execution("mixed_bfloat16", xla=True)
    stage = Stage(steps=1, optimizer="SGD", optimizer_options={"momentum": 0.9})
    spec = Batch(*EPISODE_SPEC[:2], *[EPISODE_SPEC.class_ids] * 3)
    found = placement(Step(classifier, Replicas(), stage=stage, execution=execution), spec)
    (program,) = found.programs
    assert not found.faults
    assert program.count("FusedBatchNormV3") == program.count("FusedBatchNormGradV3") == 4
