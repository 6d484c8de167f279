"""A learner under Keras's own `fit` and `evaluate`."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from scone_tf import InputError, data
from tests import oracles
from tests.miniatures import EPISODE_SPEC, arrays, make_episode, make_learner

EPISODE = make_episode()


def dataset(*episodes):
    return tf.data.Dataset.from_generator(lambda: episodes, output_signature=EPISODE_SPEC)


@pytest.mark.slow
@pytest.mark.parametrize("with_labels", [False, True])
def test_fit_applies_the_penalties_and_updates_the_running_statistics(with_labels):
    learner = make_learner(
        statistics="running", weight_decay=0.3, film_penalty=0.2, penalised_rows="all"
    )
    before = arrays(learner)
    with tf.GradientTape() as tape:
        objective = learner.objective(EPISODE)
    paths = [weight.path for weight in learner.trainable_weights]
    gradients = dict(
        zip(paths, tape.gradient(objective.loss, learner.trainable_weights), strict=True)
    )
    episodes = dataset(EPISODE)
    learner.compile(keras.optimizers.SGD(0.1))
    episodes = episodes.map(lambda e: (e, e.query_labels)) if with_labels else episodes
    learner.fit(episodes, verbose=0, shuffle=False)
    after = arrays(learner)
    for path, factor, centre in [("conv2/kernel", 0.3, 0), ("conv2.norm/gamma", 0.2, 1)]:
        gradient = gradients[path] + 2 * factor * (before[path] - centre)
        np.testing.assert_allclose(after[path], before[path] - 0.1 * gradient, atol=1e-4)
    np.testing.assert_allclose(after["conv1.norm/mean"], objective.running_values[0], atol=1e-5)


@pytest.mark.slow
def test_evaluate_averages_over_episodes_of_any_size():
    learner, episodes = make_learner(), (EPISODE, make_episode((2, 1), 4, seed=1))
    learner.compile()
    found = learner.evaluate(dataset(*episodes), verbose=0, return_dict=True)
    plain = [oracles.plain_computation(learner, episode)[0] for episode in episodes]
    right = [
        np.mean(np.argmax(x, 1) == e.query_labels) for x, e in zip(plain, episodes, strict=True)
    ]
    assert found["accuracy"] == pytest.approx(np.mean(right))


def test_standardised_images_and_those_of_another_size_are_refused(glyph_records):
    learner = make_learner()
    with pytest.raises(InputError, match="normalize=False"):
        learner(
            next(iter(data.episodes(glyph_records, "glyphs", preprocessing=learner.preprocessing)))
        )
    with pytest.raises(InputError, match=r"preprocessing=learner\.preprocessing"):
        learner(make_episode(size=32))
