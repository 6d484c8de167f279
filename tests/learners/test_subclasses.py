"""No shortcut skips the code of a user's subclass."""

import numpy as np
import pytest
import tensorflow as tf

import scone_tf
from scone_tf import InputError, data, heads, learners
from scone_tf.backbones.embedding import Execution
from scone_tf.core import parts
from scone_tf.extending import AdaptsTo, Head, register
from scone_tf.heads.base import shots_of
from tests import oracles
from tests.labelling import samples
from tests.miniatures import attached, distance, make_episode, make_learner


class OwnAdapt(learners.MetricLearner):
    adapts_to = AdaptsTo.NOTHING  # True of its encoder, and yet its `adapt` must run.

    def adapt(self, images, labels, training=False):
        return super().adapt(images, tf.reduce_max(labels) - labels, training)


class OwnClassify(learners.MetricLearner):
    def classify(self, adapted, images, training=False):
        return -super().classify(adapted, images, training)


class OwnEncoder(learners.MetricLearner):
    def adapt_encoder(self, images, labels, training=False):
        encoder, _ = super().adapt_encoder(images, labels, training)
        shift = self.shift(images, labels)
        films = {name: film.followed_by(1.0, shift) for name, film in encoder.films.items()}
        return encoder._replace(films=films), None

    def shift(self, images, labels):
        return tf.reduce_mean(tf.cast(images[0], tf.float32)) / 50


class ByShots(OwnEncoder):
    adapts_to = AdaptsTo.SHOTS

    def shift(self, images, labels):
        return tf.cast(shots_of(labels)[0], tf.float32) / 4


class OwnEmbed(learners.MetricLearner):
    def embed(self, encoder, images, training=False):
        return super().embed(encoder, images[:, :, ::-1], training)


@pytest.mark.slow
@pytest.mark.parametrize("cls", [OwnAdapt, OwnClassify, OwnEncoder, ByShots, OwnEmbed])
def test_testing_and_training_run_a_subclasss_own_code(cls, glyph_records):
    learner, parent = attached(cls()), attached(learners.MetricLearner())
    (row,) = scone_tf.evaluate_model(
        learner, glyph_records, "glyphs", episodes=2, precision="float32"
    )
    episodes = data.episodes(
        glyph_records, "glyphs", "test", numbers=range(2), preprocessing=learner.preprocessing,
        normalize=False,
    )  # fmt: skip
    assert row["learner"] == cls.__name__
    for episode, found in zip(episodes, row["episode_difficulties"], strict=True):
        own, parents = (
            float(oracles.mean_cross_entropy(each(episode), episode.query_labels))
            for each in (learner, parent)
        )
        assert own != pytest.approx(parents, abs=1e-3)
        assert found == pytest.approx(own, rel=1e-4, abs=1e-4)
        assert float(learner.objective(episode).loss) == pytest.approx(own, rel=1e-4)


def test_a_claim_is_not_inherited_by_code_that_it_was_not_made_for():
    class Mixin:
        def adapt_encoder(self, *arguments): ...

    class Mixed(Mixin, learners.Cnaps): ...

    class Renamed(learners.Cnaps): ...

    assert (Mixed.adapts_to, Renamed.adapts_to) == (AdaptsTo.LABELS, AdaptsTo.IMAGES)


@pytest.mark.parametrize("statistics", ["support", "batch"])
def test_an_own_embed_also_sees_images_whose_moments_are_measured(statistics):
    learner, episode = attached(OwnEmbed(statistics=statistics)), make_episode()
    encoder, features = learner.adapt_encoder(*episode[:2])
    np.testing.assert_allclose(features, learner.embed(encoder, episode[0]), atol=1e-5)


def test_labelling_refuses_an_own_classify():
    with pytest.raises(InputError, match="`embed` or into a head"):
        scone_tf.FewShotClassifier(attached(OwnClassify())).fit(*samples.pictures(samples.SHOTS))


@pytest.mark.parametrize("execution", [Execution(), Execution(chunk_size=2, taped_images=2)])
def test_a_replaced_weight_of_a_frozen_backbone_gets_its_gradient(execution):
    episode, trained = make_episode(), make_learner()
    frozen = make_learner(train_only="film")
    kernel = trained.backbone.units[1].kernel
    value = tf.identity(kernel.value)
    with tf.GradientTape(persistent=True) as tape, execution.scope():
        tape.watch(value)
        encoder, _ = frozen.adapt_encoder(*episode[:2])
        replaced = frozen.embed(encoder._replace(weights={kernel.path: value}), episode[2], True)
        own = trained.embed(encoder, episode[2], True)
    assert distance([tape.gradient(replaced, value)], [tape.gradient(own, kernel)]) < 1e-4
    with pytest.raises(InputError, match="Did you mean 'conv2/kernel'"):
        frozen.embed(encoder._replace(weights={"conv2.kernel": value}), episode[2])


def test_a_name_cannot_be_taken_twice_but_a_cell_can_run_again(monkeypatch):
    monkeypatch.setattr(parts, "REGISTRY", dict(parts.REGISTRY))
    with pytest.raises(InputError, match="already has a part of that name"):
        register(type("CosineHead", (Head,), {"__module__": __name__}))
    assert parts.REGISTRY["CosineHead"] is heads.CosineHead
    first, second = (register(type("Mine", (Head,), {"__module__": __name__})) for _ in range(2))
    assert type(parts.build(parts.describe(first()))) is second


def test_an_unregistered_part_is_copied_but_not_described():
    class CosineHead(heads.CosineHead): ...

    learner = learners.MetricLearner(CosineHead(3.0))
    copy = parts.copy(learner)
    assert copy.head is not learner.head
    assert (type(copy.head), copy.head.scale) == (CosineHead, 3.0)
    with pytest.raises(InputError, match="CosineHead is not registered"):
        parts.describe(learner)


def test_settings_that_are_passed_on_are_copied():
    class Stepping(learners.MetricLearner):
        def __init__(self, steps=1, **settings):
            super().__init__(**settings)
            self.steps = steps

    copy = parts.copy(Stepping(4, statistics="support"))
    assert (copy.steps, copy.statistics) == (4, "support")
