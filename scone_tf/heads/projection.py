"""Our extension: a metric that depends on the shot."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from keras import ops

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting
from scone_tf.heads.base import Head, shots_of
from scone_tf.heads.centroid import CosineHead, EuclideanHead
from scone_tf.heads.whitened import WhitenedHead
from scone_tf.layers.conditioning import ShotConditioning
from scone_tf.layers.module import register

_SCALE_RATE = 30.0  # Adam moves a weight by about its rate, which is too slow for one logarithm.


@register
class ProjectedHead(Head):
    """Maps the features linearly for another head, and scales its logits, both by the shots.

    FiLM can only rescale single channels. A few-shot mean is noisy in directions that mix them.

        head = ProjectedHead(WhitenedHead(), LogShotConditioning(max_shot=40))

    Args:
        inner: A `EuclideanHead`, which is the default, a `CosineHead` or a `WhitenedHead`.
        conditioning: Mixes one matrix and one scale per row; by default there is one row.
    """

    def __init__(
        self, inner: Head | None = None, conditioning: ShotConditioning | None = None
    ) -> None:
        super().__init__()
        self.inner, self.conditioning = inner or EuclideanHead(), conditioning or ShotConditioning()
        if type(self.inner) not in (EuclideanHead, CosineHead, WhitenedHead):
            raise BadSetting(
                "`ProjectedHead.inner` takes @EuclideanHead(), @CosineHead() or @WhitenedHead()."
            )
        if not isinstance(self.conditioning, ShotConditioning):
            raise BadSetting("`ProjectedHead.conditioning` takes @LogShotConditioning().")

    @property
    def title(self) -> str:
        return f"Projected {self.inner.title}"

    def create_weights(self, feature_size: int, rng: np.random.Generator) -> None:
        self.inner.create_weights(feature_size, rng)
        self.conditioning.create_weights()
        rows = self.conditioning.rows
        self.offsets = self.new_weight("offsets", np.zeros((rows, feature_size, feature_size), "f"))
        self.log_scales = self.new_weight("log_scales", np.zeros(rows))

    def calibrate(self, episodes: Iterable[tuple[Tensor, Tensor, Tensor]]) -> None:
        self.inner.calibrate(episodes)  # The map is still the identity.

    def adapt(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Any]:
        rows = self.conditioning(shots_of(labels))
        offset = ops.tensordot(rows, self.offsets.value, 1)
        scale = ops.exp(_SCALE_RATE * ops.sum(rows * self.log_scales.value))
        return offset, scale, self.inner.adapt(features + ops.matmul(features, offset), labels)

    def classify(self, state: tuple[Tensor, Tensor, Any], features: Tensor) -> Tensor:
        offset, scale, inner = state
        return scale * self.inner.classify(inner, features + ops.matmul(features, offset))

    def untrained(self) -> Head:
        return self.inner.untrained()
