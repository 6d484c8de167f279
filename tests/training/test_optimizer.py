import keras
import numpy as np
import tensorflow as tf

from scone_tf.layers.module import snapshot
from scone_tf.training.optimizer import Adam, LossScale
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
