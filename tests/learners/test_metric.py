import numpy as np
import pytest

from scone_tf.heads.centroid import EuclideanHead
from tests.miniatures import arrays, distance, make_episode, make_learner
from tests.oracles import plain_computation


def test_prototypical_networks_match_the_plain_computation():
    learner, episode = make_learner(head=EuclideanHead(), statistics="support"), make_episode()
    assert distance([learner(episode)], [plain_computation(learner, episode)[0]]) < 1e-5


def test_features_depend_on_the_shot_up_to_the_last_row():
    learner, images = make_learner(max_shot=40), make_episode().query_images
    one, forty, beyond = (learner.features(images, np.array([n])) for n in (1, 40, 300))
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
    learner = make_learner(weight_decay=0.01, film_penalty=0.1)
    centres = {"kernel": (0.01, 0), "gamma": (0.1, 1), "beta": (0.1, 0)}
    expected = sum(
        factor * ((array - centre) ** 2).sum()
        for name, array in arrays(learner).items()
        for factor, centre in [centres.get(name.rpartition("/")[2], (0, 0))]
    )
    assert float(learner.penalty()) == pytest.approx(expected, rel=1e-5)
    assert learner.objective(make_episode()).extra_loss == 0


def test_the_mixed_penalty_reaches_only_the_episodes_rows():
    learner = make_learner(max_shot=40, film_penalty=0.1, penalised_rows="mixed")
    before = float(learner.objective(make_episode()).extra_loss)
    table = learner.backbone.film_tables()[0]
    table.assign(table.numpy() + 5 * (np.arange(40) > 30)[:, None])
    assert float(learner.objective(make_episode()).extra_loss) == before > 0
    assert learner.penalty() == 0
