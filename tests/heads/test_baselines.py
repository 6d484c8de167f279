"""What the classic baselines do beyond easyfsl's versions, against plain float64 code."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from scipy import special

import scone_tf
from scone_tf import heads
from scone_tf.backbones.conv4 import Conv4
from scone_tf.backbones.resnet12 import ResNet12
from scone_tf.core import parts
from scone_tf.core.errors import BadSetting, InputError
from scone_tf.learners import MetricLearner, transfer
from tests.heads.test_transductive import distances, logits, means_of, task, unit
from tests.miniatures import CHECKOUT, attached, make_episode, make_learner


@pytest.mark.parametrize("fitting_episodes", [0, 1])
def test_simple_shot_takes_the_nearest_mean_of_centred_unit_features(fitting_episodes):
    support, labels, query = task()
    head, centre = heads.SimpleShotHead(fitting_episodes), 0
    head.create_weights(6, np.random.default_rng(0))
    if fitting_episodes:
        head.fit_classes([query[:2], query[2:]])
        centre = query.mean(0)
    expected = -5 * distances(unit(query - centre), means_of(unit(support - centre), labels))
    np.testing.assert_allclose(logits(head, *task()), expected, atol=1e-4)


def test_simple_shot_is_not_tested_with_a_centre_that_was_never_measured():
    uncentred = make_learner(head=heads.SimpleShotHead())
    with pytest.raises(InputError, match="must first see the training classes"):
        transfer.untrained_on(uncentred, MetricLearner(heads.SimpleShotHead(1)))


def test_the_linear_finetune_is_adam_on_a_softmax_regression():
    support, labels, query = task()
    support, query = (np.c_[x, np.ones(len(x))] for x in (support, query))
    kernel, m, v = np.zeros((7, 3)), 0, 0
    for t in range(1, 21):
        g = support.T @ (special.softmax(support @ kernel, 1) - np.eye(3)[labels]) / len(labels)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        kernel -= 0.01 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    found = logits(heads.FinetuneHead("linear", steps=20), *task())
    np.testing.assert_allclose(found, query @ kernel, atol=1e-4)


def test_a_backbone_trains_under_finetune():
    learner = make_learner(head=heads.FinetuneHead())
    with tf.GradientTape() as tape:
        loss = learner.objective(make_episode()).loss
    assert all(np.any(x) for x in tape.gradient(loss, learner.trainable_weights))


def test_matching_without_context_sums_the_attention_by_class():
    support, labels, query = task()
    expected = special.softmax(query @ unit(support).T, 1) @ np.eye(3)[labels]
    found = np.exp(logits(heads.MatchingNetworksHead(), *task()))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("backbone", "kernel"),
    [
        (lambda: Conv4(4), (3, 3, 8, 4)),
        (lambda: Conv4(4, "max"), (1, 1, 8, 4)),
        (lambda: ResNet12(2), (1, 1, 32, 16)),
    ],
)
def test_a_relation_head_finds_the_backbones_map_and_remembers_it(backbone, kernel):
    learner = attached(MetricLearner(heads.RelationHead()), backbone(), size=32)
    copy = parts.copy(learner.head)
    copy.create_weights(learner.feature_size, np.random.default_rng(0))
    assert learner.head.first.kernel.shape == copy.first.kernel.shape == kernel


def test_features_that_are_no_square_map_are_refused():
    with pytest.raises(BadSetting, match="`channels` is 3, but 8 features"):
        make_learner(head=heads.RelationHead(3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "title", "bindings"),
    [
        ("simple_shot", "SimpleShot", ["SimpleShotHead.fitting_episodes=2"]),
        ("baseline_plus_plus", "Baseline++", ["FinetuneHead.steps=2"]),
        ("matching_networks", "MatchingNet", ["finetune_steps=1"]),
        ("relation_networks", "RelationNet", ["finetune_steps=1", "image_size=32"]),
    ],
)
def test_a_part_trains_a_model_that_labels_alike_in_litert(
    part, title, bindings, glyph_records, tmp_path
):
    short = ["pretrain_steps=1", "valid_episodes=1", "test_episodes=1", "test_shots=[2]"]
    (row,) = scone_tf.train_model(
        [CHECKOUT / "tests/tiny.gin", f"parts/learner/{part}.gin"],
        glyph_records,
        bindings=[*short, "Recipe.test_pretrained=False", *bindings],
        run_dir=tmp_path / "run",
    )
    assert row["learner"] == title
    learner = scone_tf.load_model(tmp_path / "run")
    assert all(weight.numpy().any() for weight in learner.head.weights if weight.name == "centre")
    episode = make_episode((2, 2), queries=1, size=learner.preprocessing.image_size)
    classifier = scone_tf.FewShotClassifier(learner).fit(episode[0].numpy(), episode[1].numpy())
    expected = special.softmax(classifier._fitted.scorer.factor * learner(episode), 1)
    classifier.export(tmp_path / "classifier.tflite")
    run = Interpreter(str(tmp_path / "classifier.tflite")).get_signature_runner()
    found = [run(pixels=image[None])["probabilities"][0] for image in episode.query_images.numpy()]
    np.testing.assert_allclose(found, expected, atol=1e-3)
