"""What one pass through a backbone needs to know about its episode."""

import dataclasses
from typing import NamedTuple, TypeAlias

import tensorflow as tf

from scone_tf.core.episode import Tensor

INPUT = "input"  # The name under which a `Modulation` applies to the standardised images.
Moments: TypeAlias = dict[str, tuple[Tensor, Tensor]]  # Layer name -> mean and variance, each [C].


class Modulation(NamedTuple):
    """What a normalisation layer applies in one episode.

    Attributes:
        gamma: The scale, float32 [channels].
        beta: The offset, float32 [channels].
        share: For TaskNorm, the support's part in the moments, float32 []. Otherwise it is an
            empty tuple, which `tf.nest` and gradient tapes pass over, as they would not None.
    """

    gamma: Tensor
    beta: Tensor
    share: Tensor = ()

    @property
    def is_task_norm(self) -> bool:
        return not isinstance(self.share, tuple)

    def followed_by(self, scale: Tensor, shift: Tensor) -> "Modulation":
        return self._replace(gamma=self.gamma * scale, beta=self.beta * scale + shift)


class EncoderState(NamedTuple):
    """What a support set does to the backbone. It holds only tensors.

        encoder, _ = learner.adapt_encoder(episode.support_images, episode.support_labels)
        features = learner.embed(encoder, episode.query_images)

    Attributes:
        films: Each normalisation layer's `gamma` and `beta`, by the layer's name.
        moments: Each batch norm's mean and variance. If it is empty, images use their own.
        weights: Values that replace weights of the backbone, by path. Usually there are none.
        projection: A matrix [size, size] that the features are multiplied by, or an empty tuple.
    """

    films: dict[str, Modulation]
    moments: Moments
    weights: dict[str, Tensor]
    projection: Tensor = ()

    @property
    def projects(self) -> bool:
        return not isinstance(self.projection, tuple)


@dataclasses.dataclass(frozen=True)
class Context:
    """An argument of each layer, and never an attribute, so that no episode leaks into the next.

    Attributes:
        state: Its `weights` are all those that can get a gradient in this pass.
        mask: float32 [count], 0 for padding, which is kept out of the images' own moments.
        training: Whether gradients will be taken. It chooses the faster of equal computations.
        for_cpu: Whether layers take the routes that are faster on a CPU without XLA.
        dtype: Of the matrix products, for a backbone whose activations are wider.
        measured: Receives the images' own moments during the pass.
    """

    state: EncoderState
    mask: Tensor | None = None
    training: bool = False
    for_cpu: bool = False
    dtype: tf.DType = tf.float32
    measured: Moments = dataclasses.field(default_factory=dict)
