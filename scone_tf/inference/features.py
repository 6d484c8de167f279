"""A model's features of single images, once a support set has fixed how it normalises them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from scone_tf.backbones.embedding import Execution
from scone_tf.core import parts
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import InputError
from scone_tf.inference.pixels import PixelReader
from scone_tf.layers import module
from scone_tf.layers.context import Moments
from scone_tf.learners.metric import MetricLearner
from scone_tf.storage.model_store import Model
from scone_tf.system import console

T = TypeVar("T")
_PIXELS_PER_PASS = {"CPU": 8 * 224**2, "GPU": 64 * 224**2}


class Condition(NamedTuple):
    """The FiLM tables' row weights, float32 [rows], and batch norm's moments."""

    rows: Tensor
    moments: Moments

    def equals(self, other: "Condition") -> bool:
        return all(map(np.array_equal, tf.nest.flatten(self), tf.nest.flatten(other)))


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, size)):
        yield batch


class Featurizer:
    """Computes in float32 on every machine, so that all machines and both exports agree."""

    def __init__(self, model: Model) -> None:
        learner = model.learner
        if not isinstance(learner, MetricLearner):
            raise InputError(
                f"{model.origin.name} is {learner.title}, which only `evaluate` can run. To label "
                "images, use a model that was trained as a MetricLearner."
            )
        self.model, self.learner = model, learner
        self.reader = PixelReader(learner.preprocessing)
        size = learner.preprocessing.image_size
        device = "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
        self.batch_size = int(np.clip(_PIXELS_PER_PASS[device] // size**2, 1, 128))
        learner.set_execution(
            Execution(chunk_size=self.batch_size, pad=device == "GPU", for_cpu=device == "CPU")
        )
        self._own_moments = learner.feature_key(np.ones(2, np.int32)) is None
        self.depends_on_support = self._own_moments or learner.film_rows > 1
        self._embed = tf.function(
            lambda images, c: learner.embedder.with_moments(images, c.rows, c.moments, False),
            input_signature=[
                tf.TensorSpec([None, size, size, 3], tf.uint8),
                tf.nest.map_structure(tf.TensorSpec.from_tensor, self.blank_condition()),
            ],
            autograph=False,
        )

    def blank_condition(self) -> Condition:
        moments = tf.nest.map_structure(tf.identity, self.learner.backbone.running_moments())
        return Condition(tf.zeros(self.learner.film_rows), moments)

    def condition(self, shots: np.ndarray, pixels: Sequence[np.ndarray]) -> Condition:
        """For a support set with `shots` [way]. Its `pixels` matter only for own moments."""
        rows = self.learner.conditioning(tf.constant(shots, tf.int32))
        if not self._own_moments:
            return Condition(rows, self.blank_condition().moments)
        # Also for a transductive model: a query's label must not depend on the other queries.
        _, moments = self.learner.embedder.with_own_moments(np.stack(pixels), rows, False)
        return Condition(rows, dict(moments))

    def embed(self, pixels: Sequence[np.ndarray], condition: Condition) -> np.ndarray:
        """float32 [count, feature_size]."""
        features = self._embed(np.stack(pixels), condition).numpy()
        if not np.isfinite(features).all():
            raise InputError(
                f"{self.model.origin.name} gives infinite features. Use another model."
            )
        return features

    def embed_examples(self, pixels: Sequence[np.ndarray], condition: Condition) -> np.ndarray:
        found = []
        with console.progress("Learning", len(pixels), "image", leave=False) as bar:
            for batch in batches(pixels, self.batch_size):
                found.append(self.embed(batch, condition))
                bar.update(len(batch))
        return np.concatenate(found)

    def fixed(self, condition: Condition) -> MetricLearner:
        """An unconditioned copy: its one row is the mixed one, and its statistics these moments."""
        backbone = self.learner.backbone
        arrays = module.snapshot(module.named_weights(backbone))
        for film in backbone.films():
            for table, mixed in zip((film.gamma, film.beta), film.mix(condition.rows), strict=True):
                arrays[table.path] = np.asarray(mixed)[None]
        for norm in backbone.batch_norms():
            arrays[norm.mean.path], arrays[norm.variance.path] = condition.moments[norm.name]
        copy = MetricLearner()
        copy.attach(parts.copy(backbone), self.learner.preprocessing)
        copy.backbone.start_from(arrays, self.model.origin.name)
        return copy
