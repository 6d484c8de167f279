import keras
import numpy as np
import pytest
import tensorflow as tf

from scone_tf import InputError
from scone_tf.layers.module import snapshot
from scone_tf.training.optimizer import Adam, KerasOptimizers, LossScale
from scone_tf.training.recipe import Stage

GRADIENTS = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
YES, NO = tf.constant(True), tf.constant(False)


def test_adam_and_its_decay_match_keras():
    ours, theirs = (keras.Variable(np.ones(4, np.float32)) for _ in range(2))
    adam, stage = Adam([ours], [3.0]), Stage(steps=6, decay_rate=0.5, decay_every=2)
    schedule = keras.optimizers.schedules.ExponentialDecay(3e-3, 2, 0.5, staircase=True)
    reference = keras.optimizers.Adam(schedule, epsilon=1e-8)
    for step, gradient in enumerate(GRADIENTS):
        adam.apply([gradient], stage.rate(step), YES)
        reference.apply([tf.constant(gradient)], [theirs])
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-6)


def test_a_skipped_step_changes_nothing():
    weight = keras.Variable(np.ones(4, np.float32))
    adam = Adam([weight], [1.0])
    adam.apply([GRADIENTS[0]], 0.1, YES)
    before = snapshot(adam.variables | {"weight": weight})
    adam.apply([np.float32([np.nan, np.inf, 1, 0])], 0.1, NO)
    np.testing.assert_equal(snapshot(adam.variables | {"weight": weight}), before)


def test_loss_scale_halves_on_overflow_and_doubles_after_a_calm_stretch():
    scale = LossScale(dynamic=True)
    scale.update(NO)
    scale.variables["loss_scale/calm"].assign(1998)
    scale.update(YES)
    assert scale.value() == 2**14
    scale.update(YES)
    assert scale.value() == 2**15


def with_optimizer(name, options, weights, multipliers):
    stage = Stage(steps=1, optimizer=name, optimizer_options=options)
    return KerasOptimizers(stage.new_optimizer, weights, multipliers)


def test_momentum_follows_its_formula_at_each_weights_own_rate():
    weights = [keras.Variable(np.ones(4, np.float32)) for _ in range(2)]
    sgd = with_optimizer("sgd", {"momentum": 0.9}, weights, [3.0, 1.0])
    velocity, moved = np.zeros(4), np.zeros(4)
    for step, gradient in enumerate(GRADIENTS):
        rate = 0.1 / (step + 1)
        sgd.apply([gradient] * 2, tf.constant(rate), YES)
        velocity = 0.9 * velocity - rate * gradient
        moved += velocity
    np.testing.assert_allclose([w.numpy() for w in weights], [1 + 3 * moved, 1 + moved], atol=1e-5)


def test_adamw_decays_kernels_alone_and_takes_a_skipped_step_back():
    kernel, gamma = (keras.Variable(np.ones(4, np.float32), name=n) for n in ("kernel", "gamma"))
    adamw = with_optimizer("AdamW", {"weight_decay": 0.5}, [kernel, gamma], [1.0, 1.0])
    adamw.apply([np.zeros(4, np.float32)] * 2, tf.constant(0.1), YES)
    np.testing.assert_allclose([kernel.numpy(), gamma.numpy()], [[0.95] * 4, [1] * 4])
    variables = adamw.variables | {"kernel": kernel, "gamma": gamma}
    before = snapshot(variables)
    adamw.apply([np.float32([np.nan, np.inf, 1, 0])] * 2, tf.constant(0.2), NO)
    np.testing.assert_equal(snapshot(variables), before)


def test_the_cosine_matches_keras_after_a_linear_warm_up():
    stage = Stage(steps=30, learning_rate=0.1, schedule="cosine", warmup_steps=4, cosine_steps=20)
    cosine = keras.optimizers.schedules.CosineDecay(0.1, 16)
    expected = [0.025, 0.05, 0.075, 0.1, *(cosine(step) for step in range(26))]
    np.testing.assert_allclose([stage.rate(step) for step in range(30)], expected, atol=1e-7)


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"optimizer": "adamv"}, "Did you mean"),
        ({"optimizer": "SGD", "optimizer_options": {"momentun": 0.9}}, "momentun"),
        (
            {"optimizer": "SGD", "optimizer_options": {"learning_rate": 1}},
            "stage's `learning_rate`",
        ),
        ({"optimizer_options": {"momentum": 0.9}}, "`optimizer` is None"),
        ({"schedule": "linear"}, "'cosine'"),
        ({"clip_norm": 0}, "clip_norm"),
    ],
)
def test_bad_settings_are_refused_before_any_training(settings, phrase):
    with pytest.raises(InputError, match=phrase):
        Stage(steps=1, **settings)
