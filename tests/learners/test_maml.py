import numpy as np
import pytest
import tensorflow as tf

from scone_tf.backbones.conv4 import Conv4
from scone_tf.backbones.embedding import Execution
from scone_tf.heads.centroid import EuclideanHead
from scone_tf.layers.conditioning import ShotConditioning
from scone_tf.learners.maml import Maml
from scone_tf.learners.proto_maml import ProtoMaml
from tests import oracles
from tests.miniatures import EPISODE_SPEC, attached, distance, make_episode, make_learner

EPISODE = make_episode((1, 2, 3), queries=2)
RATE = 0.05


def plain_maml(weights, statistics, training=True, from_prototypes=False):
    """The queries' logits after two steps, and the weights that those steps reached."""
    labels, one = EPISODE.support_labels.numpy(), tf.ones([1], tf.float64)
    rows = oracles.algorithm_1(np.bincount(labels), 4, 0.5)
    running = oracles.running_moments(weights)
    fast = {name: x for name, x in weights.items() if name.endswith(("/kernel", "/bias"))}
    for name in weights:
        if name.endswith(("gamma", "beta")):
            fast[name] = tf.einsum("r,rc->c", rows, weights[name])[None]

    def network():
        return oracles.Network(fast, one, running if statistics == "frozen" else None)

    if from_prototypes:
        features = network()(EPISODE.support_images)
        means = tf.math.unsorted_segment_mean(features, labels, 3)
        fast |= {"head/kernel": 2 * tf.transpose(means), "head/bias": -tf.reduce_sum(means**2, 1)}
    for _ in range(2):
        with tf.GradientTape() as tape:
            tape.watch(fast)
            logits = network()(EPISODE.support_images) @ fast["head/kernel"] + fast["head/bias"]
            loss = oracles.mean_cross_entropy(logits, labels)
        gradients = tape.gradient(loss, fast)
        fast = {name: x - RATE * gradients[name] for name, x in fast.items()}
    (support := network())(EPISODE.support_images)
    moments = {"frozen": running, "support": support.measured}.get(
        statistics, None if training else running
    )
    query = oracles.Network(fast, one, moments)(EPISODE.query_images)
    return query @ fast["head/kernel"] + fast["head/bias"], fast


def make(cls, *way, width=4, **settings):
    learner = cls(*way, 2, RATE, conditioning=ShotConditioning(4, 0.5), **settings)
    return attached(learner, Conv4(width))


def gradients_of(learner):
    def gradients(episode):
        with tf.GradientTape() as tape:
            loss = learner.objective(episode).loss
        return tape.gradient(loss, learner.trainable_weights)

    traced = Execution(for_cpu=True, taped_images=1).trace(gradients, [EPISODE_SPEC])
    paths = (weight.path for weight in learner.trainable_weights)
    return dict(zip(paths, map(np.float64, traced(EPISODE)), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cls", "statistics"), [(Maml, "running"), (Maml, "frozen"), (ProtoMaml, "support")]
)
def test_the_second_order_gradient_matches_finite_differences(cls, statistics):
    learner = make(cls, *[3] * (cls is Maml), statistics=statistics)
    weights, found = oracles.weights_of(learner), gradients_of(learner)
    rng = np.random.default_rng(0)

    def loss(direction, step):
        moved = {name: x + step * direction.get(name, 0) for name, x in weights.items()}
        logits, _ = plain_maml(moved, statistics, from_prototypes=cls is ProtoMaml)
        return float(oracles.mean_cross_entropy(logits, EPISODE.query_labels))

    for _ in range(3):
        direction = {name: rng.normal(size=g.shape) for name, g in found.items()}
        slope = (loss(direction, 1e-8) - loss(direction, -1e-8)) / 2e-8
        assert sum(np.sum(found[n] * d) for n, d in direction.items()) == pytest.approx(slope, 5e-3)


@pytest.mark.slow
def test_first_order_takes_the_gradient_at_the_adapted_weights():
    learner = make(Maml, 3, first_order=True)
    _, fast = plain_maml(oracles.weights_of(learner), "running")
    with tf.GradientTape() as tape:
        tape.watch(fast)
        query = oracles.Network(fast, tf.ones([1], tf.float64))(EPISODE.query_images)
        logits = query @ fast["head/kernel"] + fast["head/bias"]
        loss = oracles.mean_cross_entropy(logits, EPISODE.query_labels)
    expected, found = tape.gradient(loss, fast), gradients_of(learner)
    names = [name for name in found if name.endswith("kernel")]
    assert distance(*([each[name] for name in names] for each in (found, expected))) < 1e-3


def test_evaluation_steps_on_batch_moments_and_classifies_on_running_ones():
    learner = make(Maml, 3)
    expected, _ = plain_maml(oracles.weights_of(learner), "running", training=False)
    np.testing.assert_allclose(learner(EPISODE), expected, atol=1e-3)


def test_proto_maml_without_steps_is_a_prototypical_network():
    learner = attached(ProtoMaml(0, conditioning=ShotConditioning(6, 0.5), statistics="support"))
    protonet = make_learner(head=EuclideanHead(), statistics="support")
    found, expected = (tf.nn.log_softmax(each(EPISODE)) for each in (learner, protonet))
    np.testing.assert_allclose(found, expected, atol=1e-3)
