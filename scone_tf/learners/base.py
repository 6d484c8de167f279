"""The contracts between learners and the code that trains and evaluates them."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from scone_tf.backbones.base import Backbone
from scone_tf.backbones.embedding import Embedder, Execution
from scone_tf.core import parts
from scone_tf.core.episode import Episode, Tensor
from scone_tf.core.errors import InputError, check_number
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.heads.base import cross_entropy


class Objective(NamedTuple):
    """What one episode or batch contributes to an update. All are float32.

    Attributes:
        loss: [], the mean cross-entropy of the queries.
        accuracy: [], from 0 to 1.
        extra_loss: [], further terms that depend on the data.
        running_values: New values for `Learner.running_variables`.
    """

    loss: Tensor
    accuracy: Tensor
    extra_loss: Tensor = 0.0
    running_values: tuple[Tensor, ...] = ()


def classification_objective(logits: Tensor, labels: Tensor) -> Objective:
    """For logits [count, classes] and labels [count]."""
    correct = ops.cast(ops.argmax(logits, axis=1), labels.dtype) == labels
    return Objective(cross_entropy(logits, labels), ops.mean(ops.cast(correct, "float32")))


class Learner(keras.Model):
    """A model with an objective. Its constructor takes settings only; `attach` makes weights."""

    def __init__(self, weight_decay: float) -> None:
        super().__init__(name="learner", dtype="float32", autocast=False)
        check_number("weight_decay", weight_decay)
        self.weight_decay = weight_decay
        self.built = True

    def attach(self, backbone: Backbone, preprocessing: Preprocessing, seed: int = 0) -> None:
        """Takes a backbone and creates all weights that are missing."""
        self.backbone, self.preprocessing = backbone, preprocessing
        self.set_execution(Execution())
        rng = np.random.default_rng(seed)
        if not backbone.weights:
            backbone.create_weights(self.film_rows, rng)
        self.create_weights(rng)

    def set_execution(self, execution: Execution) -> None:
        """Takes effect in functions that are traced afterwards."""
        self.embedder = Embedder(self.backbone, self.preprocessing, execution)

    @property
    def film_rows(self) -> int:
        return 1

    def create_weights(self, rng: np.random.Generator) -> None:
        """Creates the weights outside the backbone."""

    def objective(self, data: Any) -> Objective:
        raise NotImplementedError

    def penalty(self) -> Tensor:
        """The terms that depend on the weights alone. An update adds them once."""
        kernels = [weight.value for weight in self.trainable_weights if weight.name == "kernel"]
        return self.weight_decay * sum(ops.sum(ops.square(kernel)) for kernel in kernels)

    def running_variables(self) -> list[keras.Variable]:
        """Weights that an update sets directly, and not by their gradient."""
        return []

    def rate_multipliers(self) -> dict[str, float]:
        """The weights, by path, that learn at a multiple of the stage's rate."""
        return {}


class EpisodicLearner(Learner):
    """A learner that builds a classifier from a support set.

    Attributes:
        statistics: The batch-norm mode, which every result records.
        batch_size: If set, it trains on labelled batches of one source each, and not on episodes.
    """

    statistics: str
    batch_size: int | None = None

    @property
    def title(self) -> str:
        """The method's name in results."""
        return type(self).__name__

    @property
    def max_shot(self) -> int:
        """The shot beyond which its conditioning stays the same."""
        return self.film_rows

    @property
    def fixed_way(self) -> int | None:
        """The only number of classes that it takes, if there is one."""
        return None

    @property
    def feature_size(self) -> int:
        return self.embedder.feature_size

    @property
    def needs_running_statistics(self) -> bool:
        return self.statistics in ("frozen", "running", "running_joint")

    @property
    def fitting_episodes(self) -> int:
        """How many training episodes `finish` wants to see."""
        return 0

    def check_way(self, way: int | None, remedy: str) -> None:
        if self.fixed_way not in (None, way):
            raise InputError(
                f"{self.title} has {self.fixed_way} outputs, so it takes only {self.fixed_way}-way "
                f"tasks, but here the way is {way or 'variable'}. {remedy}"
            )

    def for_sources(self, class_counts: Mapping[str, int]) -> "EpisodicLearner":
        """A copy without weights, to train on sources with so many training classes each."""
        return parts.copy(self)

    def adapt(self, images: Tensor, labels: Tensor, training: bool = False) -> Any:
        """Maps a support set to a nest of tensors. Nothing of it stays on the model."""
        raise NotImplementedError

    def classify(self, state: Any, images: Tensor, training: bool = False) -> Tensor:
        """Maps uint8 images [query, size, size, 3] to logits [query, way]."""
        raise NotImplementedError

    def call(self, episode: Episode, training: bool = False) -> Tensor:
        state = self.adapt(episode.support_images, episode.support_labels, training)
        return self.classify(state, episode.query_images, training)

    def objective(self, data: Any) -> Objective:
        return classification_objective(self.call(data, training=True), data.query_labels)

    def baseline(self) -> "EpisodicLearner":
        """A new learner that shows what the pre-trained backbone achieves on its own."""
        raise NotImplementedError

    def calibrate(self, episodes: Iterable[Any]) -> None:
        """Sets weights that start from data or from the backbone, before the first update."""

    def finish(self, episodes: Iterable[Episode]) -> None:
        """Sets weights that follow from the training classes, once the checkpoint is chosen."""

    def evaluation_settings(self) -> dict[str, Any]:
        """The current values of the settings that affect evaluation alone."""
        return {}

    def evaluation_choices(self) -> list[dict[str, Any]]:
        """Values of those settings to choose among on validation, after training."""
        return []

    def choose(self, settings: dict[str, Any]) -> None:
        """Adopts one of `evaluation_choices`, also in functions that are already traced."""

    def feature_key(self, shots: np.ndarray) -> Hashable | None:
        """Episodes with the same key give an image the same features. None: never assume so.

        A learner that returns keys also implements `features` and `classify_features`.
        """
        return None

    def features(self, images: Tensor, shots: Tensor) -> Tensor:
        """float32 [count, size], for images of an episode with `shots` [way]."""
        raise NotImplementedError

    def classify_features(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        """Logits [query, way], from the `features` of an episode."""
        raise NotImplementedError
