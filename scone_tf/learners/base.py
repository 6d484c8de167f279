"""What the trainer and Keras expect of every model that learns."""

import dataclasses
import functools
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from scone_tf.backbones.base import Backbone
from scone_tf.backbones.embedding import Embedder, Execution, current_execution
from scone_tf.backbones.keras_source import check_self_contained
from scone_tf.core import parts
from scone_tf.core.episode import Batch, Episode, Tensor
from scone_tf.core.errors import BadSetting, InputError, check_number
from scone_tf.core.origin import Origin
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.heads.base import cross_entropy, is_padded
from scone_tf.learners.upgrading import upgrade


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
    """For logits [count, classes] and labels [count], or padded labels [count, classes]."""
    if is_padded(labels):
        queries = tf.reduce_sum(labels)
        chosen = tf.one_hot(tf.argmax(logits, 1), tf.shape(logits)[1])
        loss = -tf.reduce_sum(labels * tf.nn.log_softmax(logits)) / queries
        return Objective(loss, tf.reduce_sum(labels * chosen) / queries)
    # In int64, since a GPU sends int32 to the host for a comparison, and must then wait for it.
    correct = tf.argmax(logits, 1, tf.int64) == tf.cast(labels, tf.int64)
    return Objective(cross_entropy(logits, labels), ops.mean(ops.cast(correct, "float32")))


def unwrapped(data: Any) -> Any:
    """Keras's datasets often hold pairs (x, y), but an episode or a batch has its labels inside."""
    found = data if isinstance(data, Episode | Batch) else data[0]
    if not isinstance(found, Episode | Batch):
        raise InputError("A learner takes episodes. Give it a dataset from `data.episodes`.")
    return found


class Learner(parts.Part, keras.Model):
    """A model with an objective. Its constructor takes settings only; `attach` makes weights.

    Attributes:
        takes_fixed_shapes: Whether its objective takes what `fixed_shapes` pads. A subclass does
            not inherit it.
    """

    takes_fixed_shapes = False

    def __init__(self, weight_decay: float) -> None:
        super().__init__(name="learner", dtype="float32", autocast=False)
        check_number("weight_decay", weight_decay)
        self.weight_decay = weight_decay
        self.origin = Origin(type(self).__name__, "finetune")
        self.built = True
        self.supports_jit = False  # XLA would compile a whole step for each size of episode.

    def attach(self, backbone: Backbone, preprocessing: Preprocessing, seed: int = 0) -> None:
        """Takes a backbone and creates all weights that are missing.

        Args:
            backbone: One from `scone_tf.backbones`. Wrap any other model in `KerasBackbone`.
            preprocessing: The size of the images, and how they are resized and standardised.
            seed: Of the new weights.
        """
        if not isinstance(backbone, Backbone):
            raise BadSetting(
                f"The backbone is a {type(backbone).__name__}. Wrap a Keras model in "
                "`KerasBackbone`, or use another from `scone_tf.backbones`."
            )
        if self.is_attached:
            raise InputError("This learner already has a backbone. Make a new learner.")
        backbone.feature_size(preprocessing.image_size)  # Refuses a size that does not suit it.
        self.backbone, self.preprocessing = backbone, preprocessing
        # One for each execution, so that what it has compiled is used again.
        self._embedder_for = functools.cache(functools.partial(Embedder, backbone, preprocessing))
        self.create_weights(np.random.default_rng(seed))
        if backbone.origin:
            self.origin = dataclasses.replace(
                backbone.origin, name=self.origin.name, stage=self.origin.stage, step=None,
                seed=None, training={},
            )  # fmt: skip
        elif backbone.brings_weights:
            self.origin = dataclasses.replace(self.origin, unknown_data=True)

    @property
    def origin(self) -> Origin:
        """What its weights have seen."""
        return self._origin

    @origin.setter
    def origin(self, origin: Origin) -> None:
        self._origin = origin
        if self.is_attached:
            self.backbone.origin = origin

    @property
    def is_attached(self) -> bool:
        return hasattr(self, "backbone")

    def check_attached(self) -> None:
        if not self.is_attached:
            raise InputError("This learner has no backbone yet. Call `attach` first.")

    @property
    def embedder(self) -> Embedder:
        """Runs the backbone under the caller's `Execution`."""
        return self._embedder_for(self.constrain(current_execution()))

    def constrain(self, execution: Execution) -> Execution:
        """The nearest execution that this learner can work with, which is the one that it uses."""
        if self.backbone.follows_precision:
            return execution
        return dataclasses.replace(execution, precision="float32")

    def create_weights(self, rng: np.random.Generator) -> None:
        """Creates the backbone's weights if it has none, and then the learner's own."""
        raise NotImplementedError

    def objective(self, data: Any) -> Objective:
        raise NotImplementedError

    def penalty(self) -> Tensor:
        """The terms that depend on the weights alone. An update adds them once."""
        kernels = [weight.value for weight in self.trainable_weights if weight.name == "kernel"]
        return self.weight_decay * sum(ops.sum(ops.square(kernel)) for kernel in kernels)

    def running_variables(self) -> list[keras.Variable]:
        """Weights that an update sets directly, and not by their gradient."""
        return []

    def get_config(self) -> dict[str, Any]:
        """The description that model files hold too."""
        config = {"learner": parts.describe(self)}
        if self.is_attached:
            settings = dataclasses.asdict(self.preprocessing)
            config["backbone"] = parts.describe(self.backbone)
            config["preprocessing"] = {name: parts.describe(x) for name, x in settings.items()}
            config["origin"] = self.origin.to_json()
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        # Keras skips `build_from_config` for a model that is built, so the weights are made here.
        config = upgrade(config)
        learner = parts.build(config["learner"])
        if not isinstance(learner, cls):
            raise ValueError("it describes no learner")
        if "backbone" in config:
            check_self_contained(config["backbone"])
            preprocessing = Preprocessing(**config["preprocessing"])
            learner.attach(parts.build(config["backbone"]), preprocessing)
            learner.origin = Origin.from_json(config["origin"])
        return learner

    def compile(self, *arguments: Any, **options: Any) -> None:
        """As Keras's. A learner has its own loss, so it needs only the optimiser."""
        self.check_attached()
        super().compile(*arguments, **options)
        self.accuracy_tracker = keras.metrics.Mean("accuracy")

    @tf.autograph.experimental.do_not_convert
    def train_step(self, data: Any) -> dict[str, Tensor]:
        with tf.GradientTape() as tape:
            objective = self.objective(unwrapped(data))
            loss = objective.loss + objective.extra_loss + self.penalty()
            scaled = self.optimizer.scale_loss(loss)
        gradients = tape.gradient(scaled, self.trainable_weights, unconnected_gradients="zero")
        self.optimizer.apply(gradients, self.trainable_weights)
        for variable, value in zip(self.running_variables(), objective.running_values, strict=True):
            variable.assign(value)
        return self._logs(loss, objective.accuracy)

    def _logs(self, loss: Tensor, accuracy: Tensor) -> dict[str, Tensor]:
        """Adds one step to the means of Keras's epoch, and returns those."""
        for metric in self.metrics:
            if metric.name in ("loss", "accuracy"):
                metric.update_state(loss if metric.name == "loss" else accuracy)
        return self.get_metrics_result()
