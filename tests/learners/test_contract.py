"""What the trainer, the evaluator and saved models expect of every episodic learner."""

import numpy as np
import pytest
import tensorflow as tf

from scone_tf import model_store, parts
from scone_tf.heads.centroid import EuclideanHead
from scone_tf.learners.base import EpisodicLearner
from scone_tf.nn import module
from scone_tf.replicas import Replicas
from scone_tf.training.step import Step
from tests.miniatures import EPISODE_SPEC, arrays, make_episode, make_learner

LEARNERS = {
    "protonet": lambda: make_learner(head=EuclideanHead(0.1), statistics="support", max_shot=1),
    "scone_protonet": lambda: make_learner(head=EuclideanHead("auto"), statistics="support"),
    "meta_baseline": lambda: make_learner(max_shot=1),
    "scone_film": lambda: make_learner(train_only="film", film_penalty=1e-6),
}


@pytest.fixture(params=LEARNERS)
def learner(request):
    return LEARNERS[request.param]()


def test_every_registered_learner_is_listed():
    registered = {cls for cls in parts.REGISTRY.values() if issubclass(cls, EpisodicLearner)}
    assert registered == {type(make()) for make in LEARNERS.values()}


def test_a_query_scores_the_same_alone_and_in_company(learner):
    episode = make_episode()
    state = learner.adapt(episode.support_images, episode.support_labels)
    alone = learner.classify(state, episode.query_images[4:5])
    np.testing.assert_allclose(alone, learner(episode)[4:5], atol=1e-4)


def test_evaluation_changes_no_variable_and_keeps_no_state(learner):
    before, first = arrays(learner), learner(make_episode())
    learner(make_episode((2, 2), seed=1))
    np.testing.assert_array_equal(learner(make_episode()), first)
    np.testing.assert_equal(arrays(learner), before)


def test_the_order_of_classes_and_images_does_not_matter(learner):
    episode = make_episode()
    reversed_episode = episode._replace(
        support_images=episode.support_images[::-1], support_labels=2 - episode.support_labels[::-1]
    )
    np.testing.assert_allclose(learner(reversed_episode)[:, ::-1], learner(episode), atol=1e-4)


def test_shared_features_give_the_same_logits(learner):
    episode, shots = make_episode(), np.array([1, 3, 7])
    if learner.feature_key(shots) is None:
        assert learner.statistics != "frozen"
        return
    support, query = (learner.features(x, shots) for x in episode[0:3:2])
    found = learner.classify_features(support, episode.support_labels, query)
    np.testing.assert_allclose(found, learner(episode), atol=1e-5)


def test_a_saved_model_gives_the_same_logits(learner, tmp_path):
    model = model_store.Model(learner, model_store.Origin("test"))
    model_store.save(tmp_path / "model", model)
    loaded = model_store.load(str(tmp_path / "model"))
    np.testing.assert_array_equal(loaded.learner(make_episode()), learner(make_episode()))
    assert loaded.origin == model.origin


@pytest.mark.slow
def test_it_learns_with_one_trace_and_moves_exactly_its_trainable_weights(learner):
    step, before = Step(learner, Replicas()), arrays(learner)
    step.prepare(EPISODE_SPEC)
    episodes = [make_episode((1, 3, 7)), make_episode((2, 2, 1, 5), seed=1)]
    learner.calibrate(episodes)
    losses = [float(step(episodes, 0.01).loss) for _ in range(30)]
    assert losses[-1] < 0.7 * losses[0]
    assert step.gradients.experimental_get_tracing_count() == 1
    for name, weight in module.named_weights(learner).items():
        if name != "head/scale":
            assert weight.trainable == bool(tf.reduce_any(weight.value != before[name])), name
