"""Runs a learner on a user's pixels, a batch at a time."""

import functools
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from scone_tf.backbones.embedding import Execution
from scone_tf.backbones.vit import ViT
from scone_tf.core import parts
from scone_tf.core.errors import InputError, check_choice
from scone_tf.labelling import folded_vit
from scone_tf.labelling.fused_vit import FusedViT
from scone_tf.layers.context import INPUT, EncoderState
from scone_tf.learners.episodic import Adapted, AdaptsTo, EpisodicLearner, overrides
from scone_tf.storage import model_store
from scone_tf.system import console

T = TypeVar("T")
_Embed = Callable[[np.ndarray], Any]
_PRECISIONS = {"float32": "float32", "bfloat16": "mixed_bfloat16"}
_PIXELS_PER_PASS = {"CPU": 8 * 224**2, "GPU": 64 * 224**2}


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, size)):
        yield batch


def _on_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def folds(learner: EpisodicLearner) -> bool:
    """Whether `FusedViT` can stand in for the learner's `embed` on this machine."""
    backbone = learner.backbone
    is_plain = type(backbone) is ViT and not overrides(learner, "embed")
    return is_plain and folded_vit.applies(parts.settings(backbone)) and not _on_gpu()


class Featurizer:
    """Computes in 'float32', in which all machines and both exports agree, or in 'bfloat16'."""

    def __init__(self, learner: EpisodicLearner, precision: str = "float32") -> None:
        check_choice("precision", precision, _PRECISIONS)
        self.learner, self.precision, size = learner, precision, learner.preprocessing.image_size
        self._images = tf.TensorSpec([None, size, size, 3], tf.uint8)
        gpu = _on_gpu()
        self.batch_size = int(np.clip(_PIXELS_PER_PASS["GPU" if gpu else "CPU"] // size**2, 1, 128))
        execution = Execution(_PRECISIONS[precision], self.batch_size, pad=gpu, for_cpu=not gpu)
        learner.set_execution(execution)
        self._traced = tf.function(
            lambda state, images: learner.embed(state, images), autograph=False
        )
        self._last: tuple[EncoderState, _Embed] | None = None

    @functools.cached_property
    def identity(self) -> str:
        """Equal for two learners that give the same features, wherever they came from."""
        learner, config = self.learner, self.learner.get_config()
        is_own = overrides(learner, "embed")  # Otherwise only the backbone and the state count.
        weights = model_store.weights_id(learner if is_own else learner.backbone)
        described = [is_own and config["learner"], config["backbone"], config["preprocessing"]]
        return json.dumps([weights, self.precision, *described], sort_keys=True)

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
        last = self._last
        if last is None or last[0] is not encoder:
            last = self._last = encoder, self._under(encoder)
        features = np.asarray(last[1](np.stack(pixels)))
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

    def _under(self, encoder: EncoderState) -> _Embed:
        learner = self.learner
        if folds(learner) and INPUT not in encoder.films:
            return FusedViT(learner.backbone, encoder, learner.preprocessing, self.precision)
        state = tf.nest.map_structure(tf.TensorSpec.from_tensor, encoder)
        embed = self._traced.get_concrete_function(state, self._images)
        return lambda images: embed(encoder, tf.constant(images))
