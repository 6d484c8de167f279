"""SUR-pf (Dvornik et al., 2020): selection among one frozen network's variants for each source."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from scone_tf.core.episode import Batch, Tensor
from scone_tf.core.errors import check_integer
from scone_tf.heads.selection import SelectionHead
from scone_tf.layers.context import INPUT, EncoderState, Modulation
from scone_tf.layers.module import Module, register
from scone_tf.layers.normalization import Norm
from scone_tf.learners.base import Objective
from scone_tf.learners.classifier import SourceHeads
from scone_tf.learners.episodic import MOMENTUM, EpisodicLearner


class _SourceMoments(Module):
    """One batch norm's running statistics, each [sources, channels]."""

    def __init__(self, name: str, shape: tuple[int, int]) -> None:
        super().__init__(name)
        self.mean = self.new_weight("mean", np.zeros(shape), trainable=False)
        self.variance = self.new_weight("variance", np.ones(shape), trainable=False)


@register
class SurLearner(EpisodicLearner):
    """SUR-pf (Dvornik et al., 2020): each episode weighs the features of several extractors.

    The extractors are the pre-trained network, and a variant of it for each training source.

    A variant has its own FiLM values and running statistics, and trains as its source's classifier.

        learner = SurLearner(class_counts=[64, 712])  # For two sources.

    Args:
        batch_size: Images of one source in each pass.
        weight_decay: Times the sum of squares of the classifiers' kernels.
        class_counts: Each source's training classes. A run fills them in.
    """

    def __init__(
        self, batch_size: int = 64, weight_decay: float = 0.0, class_counts: Sequence[int] = ()
    ) -> None:
        super().__init__(SelectionHead(1 + len(class_counts)), weight_decay=weight_decay)
        check_integer("batch_size", batch_size, 2)
        self.batch_size: int = batch_size
        self.class_counts = tuple(class_counts)
        for count in self.class_counts:
            check_integer("class_counts", count, 1, 100_000)

    @property
    def feature_size(self) -> int:
        return (1 + len(self.class_counts)) * self.embedder.feature_size

    def for_sources(self, class_counts: Mapping[str, int]) -> "SurLearner":
        return type(self)(self.batch_size, self.weight_decay, list(class_counts.values()))

    def settings_on(self, source: EpisodicLearner) -> dict[str, Any]:
        settings = super().settings_on(source)
        if type(source) is type(self):  # The variants are those of the sources that it trained on.
            settings["class_counts"] = source.class_counts
        return settings

    def _create_adapters(self, rng: np.random.Generator) -> None:
        for weight in self.backbone.weights:
            weight.trainable = False
        sources = len(self.class_counts)
        adapted = {film.name: film.channels for stage in self.backbone.stages() for film in stage}
        self.films = {
            name: Norm(f"sources.{name}", channels)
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
        if any(each.mean.numpy().any() for each in self.moments.values()):
            return  # A trained model keeps its own statistics.
        pretrained = self.backbone.running_variables()
        for table, start in zip(self.running_variables(), pretrained, strict=True):
            table.assign(np.broadcast_to(start.numpy(), table.shape))

    def running_variables(self) -> list[keras.Variable]:
        return [table for each in self.moments.values() for table in (each.mean, each.variance)]

    def objective(self, data: Batch) -> Objective:
        source = ops.one_hot(data.source, len(self.class_counts), dtype="float32")
        films = self._variant(self.backbone.modulations(ops.ones([1])), source)
        features, measured = self.embedder(EncoderState(films, {}, {}), data.images, True)
        step = (1 - MOMENTUM) * source[:, None]
        flat = [value for name in self.moments for value in measured[name]]
        values = tuple(
            table.value + step * (value - table.value)
            for table, value in zip(self.running_variables(), flat, strict=True)
        )
        objective = self.classifiers.objective(features, data.labels, data.source)
        return objective._replace(running_values=values)

    def embed(self, encoder: EncoderState, images: Tensor, training: bool = False) -> Tensor:
        """The features of the pre-trained network and of each variant, side by side."""
        states = [encoder]
        for row, source in enumerate(np.eye(len(self.class_counts), dtype=np.float32)):
            moments = {
                name: (each.mean.value[row], each.variance.value[row])
                for name, each in self.moments.items()
            }
            films = self._variant(encoder.films, source)
            states.append(EncoderState(films, moments, encoder.weights))
        return ops.concatenate([self.embedder(state, images)[0] for state in states], axis=1)

    def _variant(self, films: dict[str, Modulation], source: Tensor) -> dict[str, Modulation]:
        """Follows the pre-trained `films` by those of a one-hot `source` [sources]."""
        films = dict(films)
        for name, film in self.films.items():
            own = film.mix(source)
            films[name] = own if name == INPUT else films[name].followed_by(own.gamma, own.beta)
        return films
