import numpy as np
import pytest
import tensorflow as tf

from scone_tf.backbones.resnet12 import ResNet12
from scone_tf.heads.centroid import EuclideanHead
from tests import oracles
from tests.miniatures import arrays, distance, features, make_episode, make_learner
from tests.oracles import plain_computation


def test_prototypical_networks_match_the_plain_computation():
    learner, episode = make_learner(head=EuclideanHead(), statistics="support"), make_episode()
    assert distance([learner(episode)], [plain_computation(learner, episode)[0]]) < 1e-5


def test_features_depend_on_the_shot_up_to_the_last_row():
    learner, images = make_learner(max_shot=40), make_episode().query_images
    one, forty, beyond = (features(learner, images, np.array([n])) for n in (1, 40, 300))
    assert distance([one], [forty]) > 0.01
    np.testing.assert_array_equal(forty, beyond)


def test_only_batch_statistics_let_queries_affect_each_other():
    learner, episode = make_learner(statistics="batch"), make_episode()
    fewer = episode._replace(query_images=episode.query_images[:4])
    assert distance([learner(fewer)], [learner(episode)[:4]]) > 0.01


def test_film_training_leaves_the_tables_and_the_scale():
    names = {weight.name for weight in make_learner(train_only="film").trainable_weights}
    assert names == {"gamma", "beta", "scale"}


def test_penalties():
    learner = make_learner(weight_decay=0.01, film_penalty=0.1, penalised_rows="all")
    centres = {"kernel": (0.01, 0), "gamma": (0.1, 1), "beta": (0.1, 0)}
    expected = sum(
        factor * ((array - centre) ** 2).sum()
        for name, array in arrays(learner).items()
        for factor, centre in [centres.get(name.rpartition("/")[2], (0, 0))]
    )
    assert float(learner.penalty()) == pytest.approx(expected, rel=1e-5)
    assert learner.objective(make_episode()).extra_loss == 0


def test_the_mixed_penalty_reaches_only_the_episodes_rows():
    learner = make_learner(max_shot=40, film_penalty=0.1)
    before = float(learner.objective(make_episode()).extra_loss)
    table = learner.backbone.film_tables()[0]
    table.assign(table.numpy() + 5 * (np.arange(40) > 30)[:, None])
    assert float(learner.objective(make_episode()).extra_loss) == before > 0
    assert learner.penalty() == 0


@pytest.mark.parametrize("statistics", ["running", "running_joint"])
def test_running_statistics_train_on_batch_moments_and_evaluate_frozen(statistics):
    learner, episode = make_learner(ResNet12(2), statistics=statistics), make_episode()
    weights, labels = oracles.weights_of(learner), episode.support_labels.numpy()
    network = oracles.Network(weights, oracles.algorithm_1([1, 3, 7], 6, 0.5))
    if statistics == "running":
        support, query = network(episode.support_images), network(episode.query_images)
    else:
        support, query = tf.split(network(np.vstack(episode[0:3:2])), [11, 9])
    logits = oracles.head_logits("CosineHead", 10, support, labels, query)
    objective = learner.objective(episode)
    expected = oracles.mean_cross_entropy(logits, episode.query_labels)
    assert float(objective.loss) == pytest.approx(float(expected), rel=1e-3)
    for old, new in zip(learner.running_variables(), objective.running_values, strict=True):
        layer, moment = old.path.split("/")
        measured = network.measured[layer][moment == "variance"]
        np.testing.assert_allclose(new, 0.9 * old.numpy() + 0.1 * measured, atol=1e-4)
    frozen = oracles.episode_logits(weights, episode, "CosineHead", "frozen", 0.5)
    np.testing.assert_allclose(learner(episode), frozen, atol=1e-3)
