"""SUR-pf (Dvornik et al., 2020): selection among one frozen network's variants for each source."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from scone_tf.core import parts
from scone_tf.core.episode import Batch, Tensor
from scone_tf.core.errors import check_integer
from scone_tf.heads.centroid import CosineHead
from scone_tf.heads.selection import SelectionHead
from scone_tf.layers.context import INPUT, Modulation
from scone_tf.layers.film import Film
from scone_tf.layers.module import Module
from scone_tf.learners.base import EpisodicLearner, Objective
from scone_tf.learners.classifier import SourceHeads
from scone_tf.learners.conditioned import MOMENTUM
from scone_tf.learners.metric import MetricLearner


class _SourceMoments(Module):
    """One batch norm's running statistics, each [sources, channels]."""

    def __init__(self, name: str, shape: tuple[int, int]) -> None:
        super().__init__(name)
        self.mean = self.new_weight("mean", np.zeros(shape), trainable=False)
        self.variance = self.new_weight("variance", np.ones(shape), trainable=False)


@parts.register
class SurLearner(EpisodicLearner):
    """The extractors are the pre-trained network, and a variant of it for each training source.

    A variant has its own FiLM values and running statistics, and trains as its source's classifier.

    Args:
        batch_size: Images of one source in each pass.
        weight_decay: Times the sum of squares of the classifiers' kernels.
        class_counts: Each source's training classes. A run fills them in.
    """

    statistics = "frozen"
    title = "SUR-pf"

    def __init__(
        self, batch_size: int = 64, weight_decay: float = 0.0, class_counts: Sequence[int] = ()
    ) -> None:
        super().__init__(weight_decay)
        check_integer("batch_size", batch_size, 2)
        self.batch_size: int = batch_size
        self.class_counts = tuple(class_counts)
        for count in self.class_counts:
            check_integer("class_counts", count, 1, 100_000)
        self.head = SelectionHead(1 + len(self.class_counts))

    @property
    def feature_size(self) -> int:
        return self.head.extractors * self.embedder.feature_size

    def for_sources(self, class_counts: Mapping[str, int]) -> "SurLearner":
        return SurLearner(self.batch_size, self.weight_decay, list(class_counts.values()))

    def create_weights(self, rng: np.random.Generator) -> None:
        for weight in self.backbone.weights:
            weight.trainable = False
        sources = len(self.class_counts)
        adapted = {film.name: film.channels for stage in self.backbone.stages() for film in stage}
        self.films = {
            name: Film(f"sources.{name}", channels)
            for name, channels in {INPUT: 3, **adapted}.items()
        }
        for film in self.films.values():
            film.create_weights(sources)
        self.moments = {
            norm.name: _SourceMoments(f"sources.{norm.name}", (sources, norm.channels))
            for norm in self.backbone.batch_norms()
        }
        self.classifiers = SourceHeads(self.class_counts, self.embedder.feature_size, rng)

    def calibrate(self, episodes: Iterable[Any]) -> None:
        pretrained = self.backbone.running_variables()
        for table, start in zip(self.running_variables(), pretrained, strict=True):
            table.assign(np.broadcast_to(start.numpy(), table.shape))

    def running_variables(self) -> list[keras.Variable]:
        return [table for each in self.moments.values() for table in (each.mean, each.variance)]

    def objective(self, data: Batch) -> Objective:
        source = ops.one_hot(data.source, len(self.class_counts), dtype="float32")
        features, measured = self.embedder.with_own_moments(data.images, self._rows(source), True)
        step = (1 - MOMENTUM) * source[:, None]
        flat = [value for name in self.moments for value in measured[name]]
        values = tuple(
            table.value + step * (value - table.value)
            for table, value in zip(self.running_variables(), flat, strict=True)
        )
        objective = self.classifiers.objective(features, data.labels, data.source)
        return objective._replace(running_values=values)

    def adapt(self, images: Tensor, labels: Tensor, training: bool = False) -> Any:
        return self.head.adapt(self.features(images), labels)

    def classify(self, state: Any, images: Tensor, training: bool = False) -> Tensor:
        return self.head.classify(state, self.features(images))

    def baseline(self) -> MetricLearner:
        return MetricLearner(CosineHead())

    def feature_key(self, shots: np.ndarray) -> Hashable:
        return ()

    def features(self, images: Tensor, shots: Tensor = None) -> Tensor:
        variants = [(ops.ones([1]), self.backbone.running_moments())]
        for row, source in enumerate(np.eye(len(self.class_counts), dtype=np.float32)):
            moments = {
                name: (each.mean.value[row], each.variance.value[row])
                for name, each in self.moments.items()
            }
            variants.append((self._rows(source), moments))
        embedded = [self.embedder.with_moments(images, *variant, False) for variant in variants]
        return ops.concatenate(embedded, axis=1)

    def classify_features(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        return self.head.classify(self.head.adapt(support, labels), query)

    def _rows(self, source: Tensor) -> dict[str, Modulation]:
        """Every layer's scale and offset for a one-hot `source` [sources]."""
        rows = self.backbone.modulations(ops.ones([1]))
        for name, film in self.films.items():
            own = film.mix(source)
            rows[name] = own if name == INPUT else rows[name].followed_by(*own)
        return rows
