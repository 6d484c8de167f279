"""Runs a learner on a user's pixels, a batch at a time."""

import functools
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from scone_tf.backbones.embedding import Execution
from scone_tf.core.errors import InputError
from scone_tf.layers.context import EncoderState
from scone_tf.learners.episodic import Adapted, AdaptsTo, EpisodicLearner
from scone_tf.storage import model_store
from scone_tf.system import console

T = TypeVar("T")
_PIXELS_PER_PASS = {"CPU": 8 * 224**2, "GPU": 64 * 224**2}


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, size)):
        yield batch


class Featurizer:
    """Computes in float32 on every machine, so that all machines and both exports agree."""

    def __init__(self, learner: EpisodicLearner) -> None:
        self.learner, size = learner, learner.preprocessing.image_size
        self._images = tf.TensorSpec([None, size, size, 3], tf.uint8)
        device = "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
        self.batch_size = int(np.clip(_PIXELS_PER_PASS[device] // size**2, 1, 128))
        learner.set_execution(
            Execution(chunk_size=self.batch_size, pad=device == "GPU", for_cpu=device == "CPU")
        )
        self._embed: Any = None

    @functools.cached_property
    def identity(self) -> str:
        """Equal for two learners that give the same features, wherever they came from."""
        config = self.learner.get_config()
        parts = [config[part] for part in ("learner", "backbone", "preprocessing")]
        return json.dumps([model_store.weights_id(self.learner), *parts], sort_keys=True)

    def adapt(self, pixels: Sequence[np.ndarray], labels: np.ndarray) -> Adapted:
        """Adapts the encoder. The head's state is None unless tuning has given one on the way."""
        learner = self.learner
        if learner.adapts_to <= AdaptsTo.SHOTS:
            images = tf.zeros([0, *self._images.shape[1:]], tf.uint8)
        else:
            images = tf.constant(np.stack(pixels))
        if learner.adapts_to is AdaptsTo.LABELS:
            encoder, head = learner.adapt(images, tf.constant(labels))
        else:
            encoder, head = learner.adapt_encoder(images, tf.constant(labels))[0], None
        return Adapted(tf.nest.map_structure(tf.convert_to_tensor, encoder), head)

    def embed(self, pixels: Sequence[np.ndarray], encoder: EncoderState) -> np.ndarray:
        """float32 [count, feature_size]."""
        if self._embed is None:
            signature = [tf.nest.map_structure(tf.TensorSpec.from_tensor, encoder), self._images]
            self._embed = tf.function(
                lambda state, images: self.learner.embed(state, images), signature, autograph=False
            )
        features = self._embed(encoder, np.stack(pixels)).numpy()
        if not np.isfinite(features).all():
            raise InputError(
                f"{self.learner.origin.name} gives infinite features. Use another model."
            )
        return features

    def embed_examples(self, pixels: Sequence[np.ndarray], encoder: EncoderState) -> np.ndarray:
        found = []
        with console.progress("Learning", len(pixels), "image", leave=False) as bar:
            for batch in batches(pixels, self.batch_size):
                found.append(self.embed(batch, encoder))
                bar.update(len(batch))
        return np.concatenate(found)
