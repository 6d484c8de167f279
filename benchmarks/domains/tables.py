"""Trains `ViewRidgeHead`'s tables with the product's learner and step, on cached features."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import sources
import tensorflow as tf
from features import Embedded

from scone_tf import config
from scone_tf.backbones.base import Backbone
from scone_tf.core import parts
from scone_tf.core.episode import Episode, Tensor
from scone_tf.devices.replicas import Replicas
from scone_tf.encoding import presets
from scone_tf.heads.base import Head
from scone_tf.layers import module
from scone_tf.layers.context import Context
from scone_tf.system import files
from scone_tf.training.step import Step

TRAINING_SHOTS = ("1", "1", "2", "3", "5", "10", "20", "mixed")
# The training sources lack tasks like look-alike species, where the patches show mostly
# background. So in this share of episodes, the views of patches are partly another image's.
CLUTTERED_SHARE = 0.5
_CLUTTERED_COPIES, _QUERIES = 3, 60


class CachedFeatures(Backbone):
    """Reads an image of one pixel as the number of a row of features."""

    takes_pixels = True

    def __init__(self, table: np.ndarray) -> None:
        super().__init__()
        self._table = tf.Variable(table, trainable=False)

    def create_weights(self, rows: int, rng: np.random.Generator) -> None:
        pass

    def feature_size(self, image_size: int) -> int:
        return self._table.shape[1]

    def call(self, images: Tensor, *, context: Context) -> Tensor:
        digits = tf.cast(images[:, 0, 0], tf.int32)
        return tf.gather(self._table, tf.reduce_sum(digits * [1, 256, 256**2], 1))


def _as_images(rows: np.ndarray) -> np.ndarray:
    return (rows[:, None, None, None] >> np.array([0, 8, 16]) & 255).astype(np.uint8)


def _cluttered(
    features: np.ndarray, views: int, clean: Sequence[int], rng: np.random.Generator
) -> np.ndarray:
    by_view = features.reshape(len(features), views, -1)
    mean, kept = by_view.mean(0), rng.uniform(0.3, 0.7)
    mixed = (
        mean + kept * (by_view - mean) + np.sqrt(1 - kept**2) * (rng.permutation(by_view) - mean)
    )
    mixed /= np.linalg.norm(mixed, axis=2, keepdims=True)
    mixed[:, clean] = by_view[:, clean]
    return np.float32(mixed).reshape(features.shape)


class Bank:
    """All training sources' features in one table, each followed by its cluttered copies."""

    recipe = "views.gin"

    def __init__(
        self, embedded: Mapping[str, Embedded], views: int, class_tokens: Sequence[int] = (0,)
    ) -> None:
        self._embedded, self._starts, blocks = embedded, {}, []
        rng = np.random.default_rng(0)
        for name, each in embedded.items():
            self._starts[name] = sum(map(len, blocks))
            blocks.append(each.features)
            blocks += [
                _cluttered(each.features, views, class_tokens, rng)
                for _ in range(_CLUTTERED_COPIES)
            ]
        self.backbone = CachedFeatures(np.concatenate(blocks))

    def episode(self, name: str, shots: str, rng: np.random.Generator) -> Episode:
        each = self._embedded[name]
        classes = rng.permutation(each.labels.max() + 1)[: rng.integers(4, 14)]
        labels = np.full(each.labels.max() + 1, -1, np.int32)
        labels[classes] = np.arange(len(classes))
        labels = labels[each.labels]
        support, query = (
            positions[labels[positions] >= 0]
            for positions in sources.episode(each.labels, each.tracks, shots, rng)
        )
        query = rng.permutation(query)[:_QUERIES]
        copy = rng.integers(1, 1 + _CLUTTERED_COPIES) if rng.random() < CLUTTERED_SHARE else 0
        start = self._starts[name] + copy * len(labels)
        return Episode(
            _as_images(start + support), labels[support], _as_images(start + query), labels[query],
            *(np.int32(x) for x in (classes, support, query, 0)),
        )  # fmt: skip

    def prepare(self, head: Head) -> None:
        """Suits a head to these episodes, before it is traced."""


class Trainer:
    """One variant of the head. It is traced once, and starts afresh at each call."""

    def __init__(self, bank: Bank, bindings: Sequence[str] = ()) -> None:
        paths = [str(Path(__file__).with_name(name)) for name in ("tables.gin", bank.recipe)]
        recipe = config.load(paths, bindings).recipe
        self._bank, self._stage, self.learner = bank, recipe.finetuning, parts.copy(recipe.learner)
        self.learner.attach(bank.backbone, recipe.preprocessing)
        bank.prepare(self.learner.head)
        self._step = Step(self.learner, Replicas(), stage=self._stage)
        images, integers = tf.TensorSpec([None, 1, 1, 3], tf.uint8), tf.TensorSpec([None], tf.int32)
        self._step.prepare(
            Episode(images, integers, images, *[integers] * 4, tf.TensorSpec([], tf.int32))
        )
        self._start = module.snapshot(self._step.variables)

    def __call__(self, names: Sequence[str], shots: Sequence[str] = TRAINING_SHOTS) -> None:
        module.assign(self._step.variables, self._start, "the start")
        rng = np.random.default_rng(0)
        for step in range(self._stage.steps):
            episode = self._bank.episode(names[step % len(names)], rng.choice(shots), rng)
            self._step([episode], self._stage.rate(step))


def write(path: Path, head: Head) -> None:
    """Writes what `presets.shipped_head` reads."""
    arrays = module.snapshot(module.named_weights(head))
    rounded = {name: np.round(np.float64(rows), 4).tolist() for name, rows in arrays.items()}
    content = {"format": presets.TABLES_FORMAT, "head": parts.describe(head), "tables": rounded}
    files.write_json(path, content, indent=None)
