"""What the trainer, the evaluator and saved models expect of every episodic learner."""

import numpy as np
import pytest
import tensorflow as tf

from scone_tf.backbones.embedding import Execution
from scone_tf.backbones.resnet12 import ResNet12
from scone_tf.backbones.vit import ViT
from scone_tf.core import parts
from scone_tf.core.episode import Batch
from scone_tf.core.origin import Origin
from scone_tf.devices.replicas import Replicas
from scone_tf.heads.anil import AnilHead
from scone_tf.heads.centroid import EuclideanHead
from scone_tf.heads.cosine_prototypes import CosinePrototypeHead
from scone_tf.heads.est import EstHead
from scone_tf.heads.feat import FeatHead
from scone_tf.heads.mahalanobis import MahalanobisHead
from scone_tf.heads.matching import MatchingNetworksHead
from scone_tf.heads.projection import ProjectedHead
from scone_tf.heads.relation import RelationHead
from scone_tf.heads.whitened import WhitenedHead
from scone_tf.layers import module
from scone_tf.layers.conditioning import LogShotConditioning, ShotConditioning
from scone_tf.learners import Dipa, LnTune, Pmf, Tsa, Url
from scone_tf.learners.cnaps import Cnaps
from scone_tf.learners.episodic import AdaptsTo, EpisodicLearner
from scone_tf.learners.maml import Maml
from scone_tf.learners.metric import MetricLearner
from scone_tf.learners.proto_maml import ProtoMaml
from scone_tf.learners.sur import SurLearner
from scone_tf.storage import model_store
from scone_tf.training.step import Step
from tests.miniatures import (
    EPISODE_SPEC,
    arrays,
    attached,
    distance,
    features,
    make_episode,
    make_learner,
    with_origin,
)


def conditioned(cls, *arguments, **settings):
    return attached(cls(*arguments, conditioning=ShotConditioning(6, 0.5), **settings))


LEARNERS = {
    "protonet": lambda: make_learner(head=EuclideanHead(0.1), statistics="running", max_shot=1),
    "protonet_joint": lambda: make_learner(ResNet12(2), statistics="running_joint", max_shot=1),
    "scone_protonet": lambda: make_learner(head=EuclideanHead("auto"), statistics="support"),
    "meta_baseline": lambda: make_learner(max_shot=1),
    "scone_film": lambda: make_learner(train_only="film", film_penalty=1e-6),
    "recommended": lambda: attached(
        MetricLearner(
            ProjectedHead(WhitenedHead(0.5), LogShotConditioning(6)), LogShotConditioning(6)
        )
    ),
    "unwhitened": lambda: attached(
        MetricLearner(
            ProjectedHead(EuclideanHead("auto"), LogShotConditioning(6)), LogShotConditioning(6)
        )
    ),
    "cosine_protonet": lambda: make_learner(head=CosinePrototypeHead(3)),
    "est": lambda: make_learner(head=EstHead(0.1)),
    "feat": lambda: make_learner(head=FeatHead(4, rate_multiplier=2)),
    "anil": lambda: make_learner(head=AnilHead(3, 2)),
    "matching": lambda: make_learner(head=MatchingNetworksHead()),
    "relation": lambda: make_learner(head=RelationHead()),
    "maml": lambda: conditioned(Maml, 3, 1),
    "first_order_maml": lambda: conditioned(Maml, 3, 1, first_order=True, statistics="frozen"),
    "proto_maml": lambda: conditioned(ProtoMaml, 1, statistics="support"),
    "simple_cnaps": lambda: attached(Cnaps(MahalanobisHead(), encoder_width=4)),
    "tasknorm": lambda: attached(Cnaps(statistics="task", encoder_width=4)),
    "sur_pf": lambda: attached(SurLearner(class_counts=(3, 4))),
    "url": lambda: conditioned(Url, 3),
}
# These share their loop and their training with URL, and take seconds to trace.
TUNERS = {
    "tsa": lambda: attached(Tsa(2), ResNet12(1)),
    "pmf": lambda: conditioned(Pmf, 2),
    "ln_tune": lambda: conditioned(LnTune, [(1, 1), (5, 3)]),
    "dipa": lambda: attached(Dipa(2), ViT(8, 1, 2, 8, 8, 2)),
}


@pytest.fixture(params=LEARNERS, scope="module")
def learner(request):
    """Shared by the tests that change no weight."""
    return LEARNERS[request.param]()


def test_every_registered_learner_is_listed():
    registered = {cls for cls in parts.REGISTRY.values() if issubclass(cls, EpisodicLearner)}
    assert registered == {type(make()) for make in (LEARNERS | TUNERS).values()}


def test_a_query_scores_the_same_alone_and_in_company(learner):
    episode = make_episode()
    state = learner.adapt(episode.support_images, episode.support_labels)
    alone = learner.classify(state, episode.query_images[4:5])
    np.testing.assert_allclose(alone, learner(episode)[4:5], atol=1e-4)


