"""Every shortcut gives the loss, gradients and predictions of the plain computation."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

from scone_tf.backbones import resnet
from scone_tf.backbones.conv4 import Conv4
from scone_tf.backbones.embedding import PLAIN, Execution
from scone_tf.backbones.resnet import ResNet
from scone_tf.layers import small_maps, winograd
from tests.miniatures import EPISODE_SPEC, distance, make_episode, make_learner
from tests.oracles import plain_computation

EXECUTIONS = {
    "whole": Execution(),
    "recomputed": Execution(chunk_size=4, taped_images=4),
    "padded": Execution(chunk_size=8, pad=True),
    "compiled": Execution(chunk_size=8, taped_images=8, pad=True, xla=True),
}


def traced_computation(learner, execution=PLAIN, signature=(EPISODE_SPEC,)):
    def compute(episode):
        with tf.GradientTape() as tape:
            loss = learner.objective(episode).loss
        return learner(episode), loss, tape.gradient(loss, learner.trainable_weights)

    return execution.trace(compute, signature)


def assert_plain(learner, episode, execution, tolerance=1e-4, **options):
    logits, loss, gradients = traced_computation(learner, execution, **options)(episode)
    plain_logits, plain_loss, plain_gradients = plain_computation(learner, episode)
    assert distance([logits], [plain_logits]) < tolerance
    assert float(loss) == pytest.approx(plain_loss, rel=tolerance)
    for found, expected in zip(gradients, plain_gradients, strict=True):
        assert distance([found], [expected]) < 10 * tolerance


MODES = [("frozen", None), ("frozen", "film"), ("support", None)]
RARE_MODES = [("support", "film"), ("batch", None)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "statistics", "train_only"),
    [
        *(("whole", *mode) for mode in MODES + RARE_MODES),
        *(pytest.param("recomputed", *mode, marks=pytest.mark.slow) for mode in MODES),
        pytest.param("padded", "batch", None, marks=pytest.mark.slow),
        pytest.param("compiled", "frozen", "film", marks=pytest.mark.slow),
        pytest.param("compiled", "support", None, marks=pytest.mark.slow),
    ],
)
def test_shortcuts_equal_the_plain_computation(name, statistics, train_only):
    learner = make_learner(statistics=statistics, train_only=train_only)
    assert_plain(learner, make_episode(queries=5), EXECUTIONS[name])


@pytest.fixture
def shallow(monkeypatch):
    """One block a stage traces in half the time, and still has each kind of shortcut."""
    monkeypatch.setitem(resnet._BLOCKS, 18, (1, 1, 1, 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "statistics"), [("torchvision", "frozen"), ("meta_dataset", "support")]
)
def test_resnet_gradients_equal_the_plain_computation(layout, statistics, monkeypatch, shallow):
    monkeypatch.setattr(winograd, "MIN_CHANNELS", 8)
    monkeypatch.setattr(small_maps, "MIN_CHANNELS", 8)
    execution = Execution(for_cpu=True)
    learner = make_learner(ResNet(18, layout, 4), 32, statistics=statistics)
    assert_plain(learner, make_episode((1, 3), 2, size=32), execution, signature=None)


@pytest.mark.slow
@pytest.mark.parametrize("pad", [False, True])
def test_recomputed_segments_equal_the_plain_computation(pad, shallow):
    execution = Execution(chunk_size=3, taped_images=3, pad=pad, by_segments=True)
    learner = make_learner(ResNet(18, width=2), 32, statistics="support")
    assert_plain(learner, make_episode((1, 3), 2, size=32), execution, signature=None)


@pytest.mark.slow
def test_winograd_combines_with_recomputation(monkeypatch):
    monkeypatch.setattr(winograd, "MIN_CHANNELS", 8)
    execution = Execution(chunk_size=4, taped_images=4, for_cpu=True)
    assert_plain(make_learner(), make_episode(), execution)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_convolves_in_16_bits_and_scores_in_32(precision):
    learner, episode = make_learner(), make_episode()
    compute = traced_computation(learner, Execution(precision))
    logits, loss, gradients = compute(episode)
    assert {x.dtype for x in (logits, loss, *gradients)} == {tf.float32}
    operations = compute.get_concrete_function().graph.get_operations()
    assert {op.outputs[0].dtype.size for op in operations if op.type == "Conv2D"} == {2}
    assert distance([logits], [plain_computation(learner, episode)[0]]) < 0.01


def test_a_scope_holds_for_its_own_thread_and_until_it_ends():
    learner = make_learner()
    with Execution("mixed_float16").scope(), ThreadPoolExecutor(1) as pool:
        assert learner.embedder.execution.precision == "mixed_float16"
        assert pool.submit(lambda: learner.embedder.execution).result() == PLAIN
    assert learner.embedder.execution == PLAIN


def test_a_backward_pass_after_the_scope_recomputes_as_the_scope_said(monkeypatch):
    learner, original, seen = make_learner(Conv4(2)), Conv4.call, []

    def spy(self, images, *, context):
        seen.append((images.shape[0], context.for_cpu))
        return original(self, images, context=context)

    monkeypatch.setattr(Conv4, "call", spy)
    with tf.GradientTape() as tape, Execution("float32", 4, 4, for_cpu=True).scope():
        loss = learner.objective(make_episode((1, 1), 3)).loss
    seen.clear()
    tape.gradient(loss, learner.trainable_weights)
    assert seen == [(4, True)]


def test_frozen_kernels_get_no_gradients_and_the_fused_normalisation():
    def operations(train_only):
        function = traced_computation(make_learner(train_only=train_only)).get_concrete_function()
        graph = function.graph.as_graph_def()
        tensors = [tensor.op.name for tensor in function.outputs]
        return {node.op for node in tf.compat.v1.graph_util.extract_sub_graph(graph, tensors).node}

    film = operations("film")
    assert "FusedBatchNormGradV3" in film
    assert "Conv2DBackpropFilter" in operations(None) - film


@pytest.mark.slow
@pytest.mark.parametrize("statistics", ["frozen", "support"])
def test_few_shapes_reach_the_backbone(statistics, monkeypatch):
    execution = Execution(chunk_size=16, pad=True)
    learner, counts = make_learner(Conv4(2), statistics=statistics), set()
    original = Conv4.call

    def spy(self, images, *, context):
        tf.numpy_function(lambda count: counts.add(int(count)), [tf.shape(images)[0]], [])
        return original(self, images, context=context)

    monkeypatch.setattr(Conv4, "call", spy)
    compute = execution.trace(lambda e: learner.objective(e).loss, [EPISODE_SPEC])
    rng, sizes = np.random.default_rng(0), set()
    for _ in range(200):
        episode = make_episode(rng.integers(1, 7, rng.integers(2, 7)), rng.integers(1, 5))
        sizes.add(len(episode.support_labels) + len(episode.query_labels))
        compute(episode)
    assert len(sizes) > 30
    assert 0 < len(counts) <= 4
