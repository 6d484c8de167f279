"""Tiny learners, episodes and runs."""

import contextlib
import io
import json
import logging
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from scone_tf import evaluate, train
from scone_tf.backbones.conv4 import Conv4
from scone_tf.core.episode import Episode
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.heads.centroid import CosineHead
from scone_tf.layers import module
from scone_tf.layers.conditioning import ShotConditioning
from scone_tf.learners.metric import MetricLearner
from scone_tf.storage.run_dir import RunDir
from scone_tf.system import cli, console

CHECKOUT = Path(__file__).parent.parent
SIZE = 16
SHORT = [
    "pretrain_steps=1", "finetune_steps=2", "valid_episodes=2", "test_episodes=8", "image_size=16",
    "precision='float32'", "Pretraining.batch_size=8", "Pretraining.statistics_batches=1",
]  # fmt: skip
_IMAGES, _INTEGERS = tf.TensorSpec([None, SIZE, SIZE, 3], tf.uint8), tf.TensorSpec([None], tf.int32)
EPISODE_SPEC = Episode(
    _IMAGES, _INTEGERS, _IMAGES, *[_INTEGERS] * 4, source=tf.TensorSpec([], tf.int32)
)


def scramble(learner, seed=1):
    """Moves tables and statistics off their start, where many mistakes would cancel out."""
    rng = np.random.default_rng(seed)
    for weight in learner.backbone.weights:
        if weight.name != "kernel":
            weight.assign(weight.numpy() + rng.uniform(-0.3, 0.3, weight.shape).astype("float32"))
    return learner


def attached(learner, backbone=None, size=SIZE):
    learner.attach(backbone or Conv4(8), Preprocessing(size))
    return scramble(learner)


def make_learner(backbone=None, size=SIZE, max_shot=6, head=None, **settings):
    learner = MetricLearner(head or CosineHead(), ShotConditioning(max_shot, 0.5), **settings)
    return attached(learner, backbone, size)


def small_keras_model(dropout=0.5):
    """A model that is not ours, with three kinds of normalisation. It is the same at every call."""
    images = keras.Input((SIZE, SIZE, 3))
    x = keras.layers.BatchNormalization(momentum=0.9)(keras.layers.Conv2D(4, 3)(images))
    x = keras.layers.DepthwiseConv2D(3, 2)(keras.layers.ReLU()(x))
    x = keras.layers.Flatten()(keras.layers.GroupNormalization(2)(x))
    x = keras.layers.BatchNormalization(momentum=0.9)(keras.layers.Dense(6)(x))
    x = keras.layers.LayerNormalization()(keras.layers.Dropout(dropout)(x))
    model, rng = keras.Model(images, x, name="small"), np.random.default_rng(0)
    for weight in model.weights:
        low = 0.5 if weight.name in ("gamma", "moving_variance") else -0.5
        weight.assign(rng.uniform(low, low + 1, weight.shape))
    return model


def make_episode(shots=(1, 3, 7), queries=3, seed=0, size=SIZE):
    """Noisy copies of one random picture per class."""
    rng = np.random.default_rng(seed)
    ids = np.arange(len(shots), dtype=np.int32)
    pictures = rng.uniform(0, 155, (len(shots), size, size, 3))
    support, query = np.repeat(ids, shots), np.repeat(ids, queries)

    def images(labels):
        return (pictures[labels] + rng.uniform(0, 100, pictures[labels].shape)).astype(np.uint8)

    episode = Episode(images(support), support, images(query), query, ids, support, query, ids[0])
    return tf.nest.map_structure(tf.constant, episode)


def with_origin(learner, origin):
    learner.origin = origin
    return learner


def features(learner, images, shots=(1, 1)):
    """The features that a learner gives images in an episode with these shots."""
    labels = np.repeat(np.arange(len(shots), dtype=np.int32), shots)
    return learner.embed(learner.adapt_encoder(None, labels)[0], images)


def arrays(layer):
    return module.snapshot(module.named_weights(layer))


def distance(found, expected):
    """The relative distance between two lists of arrays, each taken as one vector."""
    found, expected = (np.concatenate([np.ravel(x) for x in xs]) for xs in (found, expected))
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


class Finished(NamedTuple):
    status: int
    out: str
    err: str


def call(command, *flags):
    """Runs a command in this process, which spares importing TensorFlow again."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = cli.run(command.main, command.define_flags, command.__doc__, map(str, flags))
    console.log.handlers, console.log.propagate = [], True
    console.log.setLevel(logging.NOTSET)
    return Finished(status, out.getvalue(), err.getvalue())


def train_flags(records, run_dir, *bindings):
    return [
        f"--gin_config={Path(__file__).with_name('tiny.gin')}",
        f"--records_root_dir={records}",
        f"--run_dir={run_dir}",
        *(f"--gin_bindings={binding}" for binding in bindings),
    ]


def call_train(records, run_dir, *bindings, flags=()):
    return call(train, *train_flags(records, run_dir, *bindings), *flags)


def call_evaluate(records, model, *flags):
    return call(evaluate, f"--records_root_dir={records}", f"--model={model}", *flags)


def start(name, *flags, **options):
    """Starts a command as a user would."""
    command = [sys.executable, "-m", f"scone_tf.{name}", *map(str, flags)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **pipes, **options)


def assert_refused(finished, *phrases):
    assert finished.status == 2, finished.err
    assert "Traceback" not in finished.err
    assert not finished.out
    for phrase in phrases:
        assert phrase in finished.err, finished.err


def results(folder):
    return json.loads((folder / "results.json").read_text())["results"]


def assert_same_run(folder, expected):
    for stage in ("pretrain", "finetune"):
        found, wanted = (getattr(RunDir(f), stage).read_checkpoint(20) for f in (folder, expected))
        np.testing.assert_equal(found, wanted)
    assert results(folder) == results(expected)
