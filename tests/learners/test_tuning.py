"""The learners that tune on the support set, and their optimisers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from scone_tf.backbones.embedding import Execution
from scone_tf.backbones.resnet import ResNet
from scone_tf.backbones.resnet12 import ResNet12
from scone_tf.backbones.vit import ViT
from scone_tf.core.errors import BadSetting, InputError
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.layers import descent
from scone_tf.layers.conditioning import ShotConditioning
from scone_tf.learners import (
    Dipa,
    LnTune,
    MetricLearner,
    Pmf,
    Tsa,
    Url,
    dipa,
    pmf,
    transfer,
    tuning,
)
from scone_tf.storage import model_store
from tests.miniatures import attached, distance, make_episode, make_learner
from tests.storage.pretrained import foreign

TARGET = np.array([0.5, -2.0, 3.0], np.float32)


def small_vit(depth=3, **settings):
    return ViT(width=8, depth=depth, heads=2, hidden=8, patch_size=8, grid=2, **settings)


def quartic(x):
    return tf.reduce_sum((x - TARGET) ** 4)


def descended(rule, rate):
    def step(progress):
        return descent.step(progress, lambda values: quartic(values["x"]), rule, {"x": rate})

    return descent.repeat(step, {"x": tf.zeros(3)}, 15)["x"]


@pytest.mark.parametrize(
    ("rule", "cls", "rate", "settings"),
    [
        (descent.adam, "Adam", 0.1, {"epsilon": 1e-8}),
        (descent.adadelta, "Adadelta", 10.0, {"rho": 0.9, "epsilon": 1e-6}),
    ],
)
def test_an_optimiser_equals_that_of_keras(rule, cls, rate, settings):
    x, optimizer = tf.Variable(tf.zeros(3)), getattr(keras.optimizers, cls)(rate, **settings)
    for _ in range(15):
        optimizer.apply([4 * (x - TARGET) ** 3], [x])
    np.testing.assert_allclose(descended(rule, rate), x, rtol=1e-4)


def test_nadam_has_pytorchs_schedule_of_momenta():
    x, m, v, product = np.zeros(3), 0, 0, 1
    for t in range(1, 16):
        g = 4 * (x - TARGET) ** 3
        now, following = (0.9 * (1 - 0.5 * 0.96 ** (0.004 * i)) for i in (t, t + 1))
        m, v, product = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2, product * now
        ahead = following * m / (1 - product * following) + (1 - now) * g / (1 - product)
        x -= 0.1 * ahead / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    np.testing.assert_allclose(descended(descent.nadam, 0.1), x, rtol=1e-4)


@pytest.mark.parametrize(
    ("shots", "expected"),
    [([1, 1], 0), ([2], 0), ([4], 20), ([8, 8], 40), ([16], 25), ([999], 10), ([1, 8], 20)],
)
def test_steps_follow_the_logarithm_of_the_shot(shots, expected):
    steps = Url([[8, 40], [2, 0], [32, 10]]).steps
    assert tuning.steps_for(steps, tf.constant(shots)) == expected


def test_an_episode_takes_the_steps_of_its_shots():
    by_shot = attached(Url([(1, 0), (4, 2)]))
    for shots, same in [((1, 1), make_learner(max_shot=1)), ((2, 2), attached(Url(1)))]:
        episode = make_episode(shots)
        np.testing.assert_allclose(by_shot(episode), same(episode), atol=1e-5)
    assert distance([by_shot(episode)], [attached(Url(0))(episode)]) > 1e-4


@pytest.mark.parametrize("steps", [-1, 1.5, [], [1, 2], [(0, 5)], [(1, -1)], [(2, 3), (2, 4)]])
def test_bad_steps_are_refused(steps):
    with pytest.raises(BadSetting, match="steps` is"):
        Url(steps)


@pytest.mark.parametrize(
    ("cls", "backbone", "message"),
    [(Tsa, small_vit, "ResNet.*backbone is ViT"), (Dipa, ResNet, "ViT.*backbone is ResNet18")],
)
def test_a_backbone_that_does_not_suit_is_refused(cls, backbone, message):
    with pytest.raises(InputError, match=message):
        cls().attach(backbone(), Preprocessing(16))


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def test_url_equals_adadelta_on_central_differences():
    images, labels = make_episode()[:2]
    plain = attached(MetricLearner())
    features = plain.embed(plain.adapt_encoder(images, labels)[0], images).numpy().astype("f8")
    labels, size = labels.numpy(), features.shape[1]

    def loss(matrix):
        z = features @ matrix
        means = np.stack([z[labels == c].mean(0) for c in range(3)])
        return -special.log_softmax(10 * unit(z) @ unit(means).T, 1)[range(len(z)), labels].mean()

    matrix, squares, moves = np.eye(size), 0, 0
    for _ in range(5):
        nudges = 1e-6 * np.eye(size**2).reshape(-1, size, size)
        g = np.reshape([loss(matrix + d) - loss(matrix - d) for d in nudges], matrix.shape) / 2e-6
        squares = 0.9 * squares + 0.1 * g**2
        move = np.sqrt(moves + 1e-6) / np.sqrt(squares + 1e-6) * g
        matrix, moves = matrix - move, 0.9 * moves + 0.1 * move**2
    learner = attached(Url(5))
    encoder, _ = learner.adapt_encoder(images, labels)
    np.testing.assert_allclose(encoder.projection, matrix, atol=1e-4)
    np.testing.assert_allclose(learner.embed(encoder, images), features @ matrix, atol=1e-3)


def at_random(learner):
    """The state before tuning, and tuned values that are far from their start."""
    images, labels = make_episode()[:2]
    encoder, _ = learner.adapt_encoder(images, labels, training=True)
    start, rng = learner._start(tuning.Support(encoder, images, labels)), np.random.default_rng(0)
    return encoder, tf.nest.map_structure(lambda x: x + rng.normal(0, 0.3, x.shape), start)


def test_tsas_kernels_equal_a_second_convolution():
    learner = attached(Tsa(), ResNet(width=2))
    encoder, values = at_random(learner)
    weights = learner._tuned(encoder, values).weights
    assert len(weights) == 16
    for unit_ in learner.backbone.blocks[2].units:  # The first has a stride, and widens.
        x = tf.random.stateless_normal([2, 6, 6, unit_.shape[2]], [0, 0])
        path, border = unit_.kernel.path, [[0, 0], [1, 1], [1, 1], [0, 0]]
        expected = tf.nn.conv2d(x, unit_.kernel.value, unit_.stride, border)
        expected += x[:, :: unit_.stride, :: unit_.stride] @ values["adapters"][path]
        found = tf.nn.conv2d(x, weights[path], unit_.stride, border)
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_dipas_folded_maps_equal_maps_after_the_layers(tmp_path):
    public = model_store.load(str(foreign.write_dinov2(tmp_path)))
    learner = transfer.untrained_on(public, Dipa(blocks=1, fused_blocks=1))
    assert (learner.backbone.views, public.backbone.views) == (("class:2",), ())
    images, labels = make_episode((1, 1), size=24)[:2]
    encoder, _ = learner.adapt_encoder(images, labels, training=True)
    start, rng = learner._start(tuning.Support(encoder, images, labels)), np.random.default_rng(0)
    values = tf.nest.map_structure(lambda x: x + rng.normal(0, 0.3, x.shape), start)
    roles, used = {"dense": "output", "fc1": "expand", "fc2": "contract"}, set()

    def mapped(name, x):
        if not name.startswith("encoder.layer.1."):
            return x
        role = name.rpartition(".")[2]
        used.add(ours := f"block1.{roles.get(role, role)}")
        scale, shift = values["maps"][ours]
        return x * scale.numpy() + shift.numpy()

    weights, pixels = (
        foreign.weights_of(tmp_path),
        (images.numpy() / 255 - foreign.MEAN) / foreign.STD,
    )
    tokens = np.stack([foreign.dinov2_tokens(weights, x, after=mapped)[0] for x in pixels])
    found = learner.embed(learner._tuned(encoder, values), images)
    assert used == values["maps"].keys()
    np.testing.assert_allclose(found, tokens / np.linalg.norm(tokens, axis=1)[:, None], atol=1e-5)


def test_dipa_leaves_a_backbone_the_features_that_were_chosen_for_it():
    assert attached(Dipa(), small_vit(views=["mean:2"])).backbone.views == ("mean:2",)


def test_dipas_loss_follows_its_formula():
    rng, labels = np.random.default_rng(0), np.array([0, 1, 1, 2, 2, 2], np.int32)
    features, anchors = rng.normal(size=(6, 4)), rng.normal(size=(3, 4))
    terms = [
        special.logsumexp([0, *(32 * (0.1 - s[labels == c]))])
        + special.logsumexp([0, *(32 * (0.1 + s[labels != c]))])
        for c, s in enumerate(unit(anchors) @ unit(features).T)
    ]
    found = dipa.anchor_loss(features.astype("f"), anchors.astype("f"), labels)
    assert float(found) == pytest.approx(np.mean(terms), rel=1e-5)


def test_pmfs_augmentation_mirrors_all_and_shifts_and_recolours_each():
    images = np.full((200, 16, 16, 3), 120, np.uint8)
    images[:, 8, 4] = 170
    settings, mirrored = Preprocessing(16, mean=(0.4,) * 3, std=(0.2,) * 3), set()
    for number in range(6):
        found = pmf.augmented(tf.constant(images), settings, number).numpy()[..., 0]
        rows, columns = np.divmod(found.reshape(200, -1).argmax(1), 16)
        mirrored.add(mirror := bool(columns[0] > 7))
        assert set(rows - 8) == set(columns - (11 if mirror else 4)) == {-2, -1, 0, 1, 2}
        assert (found[rows > 8, 0] == 102).all()  # The mean colour fills the gap.
        levels = found[:, 4, 8].astype(int) - 120  # Half a deviation is 25.5 levels.
        assert 20 < levels.max() <= 26
        assert -26 <= levels.min() < -20
    assert mirrored == {False, True}


# Name -> the learner, its backbone, and the numbers of films and of weights that it changes.
TUNED = {
    "ln_tune": (lambda: LnTune(4, 0.01, conditioning=ShotConditioning(6, 0.5)), None, 4, 0),
    "pmf": (lambda: Pmf(4, 1e-3, augmentation=0, train_only="film"), None, 4, 4),
    "tsa": (lambda: Tsa(4, statistics="support"), lambda: ResNet12(2), 0, 12),
    "dipa": (lambda: Dipa(20, blocks=1), lambda: small_vit(2), 2, 12),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TUNED)
def test_tuning_lowers_the_loss_and_changes_only_the_methods_values(name):
    make, backbone, films, weights = TUNED[name]
    learner = attached(make(), backbone and backbone())
    if name == "dipa":  # An untrained ViT gives all images nearly the same features.
        for weight in learner.backbone.weights:
            weight.assign(weight * (20 if weight.name == "kernel" else 1))
    images, labels = make_episode()[:2]
    before, after = (learner.adapt_encoder(images, labels, x)[0] for x in (True, False))
    own = {weight.path: weight.numpy() for weight in learner.backbone.weights}
    assert sum(np.any(x.gamma != after.films[k].gamma) for k, x in before.films.items()) == films
    assert len(after.weights) == weights
    assert all(np.any(x != own[path]) for path, x in after.weights.items() if "kernel" in path)
    assert all(np.array_equal(x, after.moments[k]) for k, x in before.moments.items())
    losses = [
        learner._class_mean_loss(*[learner.embed(state, images)] * 2, labels)
        for state in (before, after)
    ]
    assert losses[1] < 0.99 * losses[0]


@pytest.mark.slow
def test_a_traced_loop_over_chunks_equals_steps_on_the_whole_support():
    learner, chunked = attached(LnTune(3, 0.01)), Execution(chunk_size=4)
    assert learner.constrain(chunked).taped_images == 4
    signature = [tf.TensorSpec([None, 16, 16, 3], tf.uint8), tf.TensorSpec([None], tf.int32)]
    traced = chunked.trace(lambda *x: learner.adapt(*x).head, signature)
    support = make_episode()[:2]
    np.testing.assert_allclose(traced(*support), learner.adapt(*support).head, atol=1e-4)
