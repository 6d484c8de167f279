"""What every head offers."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from scone_tf.core import parts
from scone_tf.core.episode import Episode, Tensor
from scone_tf.core.errors import InputError
from scone_tf.layers.module import Module


def membership(labels: Tensor) -> Tensor:
    """Maps labels, int [count], to one-hot float32 [count, way]. A label of -1 is in no class."""
    return ops.cast(
        labels[:, None] == ops.arange(ops.max(labels) + 1, dtype=labels.dtype), "float32"
    )


def is_padded(labels: Tensor) -> bool:
    """Whether labels are one-hot float32 [count, classes], with rows and columns of padding."""
    return tf.convert_to_tensor(labels).shape.rank == 2


def shots_of(labels: Tensor) -> Tensor:
    """Each class's number of images, int64 [way]; for padded labels, float32 [classes]."""
    if is_padded(labels):
        return tf.reduce_sum(labels, 0)
    # TensorFlow keeps int32 on the host, which would have to wait for the GPU to fetch it.
    ones = ops.ones_like(labels, "float32")
    return ops.cast(ops.segment_sum(ones, labels, ops.max(labels) + 1), "int64")


def summed(x: Tensor, axis: int) -> Tensor:
    """The sum over one axis. The gradient of a plain sum makes the host wait for a GPU."""
    return tf.squeeze(tf.reduce_sum(x, axis, keepdims=True), axis)


def unit_length(vectors: Tensor) -> Tensor:
    return vectors * ops.rsqrt(ops.maximum(ops.sum(ops.square(vectors), -1, keepdims=True), 1e-12))


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean over logits [count, classes] and labels [count]."""
    members = ops.one_hot(labels, ops.shape(logits)[1], dtype="float32")
    return -ops.mean(summed(members * ops.log_softmax(logits), 1))


def fitting_signature(size: int, named: bool) -> list[tf.TypeSpec]:
    """For one trace of `Head.fitted`, whatever the support: its features, labels and names."""
    vectors = tf.TensorSpec([None, size])
    names = vectors if named else tf.type_spec_from_value(None)
    return [vectors, tf.TensorSpec([None], tf.int32), names]


class Head(Module):
    """Builds a classifier from support features, in float32, and returns it without keeping it.

        class MeanHead(Head):
            def adapt(self, features, labels):
                return tf.math.unsorted_segment_mean(features, labels, tf.reduce_max(labels) + 1)

            def classify(self, means, features):
                return tf.matmul(features, means, transpose_b=True)

    Attributes:
        fixed_way: The only number of classes that it takes, if there is one.
        transductive: Whether a query's logits depend on the other queries.
        reads_names: Whether `adapt_to_names` is to be called where the classes have names.
        fitting_episodes: How many training episodes `fit_classes` wants to see.
        takes_fixed_shapes: Whether `adapt` takes padded labels. A subclass does not inherit it.
    """

    fixed_way: int | None = None
    transductive: bool = False
    reads_names: bool = False
    fitting_episodes: int = 0
    takes_fixed_shapes: bool = False

    def __init__(self) -> None:
        super().__init__("head")

    @property
    def title(self) -> str:
        """The method's name in results."""
        return type(self).__name__

    def check_way(self, way: int | None, remedy: str) -> None:
        if self.fixed_way not in (None, way):
            raise InputError(
                f"{self.title} has {self.fixed_way} outputs, so it takes only {self.fixed_way}-way "
                f"tasks, but here the way is {way or 'variable'}. {remedy}"
            )

    def expect_maps(self, channels: int) -> None:
        """Comes before `create_weights` if the features are a flattened square map."""

    def create_weights(self, feature_size: int, rng: np.random.Generator) -> None:
        """Creates the head's own weights, if it has any."""

    def calibrate(self, episodes: Iterable[tuple[Tensor, Tensor, Tensor]]) -> None:
        """Sets weights that start from data: (support features, support labels, query features)."""

    def adapt(self, features: Tensor, labels: Tensor) -> Any:
        """Maps features [support, size] and labels [support] to a nest of tensors."""
        raise NotImplementedError

    def adapt_to_names(self, features: Tensor, labels: Tensor, names: Tensor) -> Any:
        """As `adapt`, but a class may lack examples.

        Args:
            names: float32 [way, size]. Each is the unit vector of a class's sentence, which the
                model's text tower has given.
        """
        raise NotImplementedError

    def fitted(self, features: Tensor, labels: Tensor, names: Tensor | None) -> Any:
        if names is None:
            return self.adapt(features, labels)
        return self.adapt_to_names(features, labels, tf.convert_to_tensor(names))

    def needs_rest(self, state: Any, features: Tensor) -> Tensor:
        """bool [count]: which images need a second backbone, by the features of the first."""
        return tf.ones(tf.shape(features)[:1], tf.bool)

    def classify(self, state: Any, features: Tensor) -> Tensor:
        """Maps features [query, size] to logits [query, way]."""
        raise NotImplementedError

    def comparable(self, features: Tensor) -> Tensor:
        """Maps features [count, size] to the unit vectors between which distances are measured."""
        return unit_length(features)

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
        """Returns the settings that affect only evaluation, such as EST's `rho`."""
        return {}

    def evaluation_choices(self) -> list[dict[str, Any]]:
        """Returns values of those settings to choose among on validation, after training."""
        return []

    def choose(self, settings: dict[str, Any]) -> None:
        """Adopts one of `evaluation_choices`, also in functions that are already traced."""
