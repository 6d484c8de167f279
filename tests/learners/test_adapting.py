"""CNAPs, TaskNorm and SUR-pf, which adapt a frozen backbone."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from scone_tf.backbones.embedding import Execution
from scone_tf.backbones.resnet import ResNet
from scone_tf.core.episode import Batch
from scone_tf.heads.centroid import CosineHead
from scone_tf.learners.cnaps import Cnaps
from scone_tf.learners.sur import SurLearner
from tests import oracles
from tests.miniatures import attached, features, make_episode

EPISODE, ONE = make_episode(), tf.ones([1], tf.float64)
LABELS = EPISODE.support_labels.numpy()


class TaskNormNetwork(oracles.Network):
    """`shares` maps a layer to its α. Without `moments`, the images are the support set."""

    def normalise(self, x, name):
        x = x.numpy()
        if self.moments is None:
            self.measured[name] = x.mean((0, 1, 2)), x.var((0, 1, 2), ddof=1)
        (mean, variance), share = (self.moments or self.measured)[name], self.shares[name]
        own_mean, own_variance = x.mean((1, 2), keepdims=True), x.var((1, 2), ddof=1, keepdims=True)
        pooled = share * mean + (1 - share) * own_mean
        spread = share * (variance + (mean - pooled) ** 2)
        spread = spread + (1 - share) * (own_variance + (own_mean - pooled) ** 2)
        gamma, beta = self.weights[f"{name}/gamma"], self.weights[f"{name}/beta"]
        return tf.constant((x - pooled) / np.sqrt(spread + 1e-5)) * gamma + beta


def plain_cnaps(weights, task_norm):
    def dense(name, x):
        return x @ weights[f"{name}/kernel"] + weights[f"{name}/bias"]

    def generated(name, x):
        for i in range(3):
            x = tf.nn.relu(x) if i else x
            x = x + dense(f"{name}.{i}", x)
        return weights[f"{name}/gate"] * x

    def network(weights, moments, first_share):
        if not task_norm:
            return oracles.Network(weights, ONE, moments)
        made = TaskNormNetwork(weights, ONE, moments)
        shares = special.expit(slopes * len(LABELS) + offsets)[first_share:]
        made.shares = {f"conv{i + 1}.norm": shares[i] for i in range(4)}
        return made

    slopes, offsets = (np.array(weights.get(f"task_norm/{n}", 0)) for n in ("slopes", "offsets"))
    encoder = {n.removeprefix("encoder."): x for n, x in weights.items() if "encoder." in n}
    task = tf.reduce_mean(network(encoder, None, 0)(EPISODE.support_images), 0, keepdims=True)
    adapted = dict(weights)
    for i in range(1, 5):
        hidden, norm = tf.nn.relu(dense(f"generator.stage{i}", task)), f"conv{i}.norm"
        scale, shift = (generated(f"generator.{norm}.{n}", hidden) for n in ("scale", "shift"))
        adapted[f"{norm}/gamma"] *= 1 + scale
        adapted[f"{norm}/beta"] = adapted[f"{norm}/beta"] * (1 + scale) + shift
    first = network(adapted, None if task_norm else oracles.running_moments(weights), 4)
    support = first(EPISODE.support_images)
    query = network(adapted, first.moments or first.measured, 4)(EPISODE.query_images)
    return oracles.head_logits("CosineHead", 10, support, LABELS, query)


@pytest.mark.parametrize("statistics", ["frozen", "task"])
@pytest.mark.parametrize(
    "execution", [Execution(), Execution(chunk_size=4, taped_images=4, pad=True)]
)
def test_cnaps_matches_the_plain_computation(statistics, execution):
    learner = attached(Cnaps(CosineHead(), statistics, 4))
    rng, gates = np.random.default_rng(0), []
    for weight in learner.trainable_weights:
        if weight.name in ("gate", "slopes", "offsets"):
            weight.assign(rng.normal(0, 0.2, weight.shape))
            gates += [weight.numpy()] * (weight.name == "gate")
    expected = plain_cnaps(oracles.weights_of(learner), statistics == "task")
    with execution.scope():
        logits, objective = learner(EPISODE), learner.objective(EPISODE)
    np.testing.assert_allclose(logits, expected, atol=1e-3)
    loss = oracles.mean_cross_entropy(expected, EPISODE.query_labels)
    assert float(objective.loss) == pytest.approx(float(loss), abs=1e-3)
    assert float(learner.penalty()) == pytest.approx(0.001 * np.sum(np.square(gates)), rel=1e-4)
    assert not learner.backbone.trainable_weights


def test_on_resnet18_the_main_path_of_each_block_is_adapted():
    learner = attached(Cnaps(encoder_width=4), ResNet(width=2), size=32)
    assert set(learner.generator.generators) == {
        f"stage{stage}.block{block}.conv{conv}.norm"
        for stage in (1, 2, 3, 4)
        for block in (0, 1)
        for conv in (1, 2)
    }
    assert [layer.bias.shape[0] for layer in learner.generator.shared] == [2, 4, 8, 16]
    assert len(learner.encoder.units) == 5


@pytest.fixture
def sur():
    learner = attached(SurLearner().for_sources({"a": 3, "b": 4}))
    learner.calibrate([])
    return learner


def test_surs_extractors_start_as_the_pretrained_network_and_then_have_their_own_values(sur):
    weights = oracles.weights_of(sur)
    pretrained = oracles.Network(weights, ONE, oracles.running_moments(weights))
    plain = pretrained(EPISODE.query_images)
    np.testing.assert_allclose(features(sur, EPISODE.query_images), np.tile(plain, 3), atol=1e-4)

    rng = np.random.default_rng(0)
    for weight in sur.weights:
        if weight.path.startswith("sources."):
            weight.assign(weight.numpy() + [[0], [1]] * rng.uniform(0, 0.3, weight.shape))
    own = {
        n.removeprefix("sources."): x[1]
        for n, x in oracles.weights_of(sur).items()
        if "sources." in n
    }
    adapted = dict(weights)
    for norm in (f"conv{i}.norm" for i in range(1, 5)):
        adapted[f"{norm}/gamma"] *= own[f"{norm}/gamma"]
        adapted[f"{norm}/beta"] = (
            adapted[f"{norm}/beta"] * own[f"{norm}/gamma"] + own[f"{norm}/beta"]
        )
    x = (EPISODE.query_images.numpy() / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    second = oracles.Network(adapted, ONE, oracles.running_moments(own))
    expected = np.hstack([plain, plain, second.conv4(x * own["input/gamma"] + own["input/beta"])])
    np.testing.assert_allclose(features(sur, EPISODE.query_images), expected, atol=1e-4)


def test_a_batch_trains_its_own_sources_row_alone(sur):
    with tf.GradientTape() as tape:
        objective = sur.objective(Batch(*EPISODE[:2], *EPISODE[5:7], tf.constant(1)))
    tables = [table for film in sur.films.values() for table in (film.gamma, film.beta)]
    for gradient in tape.gradient(objective.loss, tables):
        assert gradient.numpy().any(axis=1).tolist() == [False, True]
    (network := oracles.Network(oracles.weights_of(sur), ONE))(EPISODE.support_images)
    measured = tf.nest.flatten(network.measured)
    for old, new, own in zip(
        sur.running_variables(), objective.running_values, measured, strict=True
    ):
        np.testing.assert_allclose(new, [old[0], 0.9 * old[1].numpy() + 0.1 * own], atol=1e-5)