@pytest.mark.slow
def test_evaluation_changes_no_variable_and_keeps_no_state(learner):
    before, first = arrays(learner), learner(make_episode())
    learner(make_episode((2, 2), seed=1))
    np.testing.assert_array_equal(learner(make_episode()), first)
    np.testing.assert_equal(arrays(learner), before)


def test_order_does_not_matter_but_for_the_classes_of_fixed_outputs(learner):
    episode, order = (
        make_episode(),
        np.array([0, 1, 2] if learner.head.fixed_way else [2, 1, 0], "i4"),
    )
    labels = tf.gather(order, episode.support_labels[::-1])
    found = learner(
        episode._replace(support_images=episode.support_images[::-1], support_labels=labels)
    )
    np.testing.assert_allclose(found.numpy()[:, order], learner(episode), rtol=1e-4, atol=1e-4)


def test_the_features_depend_on_no_more_than_adapts_to_says(learner):
    """Callers reuse features on the strength of that."""
    episode, other = make_episode(), make_episode(seed=1)
    images, labels = episode[:2]

    def embedded(images, labels):
        return learner.embed(learner.adapt_encoder(images, labels)[0], episode.query_images)

    changed = {
        AdaptsTo.SHOTS: make_episode((2, 2, 2))[:2],
        AdaptsTo.IMAGES: (other.support_images, labels),
        AdaptsTo.LABELS: (images, labels[::-1]),
    }
    usual = embedded(images, labels)
    seen = [part for part, given in changed.items() if distance([embedded(*given)], [usual]) > 1e-5]
    assert max(seen, default=AdaptsTo.NOTHING) == learner.adapts_to


def test_embedding_and_then_the_head_give_the_logits(learner):
    episode = make_episode()
    adapted = learner.adapt(episode.support_images, episode.support_labels)
    state = adapted.head
    if learner.adapts_to <= AdaptsTo.SHOTS:
        support = features(learner, episode.support_images, np.array([1, 3, 7]))
        state = learner.head.adapt(support, episode.support_labels)
    found = learner.head.classify(state, learner.embed(adapted.encoder, episode.query_images))
    np.testing.assert_allclose(found, learner(episode), atol=1e-5)


@pytest.mark.slow
def test_a_saved_model_gives_the_same_logits(learner, tmp_path):
    model = with_origin(learner, Origin("test"))
    model_store.save(tmp_path / "model", model)
    loaded = model_store.load(str(tmp_path / "model"))
    np.testing.assert_array_equal(loaded(make_episode()), learner(make_episode()))
    assert loaded.origin == model.origin


@pytest.mark.slow
@pytest.mark.parametrize("name", TUNERS)
def test_a_tuner_forgets_each_episode_and_is_saved_with_its_settings(name, tmp_path):
    learner = TUNERS[name]()
    before, first = arrays(learner), learner(make_episode())
    learner(make_episode(seed=1))
    np.testing.assert_array_equal(learner(make_episode()), first)
    model_store.save(tmp_path / "model", with_origin(learner, Origin("test")))
    loaded = model_store.load(str(tmp_path / "model"))
    assert parts.describe([loaded, loaded.backbone]) == parts.describe([learner, learner.backbone])
    np.testing.assert_equal(arrays(loaded), before)


def training_data(learner):
    data = [make_episode((1, 3, 7)), make_episode((2, 1, 5, 2)[: learner.head.fixed_way], seed=1)]
    if not learner.batch_size:
        return data, EPISODE_SPEC
    batches = [Batch(*e[:2], *e[5:7], tf.constant(source)) for source, e in enumerate(data)]
    return batches, Batch(*EPISODE_SPEC[:2], *EPISODE_SPEC[5:])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["maml", "sur_pf"])
def test_a_gpus_way_of_computing_gives_the_same_gradients(name):
    def gradients(execution):
        learner = LEARNERS[name]()
        step, (data, spec) = Step(learner, Replicas(), execution=execution), training_data(learner)
        step.prepare(spec)
        return step.gradients(data[0])[0].gradients

    plain = gradients(Execution())
    assert distance(gradients(Execution(chunk_size=4, pad=True, xla=True)), plain) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("name", LEARNERS)
def test_it_learns_with_one_trace_and_moves_exactly_its_trainable_weights(name):
    learner = LEARNERS[name]()
    data, spec = training_data(learner)
    learner.calibrate(data)
    step, before = Step(learner, Replicas()), arrays(learner)
    step.prepare(spec)
    losses = [float(step(data, 0.01).loss) for _ in range(40)]
    assert losses[-1] < 0.7 * losses[0]
    assert step.gradients.experimental_get_tracing_count() == 1
    running = {variable.path for variable in learner.running_variables()}
    for path, weight in module.named_weights(learner).items():
        moved = bool(tf.reduce_any(weight.value != before[path]))
        assert moved == (weight.trainable or path in running), path
