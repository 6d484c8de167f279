"""What every head offers."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from keras import ops

from scone_tf.core import parts
from scone_tf.core.episode import Episode, Tensor
from scone_tf.layers.module import Module


def membership(labels: Tensor) -> Tensor:
    """Maps labels, int [count], to one-hot float32 [count, way]. A label of -1 is in no class."""
    return ops.cast(
        labels[:, None] == ops.arange(ops.max(labels) + 1, dtype=labels.dtype), "float32"
    )


def shots_of(labels: Tensor) -> Tensor:
    """Each class's number of images, int64 [way]."""
    # TensorFlow keeps int32 on the host, which would have to wait for the GPU to fetch it.
    return ops.cast(ops.sum(membership(labels), axis=0), "int64")


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean over logits [count, classes] and labels [count]."""
    members = ops.one_hot(labels, ops.shape(logits)[1], dtype="float32")
    return -ops.mean(ops.sum(members * ops.log_softmax(logits), axis=1))


class Head(Module):
    """Builds a classifier from support features, in float32, and returns it without keeping it.

    Attributes:
        fixed_way: The only number of classes that it takes, if there is one.
        rate_multiplier: The learning rate of its weights, over the backbone's.
        fitting_episodes: How many training episodes `fit_classes` wants to see.
    """

    fixed_way: int | None = None
    rate_multiplier: float = 1.0
    fitting_episodes: int = 0

    def __init__(self) -> None:
        super().__init__("head")

    @property
    def title(self) -> str:
        """The method's name in results."""
        return type(self).__name__

    def create_weights(self, feature_size: int, rng: np.random.Generator) -> None:
        """Creates the head's own weights, if it has any."""

    def calibrate(self, episodes: Iterable[tuple[Tensor, Tensor, Tensor]]) -> None:
        """Sets weights that start from data: (support features, support labels, query features)."""

    def adapt(self, features: Tensor, labels: Tensor) -> Any:
        """Maps features [support, size] and labels [support] to a nest of tensors."""
        raise NotImplementedError

    def classify(self, state: Any, features: Tensor) -> Tensor:
        """Maps features [query, size] to logits [query, way]."""
        raise NotImplementedError

    def training_logits(
        self, support: Tensor, query: Tensor, episode: Episode
    ) -> tuple[Tensor, Tensor]:
        """The queries' logits in training, and any further loss [], from an episode's features."""
        return self.classify(self.adapt(support, episode.support_labels), query), 0.0

    def untrained(self) -> "Head":
        """A new head for a pre-trained backbone: its own kind, if that needs no training."""
        return parts.copy(self)

    def fit_classes(self, classes: list[np.ndarray]) -> None:
        """Takes each training class's features [count, size], once the backbone is final."""

    def evaluation_settings(self) -> dict[str, Any]:
        """As `EpisodicLearner`'s method of this name, and so the next two."""
        return {}

    def evaluation_choices(self) -> list[dict[str, Any]]:
        return []

    def choose(self, settings: dict[str, Any]) -> None:
        pass
