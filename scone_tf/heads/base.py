"""What every head offers."""

from collections.abc import Iterable
from typing import Any

from keras import ops

from scone_tf.episode import Tensor
from scone_tf.nn.module import Module


def membership(labels: Tensor) -> Tensor:
    """Maps labels, int [count], to one-hot float32 [count, way]. A label of -1 is in no class."""
    return ops.cast(
        labels[:, None] == ops.arange(ops.max(labels) + 1, dtype=labels.dtype), "float32"
    )


def shots_of(labels: Tensor) -> Tensor:
    """Each class's number of images, int64 [way]."""
    # TensorFlow keeps int32 on the host, which would have to wait for the GPU to fetch it.
    return ops.cast(ops.sum(membership(labels), axis=0), "int64")


class Head(Module):
    """Builds a classifier from support features, in float32, and returns it without keeping it."""

    def __init__(self) -> None:
        super().__init__("head")

    def create_weights(self, feature_size: int) -> None:
        """Creates the head's own weights, if it has any."""

    def calibrate(self, episodes: Iterable[tuple[Tensor, Tensor, Tensor]]) -> None:
        """Sets weights that start from data: (support features, support labels, query features)."""

    def adapt(self, features: Tensor, labels: Tensor) -> Any:
        """Maps features [support, size] and labels [support] to a nest of tensors."""
        raise NotImplementedError

    def classify(self, state: Any, features: Tensor) -> Tensor:
        """Maps features [query, size] to logits [query, way]."""
        raise NotImplementedError
