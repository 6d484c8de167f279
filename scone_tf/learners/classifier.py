"""The ordinary classifier of pre-training, with one linear head per source."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from scone_tf.core.episode import Batch, Tensor
from scone_tf.core.errors import InputError, check_number
from scone_tf.heads.base import unit_length
from scone_tf.layers.context import EncoderState, Moments
from scone_tf.layers.module import Module, register
from scone_tf.learners.base import Learner, Objective, classification_objective


class SourceHeads(Module):
    """All sources' heads side by side. An image competes only among its own source's classes.

    Args:
        cosine_scale: If set, the logits are cosines times this, and have no bias.
    """

    def __init__(
        self,
        class_counts: Sequence[int],
        size: int,
        rng: np.random.Generator,
        cosine_scale: float | None = None,
    ) -> None:
        super().__init__("heads")
        self.cosine_scale = cosine_scale
        self._owners = np.repeat(np.arange(len(class_counts), dtype=np.int32), class_counts)
        self._starts = np.cumsum([0, *class_counts], dtype=np.int64)
        start = rng.uniform(-1, 1, (size, len(self._owners))) / np.sqrt(size)
        self.kernel = self.new_weight("kernel", start)
        if cosine_scale is None:
            self.bias = self.new_weight("bias", np.zeros(len(self._owners)))

    def objective(self, features: Tensor, labels: Tensor, source: Tensor) -> Objective:
        if self.cosine_scale is None:
            logits = ops.matmul(features, self.kernel.value) + self.bias.value
        else:
            directions = ops.transpose(unit_length(ops.transpose(self.kernel.value)))
            logits = self.cosine_scale * ops.matmul(unit_length(features), directions)
        logits = ops.where(ops.reshape(source, (-1, 1)) == self._owners, logits, -1e30)
        first = ops.take(self._starts, source)  # int64, since a GPU adds int32 on the host.
        return classification_objective(logits, ops.cast(labels, "int64") + first)


@register
class Classifier(Learner):
    """Trains a backbone on batches, whose `source` is one number or one per image.

    Args:
        weight_decay: Times the sum of squares of the kernels.
        momentum: Of the running statistics, which validation uses during pre-training.
        cosine_scale: If set, the logits are this times the cosines to one vector for each class, as
            in Baseline++.
    """

    takes_fixed_shapes = True

    def __init__(
        self, weight_decay: float = 0.0, momentum: float = 0.9, cosine_scale: float | None = None
    ) -> None:
        super().__init__(weight_decay)
        check_number("momentum", momentum, 0, 1)
        if cosine_scale is not None:
            check_number("cosine_scale", cosine_scale, 1e-12)
        self.momentum, self.cosine_scale = momentum, cosine_scale

    def create_weights(self, rng: np.random.Generator) -> None:
        if not self.backbone.weights:
            self.backbone.create_weights(1, rng)

    def create_heads(self, class_counts: Sequence[int], seed: int = 0) -> None:
        """Call after `attach`, with each source's number of training classes."""
        if self.backbone.rows != 1:
            raise InputError("Pre-training needs an unconditioned backbone.")
        rng = np.random.default_rng([seed, 1])
        self.heads = SourceHeads(class_counts, self.embedder.feature_size, rng, self.cosine_scale)

    def objective(self, data: Batch) -> Objective:
        features, moments = self._embed(data.images, True)
        objective = self.heads.objective(features, data.labels, data.source)
        values = self.backbone.running_values(moments, self.momentum)
        return objective._replace(running_values=values)

    def running_variables(self) -> list[keras.Variable]:
        return self.backbone.running_variables()

    def measure_statistics(self, images: Tensor) -> tuple[Tensor, ...]:
        """One batch's own values of `running_variables`."""
        _, moments = self._embed(images, False)
        return self.backbone.running_values(moments, momentum=0)

    def _embed(self, images: Tensor, training: bool) -> tuple[Tensor, Moments]:
        own_moments = EncoderState(self.backbone.modulations(ops.ones([1])), {}, {})
        return self.embedder(own_moments, images, training)
