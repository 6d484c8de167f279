"""MAML (Finn et al., 2017): a few gradient steps on the support set, from a learned start."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.backbones.embedding import Execution
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting, check_choice, check_integer, check_number
from scone_tf.heads.base import Head, cross_entropy
from scone_tf.heads.centroid import EuclideanHead
from scone_tf.layers.conditioning import ShotConditioning
from scone_tf.layers.context import EncoderState
from scone_tf.layers.dense import Dense
from scone_tf.layers.module import register
from scone_tf.learners.episodic import Adapted, EpisodicLearner


class LinearStart(Head):
    """A linear classifier. `adapt` gives the kernel [size, way] and bias [way] to step from."""

    def classify(self, state: tuple[Tensor, Tensor], features: Tensor) -> Tensor:
        return tf.matmul(features, state[0]) + state[1]

    def untrained(self) -> Head:
        return EuclideanHead()


class _LearnedStart(LinearStart):
    title = "MAML"
    fixed_way: int

    def create_weights(self, feature_size: int, rng: np.random.Generator) -> None:
        self.start = Dense("head", feature_size, self.fixed_way, rng)

    def adapt(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return self.start.kernel.value, self.start.bias.value


class GradientLearner(EpisodicLearner):
    """Takes gradient steps on the backbone and on a linear head, from where that head starts.

    Args:
        inner_steps: Plain gradient steps on the support's mean cross-entropy, also in evaluation.
        inner_rate: The learning rate of those steps.
        first_order: Treat their gradients as constants.
    """

    def __init__(
        self,
        inner_steps: int = 5,
        inner_rate: float = 0.01,
        first_order: bool = False,
        conditioning: ShotConditioning | None = None,
        statistics: str = "running",
        train_only: str | None = None,
        weight_decay: float = 0.0,
        film_penalty: float = 0.0,
        penalised_rows: str = "mixed",
    ) -> None:
        super().__init__(
            self._new_head(), conditioning, statistics, train_only, weight_decay, film_penalty,
            penalised_rows,
        )  # fmt: skip
        check_integer("inner_steps", inner_steps, 0, 200)
        check_number("inner_rate", inner_rate)
        check_choice("first_order", first_order, (True, False))
        if statistics == "running_joint":
            raise BadSetting("Inner steps see no queries. Use statistics = 'running'.")
        self.inner_steps, self.inner_rate, self.first_order = inner_steps, inner_rate, first_order

    @property
    def _own_title(self) -> str:
        return f"First-order {self.head.title}" if self.first_order else self.head.title

    def constrain(self, execution: Execution) -> Execution:
        if execution.xla and not self.first_order:  # Or XLA lacks pooling's second derivative.
            execution = dataclasses.replace(execution, precision="float32")
        # Recomputed chunks have no second derivative.
        return super().constrain(dataclasses.replace(execution, taped_images=None))

    def adapt_encoder(
        self, images: Tensor, labels: Tensor, training: bool = False
    ) -> tuple[EncoderState, None]:
        return self.adapt(images, labels, training).encoder, None

    def adapt(self, images: Tensor, labels: Tensor, training: bool = False) -> Adapted:
        def embed(films: dict, weights: dict) -> Tensor:
            # As in training, also when evaluating: the steps take gradients and batch moments.
            encoder, features = self._with_moments(films, weights, images, True)
            return self.embed(encoder, images, True) if features is None else features

        # Steps on the tables themselves would shrink as the smoothing spreads over more rows.
        films = self._mixed_films(labels, training)
        weights = {w.path: w.value for w in self.backbone.replaceable_weights() if w.trainable}
        fast: Any = (films, weights, self.head.adapt(embed(films, weights), labels))
        fast = tf.nest.map_structure(tf.convert_to_tensor, fast)
        for _ in range(self.inner_steps):
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(fast)
                films, weights, head = fast
                loss = cross_entropy(self.head.classify(head, embed(films, weights)), labels)
            gradients = tape.gradient(loss, fast, unconnected_gradients="zero")
            if self.first_order:
                gradients = tf.nest.map_structure(tf.stop_gradient, gradients)
            fast = tf.nest.map_structure(lambda x, g: x - self.inner_rate * g, fast, gradients)
        films, weights, head = fast
        return Adapted(self._with_moments(films, weights, images, training)[0], head)

    def _new_head(self) -> LinearStart:
        raise NotImplementedError


@register
class Maml(GradientLearner):
    """MAML (Finn et al., 2017): a few gradient steps on the support set adapt all weights.

    The linear head's start is learned, so it has a fixed number of outputs.

        learner = Maml(way=5, inner_steps=5, first_order=True)

    Args:
        way: The number of classes, which every episode must have.
    """

    def __init__(
        self,
        way: int = 5,
        inner_steps: int = 5,
        inner_rate: float = 0.01,
        first_order: bool = False,
        conditioning: ShotConditioning | None = None,
        statistics: str = "running",
        train_only: str | None = None,
        weight_decay: float = 0.0,
        film_penalty: float = 0.0,
        penalised_rows: str = "mixed",
    ) -> None:
        check_integer("way", way, 2, 10_000)
        super().__init__(
            inner_steps, inner_rate, first_order, conditioning, statistics, train_only,
            weight_decay, film_penalty, penalised_rows,
        )  # fmt: skip
        self.way = self.head.fixed_way = way

    def _new_head(self) -> LinearStart:
        return _LearnedStart()
