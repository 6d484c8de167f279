"""MAML (Finn et al., 2017): a few gradient steps on the support set, from a learned start."""

import dataclasses
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from scone_tf.backbones.embedding import Execution
from scone_tf.core import parts
from scone_tf.core.episode import Episode, Tensor
from scone_tf.core.errors import BadSetting, check_choice, check_integer, check_number
from scone_tf.heads.base import cross_entropy, shots_of
from scone_tf.layers.conditioning import ShotConditioning
from scone_tf.layers.context import Modulation, Moments
from scone_tf.layers.dense import Dense
from scone_tf.learners.base import Objective, classification_objective
from scone_tf.learners.conditioned import ConditionedLearner
from scone_tf.learners.metric import MetricLearner


class FastWeights(NamedTuple):
    """What the inner steps change.

    Attributes:
        backbone: Its trained weights by path, but for the FiLM tables.
        films: The vectors mixed from those tables. Steps on the tables themselves would shrink
            as the smoothing spreads over more rows.
        kernel: [size, way].
        bias: [way].
    """

    backbone: dict[str, Tensor]
    films: dict[str, Modulation]
    kernel: Tensor
    bias: Tensor


class GradientLearner(ConditionedLearner):
    """Adapts the backbone and a linear head. Subclasses say where that head starts.

    Args:
        inner_steps: Plain gradient steps on the support's mean cross-entropy, also in evaluation.
        inner_rate: Of those steps.
        first_order: Treat their gradients as constants. `ConditionedLearner` has the others.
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
        penalised_rows: str = "all",
    ) -> None:
        super().__init__(
            conditioning, statistics, train_only, weight_decay, film_penalty, penalised_rows
        )
        check_integer("inner_steps", inner_steps, 0, 200)
        check_number("inner_rate", inner_rate)
        check_choice("first_order", first_order, (True, False))
        if statistics == "running_joint":
            raise BadSetting("Inner steps see no queries. Use statistics = 'running'.")
        self.inner_steps, self.inner_rate, self.first_order = inner_steps, inner_rate, first_order

    def first_head(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The kernel and the bias to start from, given the support's features [count, size]."""
        raise NotImplementedError

    def set_execution(self, execution: Execution) -> None:
        # Recomputed chunks have no second derivative.
        super().set_execution(dataclasses.replace(execution, taped_images=None))

    def adapt(
        self, images: Tensor, labels: Tensor, training: bool = False
    ) -> tuple[FastWeights, Moments]:
        rows = self.conditioning(shots_of(labels), training=training)
        tables = {table.path for table in self.backbone.film_tables()}
        learned = {w.path: w.value for w in self.backbone.trainable_weights if w.path not in tables}

        def embed(weights: dict[str, Tensor], films: dict) -> tuple[Tensor, Moments]:
            # As in training, also when evaluating: the steps take gradients and batch moments.
            return self._embed_support(self.embedder.replacing(weights), images, films, True)

        films = self.backbone.modulations(rows)
        fast = FastWeights(learned, films, *self.first_head(embed(learned, films)[0], labels))
        fast = tf.nest.map_structure(tf.convert_to_tensor, fast)
        for _ in range(self.inner_steps):
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(fast)
                features, _ = embed(fast.backbone, fast.films)
                loss = cross_entropy(features @ fast.kernel + fast.bias, labels)
            gradients = tape.gradient(loss, fast, unconnected_gradients="zero")
            if self.first_order:
                gradients = tf.nest.map_structure(tf.stop_gradient, gradients)
            fast = tf.nest.map_structure(lambda x, g: x - self.inner_rate * g, fast, gradients)
        return fast, embed(fast.backbone, fast.films)[1] if self.statistics == "support" else {}

    def classify(
        self, state: tuple[FastWeights, Moments], images: Tensor, training: bool = False
    ) -> Tensor:
        return self._logits(*state, images, training)[0]

    def objective(self, data: Episode) -> Objective:
        state = self.adapt(data.support_images, data.support_labels, True)
        logits, measured = self._logits(*state, data.query_images, True)
        rows = self.conditioning(shots_of(data.support_labels), training=True)
        return self._completed(classification_objective(logits, data.query_labels), rows, measured)

    def baseline(self) -> MetricLearner:
        return MetricLearner(statistics=self.statistics).baseline()

    def _logits(
        self, fast: FastWeights, moments: Moments, images: Tensor, training: bool
    ) -> tuple[Tensor, Moments]:
        embedder = self.embedder.replacing(fast.backbone)
        features, measured = self._embed_query(embedder, images, fast.films, moments, training)
        return features @ fast.kernel + fast.bias, measured


@parts.register
class Maml(GradientLearner):
    """The head's start is learned, so it has a fixed number of outputs: `way`."""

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
        penalised_rows: str = "all",
    ) -> None:
        super().__init__(
            inner_steps, inner_rate, first_order, conditioning, statistics, train_only,
            weight_decay, film_penalty, penalised_rows,
        )  # fmt: skip
        check_integer("way", way, 2, 10_000)
        self.way = way

    @property
    def title(self) -> str:
        return "First-order MAML" if self.first_order else "MAML"

    @property
    def fixed_way(self) -> int:
        return self.way

    def create_weights(self, rng: np.random.Generator) -> None:
        super().create_weights(rng)
        self.head = Dense("head", self.feature_size, self.way, rng)

    def first_head(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return self.head.kernel.value, self.head.bias.value
