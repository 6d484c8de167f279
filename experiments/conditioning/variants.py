"""Ways past plain SCONE that the study beside this file tries, and that the package leaves out."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from keras import ops

from scone_tf.core.episode import Episode, Tensor
from scone_tf.heads.base import Head, shots_of
from scone_tf.heads.centroid import EuclideanHead
from scone_tf.heads.projection import ProjectedHead
from scone_tf.layers.conditioning import ShotConditioning
from scone_tf.layers.context import EncoderState, Modulation
from scone_tf.layers.module import Module, register
from scone_tf.learners.episodic import AdaptsTo
from scone_tf.learners.metric import MetricLearner


@register
class Variant(MetricLearner):
    """Prototypical Networks with more that the rows mix. A rate of 0 leaves that out.

    Args:
        scale_rate: Of a logit scale per row, over the backbone's rate.
        projection_rate: Of a linear map of the features per row, which starts as the identity.
        kernel_rate: Of an offset to every convolution's kernel per row.
        anchor: Times the squared distance of a row of γ and β from their pre-trained values.
    """

    adapts_to = AdaptsTo.SHOTS

    def __init__(
        self,
        head: Head | None = None,
        conditioning: ShotConditioning | None = None,
        scale_rate: float = 0.0,
        projection_rate: float = 0.0,
        kernel_rate: float = 0.0,
        anchor: float = 0.0,
    ) -> None:
        super().__init__(head, conditioning)
        self.scale_rate, self.projection_rate = scale_rate, projection_rate
        self.kernel_rate, self.anchor = kernel_rate, anchor

    def create_weights(self, rng: np.random.Generator) -> None:
        super().create_weights(rng)
        rows, size = self.conditioning.rows, self.feature_size
        self.extras: list[Module] = []

        def table(name: str, shape: tuple[int, ...], rate: float) -> Any:
            self.extras.append(holder := Module("extra"))
            holder.rate_multiplier = rate
            return holder.new_weight(name, np.zeros((rows, *shape)), trainable=rate > 0)

        self.log_scale = table("log_scale", (), self.scale_rate)
        self.projection = table("projection", (size, size), self.projection_rate)
        self._kernels = [w for w in self.backbone.weights if w.name == "kernel"]
        self.offsets = [
            table(f"offset{i}", w.shape, self.kernel_rate) for i, w in enumerate(self._kernels)
        ]
        self.start = table("start", self._tables().shape[1:], 0)

    def calibrate(self, episodes: Iterable[Episode]) -> None:
        super().calibrate(episodes)
        self.start.assign(self._tables())

    def _tables(self) -> Tensor:
        return ops.concatenate([table.value for table in self.backbone.film_tables()], 1)

    def _film_penalty(self, row_weights: Tensor | None = None) -> Tensor:
        drift = ops.sum(ops.square(self._tables() - self.start.value))
        return self.anchor * drift / self.conditioning.rows

    def adapt_encoder(
        self, images: Tensor, labels: Tensor, training: bool = False
    ) -> tuple[EncoderState, None]:
        encoder, _ = super().adapt_encoder(images, labels, training)
        row_weights = self.conditioning(shots_of(labels), training=training)

        def mixed(table: Any) -> Tensor:
            return ops.tensordot(row_weights, table.value, 1)

        pairs = zip(self._kernels, self.offsets, strict=True) if self.kernel_rate else ()
        weights = {kernel.path: kernel.value + mixed(offset) for kernel, offset in pairs}
        # No layer has this name, so the backbone passes over it.
        output = {"output": Modulation(mixed(self.projection), mixed(self.log_scale))}
        return EncoderState(encoder.films | output, encoder.moments, weights), None

    def embed(self, encoder: EncoderState, images: Tensor, training: bool = False) -> Tensor:
        features = super().embed(encoder, images, training)
        projection, log_scale, _ = encoder.films["output"]
        if self.projection_rate:
            features += ops.matmul(features, projection)
        return features * ops.exp(log_scale / 2)


@register
class DampedHead(ProjectedHead):
    """Multiplies the backbone's gradient by the shot to a power, to spare it few-shot noise."""

    def __init__(
        self,
        inner: Head | None = None,
        conditioning: ShotConditioning | None = None,
        power: float = 0.5,
    ) -> None:
        super().__init__(inner, conditioning)
        self.power = power

    def training_logits(
        self, support: Tensor, query: Tensor, episode: Episode
    ) -> tuple[Tensor, Tensor]:
        shots = ops.cast(shots_of(episode.support_labels), "float32")
        factor = ops.power(ops.mean(shots), self.power)
        support, query = (
            ops.stop_gradient(x) + factor * (x - ops.stop_gradient(x)) for x in (support, query)
        )
        return super().training_logits(support, query, episode)


@register
class FadingHead(EuclideanHead):
    """Maps features f to f + f W / shot^fade, with one matrix W for all shots."""

    rate_multiplier = 2.0

    def __init__(self, fade: float = 1.0) -> None:
        super().__init__("auto")
        self.fade = fade

    def create_weights(self, feature_size: int, rng: np.random.Generator) -> None:
        super().create_weights(feature_size, rng)
        self.matrix = self.new_weight("projection", np.zeros((feature_size, feature_size)))

    def adapt(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        offset = (
            ops.mean(ops.power(ops.cast(shots_of(labels), "float32"), -self.fade))
            * self.matrix.value
        )
        return offset, super().adapt(features + ops.matmul(features, offset), labels)

    def classify(self, state: tuple[Tensor, Tensor], features: Tensor) -> Tensor:
        return super().classify(state[1], features + ops.matmul(features, state[0]))
