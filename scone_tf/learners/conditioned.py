"""What all shot-conditioned learners share: the FiLM rows, their penalty, the batch-norm modes."""

from typing import Any

import keras
import numpy as np

from scone_tf.backbones.embedding import Embedder
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting, check_choice, check_number
from scone_tf.layers.conditioning import ShotConditioning
from scone_tf.layers.context import Moments, Rows
from scone_tf.learners.base import EpisodicLearner, Objective

STATISTICS = ("frozen", "support", "batch", "running", "running_joint")
MOMENTUM = 0.9


class ConditionedLearner(EpisodicLearner):
    """A learner whose backbone's FiLM rows are mixed by the episode's shots.

    Args:
        conditioning: By default, none.
        statistics: What batch norm uses: pre-training's running statistics ('frozen'); the support
            set's moments, for queries too ('support'); each set's own ('batch', transductive); or,
            as ordinary batch norm, running averages of what training measured: each set's own
            moments ('running'), or both sets' together ('running_joint').
        train_only: 'film' freezes the backbone but for its FiLM tables.
        weight_decay: Times the sum of squares of the trained kernels.
        film_penalty: Times ‖γ - 1‖² + ‖β‖².
        penalised_rows: 'all', as in the paper; or only the episode's 'mixed' vectors, which leaves
            rows that no episode reaches at their pre-trained values.
    """

    def __init__(
        self,
        conditioning: ShotConditioning | None,
        statistics: str,
        train_only: str | None,
        weight_decay: float,
        film_penalty: float,
        penalised_rows: str,
    ) -> None:
        super().__init__(weight_decay)
        check_choice("statistics", statistics, STATISTICS)
        check_choice("train_only", train_only, (None, "film"))
        check_number("film_penalty", film_penalty)
        check_choice("penalised_rows", penalised_rows, ("all", "mixed"))
        self.conditioning = conditioning or ShotConditioning()
        if not isinstance(self.conditioning, ShotConditioning):
            raise BadSetting(
                "`conditioning` takes an object, such as @ShotConditioning(). Mind the parentheses."
            )
        self.statistics, self.train_only = statistics, train_only
        self.film_penalty, self.penalised_rows = film_penalty, penalised_rows

    @property
    def film_rows(self) -> int:
        return self.conditioning.rows

    @property
    def max_shot(self) -> int:
        return self.conditioning.max_shot

    def create_weights(self, rng: np.random.Generator) -> None:
        self.conditioning.create_weights()
        if self.train_only == "film":
            tables = {table.path for table in self.backbone.film_tables()}
            for weight in self.backbone.weights:
                weight.trainable = weight.path in tables

    def penalty(self) -> Tensor:
        return super().penalty() + (self._film_penalty() if self.penalised_rows == "all" else 0.0)

    def running_variables(self) -> list[keras.Variable]:
        return self.backbone.running_variables() if self.statistics.startswith("running") else []

    def evaluation_settings(self) -> dict[str, Any]:
        return self.conditioning.evaluation_settings()

    def evaluation_choices(self) -> list[dict[str, Any]]:
        candidates = self.conditioning.eval_candidates if self.film_rows > 1 else ()
        return [{"smoothing": smoothing} for smoothing in candidates]

    def choose(self, settings: dict[str, Any]) -> None:
        if "smoothing" in settings:
            self.conditioning.set_eval_smoothing(settings["smoothing"])

    def _images_are_independent(self, training: bool) -> bool:
        if self.statistics == "frozen" or not self.backbone.batch_norms():
            return True
        return self.needs_running_statistics and not training

    def _embed_support(
        self, embedder: Embedder, images: Tensor, rows: Rows, training: bool
    ) -> tuple[Tensor, Moments]:
        """The features [count, size], and the moments that were measured, if any."""
        if not self._images_are_independent(training):
            return embedder.with_own_moments(images, rows, training)
        return embedder.with_moments(images, rows, self.backbone.running_moments(), training), {}

    def _embed_query(
        self,
        embedder: Embedder,
        images: Tensor,
        rows: Rows,
        moments: Moments,
        training: bool,
        taped: Tensor = 0,
    ) -> tuple[Tensor, Moments]:
        """As `_embed_support`, given the support set's `moments`."""
        if self.statistics == "support" and not self._images_are_independent(training):
            return embedder.with_moments(images, rows, moments, training, taped), {}
        return self._embed_support(embedder, images, rows, training)

    def _completed(self, objective: Objective, rows: Tensor, measured: Moments) -> Objective:
        """Adds the penalty on the mixed rows, and the running statistics' next values."""
        if self.penalised_rows == "mixed":
            extra_loss = objective.extra_loss + self._film_penalty(rows)
            objective = objective._replace(extra_loss=extra_loss)
        if self.running_variables():
            values = self.backbone.running_values(measured, MOMENTUM)
            objective = objective._replace(running_values=values)
        return objective

    def _film_penalty(self, rows: Tensor | None = None) -> Tensor:
        if not self.film_penalty:
            return 0.0
        return self.film_penalty * sum(film.penalty(rows) for film in self.backbone.films())
