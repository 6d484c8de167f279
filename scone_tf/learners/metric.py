"""A backbone, a conditioning and a head: Prototypical Networks, Meta-Baseline and SCONE."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from scone_tf import parts
from scone_tf.episode import Episode, Tensor
from scone_tf.errors import InputError, check_choice, check_number
from scone_tf.heads.base import Head, shots_of
from scone_tf.heads.centroid import EuclideanHead
from scone_tf.learners.base import EpisodicLearner, Objective, classification_objective
from scone_tf.nn.conditioning import ShotConditioning
from scone_tf.nn.context import Moments

STATISTICS = ("frozen", "support", "batch")


class Adapted(NamedTuple):
    """What a support set leaves for its queries."""

    rows: Tensor
    moments: Moments
    head: Any


@parts.register
class MetricLearner(EpisodicLearner):
    """Classifies queries by comparing their features with the support set's.

    Args:
        head: By default, Prototypical Networks'.
        conditioning: By default, none.
        statistics: What batch norm uses: pre-training's running statistics ('frozen'); the support
            set's moments, for queries too ('support'); or each set's own ('batch', transductive).
        train_only: 'film' freezes the backbone but for its FiLM tables.
        weight_decay: Times the sum of squares of the trained kernels.
        film_penalty: Times ‖γ - 1‖² + ‖β‖².
        penalised_rows: 'all', as in the paper; or only the episode's 'mixed' vectors, which leaves
            rows that no episode reaches at their pre-trained values.
    """

    def __init__(
        self,
        head: Head | None = None,
        conditioning: ShotConditioning | None = None,
        statistics: str = "frozen",
        train_only: str | None = None,
        weight_decay: float = 0.0,
        film_penalty: float = 0.0,
        penalised_rows: str = "all",
    ) -> None:
        super().__init__(weight_decay)
        check_choice("statistics", statistics, STATISTICS)
        check_choice("train_only", train_only, (None, "film"))
        check_number("film_penalty", film_penalty)
        check_choice("penalised_rows", penalised_rows, ("all", "mixed"))
        self.head, self.conditioning = head or EuclideanHead(), conditioning or ShotConditioning()
        if not isinstance(self.head, Head) or not isinstance(self.conditioning, ShotConditioning):
            raise InputError(
                "`head` and `conditioning` take objects, such as @CosineHead() and "
                "@ShotConditioning(). Mind the parentheses."
            )
        self.statistics, self.train_only = statistics, train_only
        self.film_penalty, self.penalised_rows = film_penalty, penalised_rows

    @property
    def film_rows(self) -> int:
        return self.conditioning.max_shot

    def create_weights(self, rng: np.random.Generator) -> None:
        self.conditioning.create_weights()
        self.head.create_weights(self.embedder.feature_size)
        if self.train_only == "film":
            tables = {table.path for table in self.backbone.film_tables()}
            for weight in self.backbone.weights:
                weight.trainable = weight.path in tables

    def adapt(self, images: Tensor, labels: Tensor, training: bool = False) -> Adapted:
        rows = self.conditioning(shots_of(labels), training=training)
        features, moments = self._embed_support(images, rows, training)
        return Adapted(rows, moments, self.head.adapt(features, labels))

    def classify(self, state: Adapted, images: Tensor, training: bool = False) -> Tensor:
        features = self._embed_query(images, state.rows, state.moments, training)
        return self.head.classify(state.head, features)

    def objective(self, data: Episode) -> Objective:
        rows = self.conditioning(shots_of(data.support_labels), training=True)
        support, query = self._embed_episode(data, rows, True)
        logits = self.classify_features(support, data.support_labels, query)
        objective = classification_objective(logits, data.query_labels)
        if self.penalised_rows == "mixed":
            return objective._replace(extra_loss=self._film_penalty(rows))
        return objective

    def penalty(self) -> Tensor:
        return super().penalty() + (self._film_penalty() if self.penalised_rows == "all" else 0.0)

    def baseline(self) -> "MetricLearner":
        return MetricLearner(parts.copy(self.head), statistics=self.statistics)

    def calibrate(self, episodes: Iterable[Episode]) -> None:
        def embedded(episode: Episode) -> tuple[Tensor, Tensor, Tensor]:
            rows = self.conditioning(shots_of(episode.support_labels))
            support, query = self._embed_episode(episode, rows, False)
            return support, episode.support_labels, query

        self.head.calibrate(map(embedded, episodes))

    def evaluation_settings(self) -> dict[str, Any]:
        return {"smoothing": self.conditioning.eval_smoothing} if self.film_rows > 1 else {}

    def evaluation_choices(self) -> list[dict[str, Any]]:
        candidates = self.conditioning.eval_candidates if self.film_rows > 1 else ()
        return [{"smoothing": smoothing} for smoothing in candidates]

    def choose(self, settings: dict[str, Any]) -> None:
        if "smoothing" in settings:
            self.conditioning.set_eval_smoothing(settings["smoothing"])

    def feature_key(self, shots: np.ndarray) -> Hashable | None:
        return self.conditioning.key(shots) if self._images_are_independent else None

    def features(self, images: Tensor, shots: Tensor) -> Tensor:
        return self._embed_support(images, self.conditioning(shots), False)[0]

    def classify_features(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        return self.head.classify(self.head.adapt(support, labels), query)

    @property
    def _images_are_independent(self) -> bool:
        return self.statistics == "frozen" or not self.backbone.batch_norms()

    def _embed_support(
        self, images: Tensor, rows: Tensor, training: bool
    ) -> tuple[Tensor, Moments]:
        if not self._images_are_independent:
            return self.embedder.with_own_moments(images, rows, training)
        moments = self.backbone.running_moments()
        return self.embedder.with_moments(images, rows, moments, training), {}

    def _embed_query(
        self, images: Tensor, rows: Tensor, moments: Moments, training: bool, taped: Tensor = 0
    ) -> Tensor:
        if self.statistics == "support" and not self._images_are_independent:
            return self.embedder.with_moments(images, rows, moments, training, taped)
        return self._embed_support(images, rows, training)[0]

    def _embed_episode(
        self, episode: Episode, rows: Tensor, training: bool
    ) -> tuple[Tensor, Tensor]:
        count = ops.shape(episode.support_images)[0]
        if self._images_are_independent:
            images = ops.concatenate([episode.support_images, episode.query_images])
            features, _ = self._embed_support(images, rows, training)
            return features[:count], features[count:]
        support, moments = self._embed_support(episode.support_images, rows, training)
        return support, self._embed_query(episode.query_images, rows, moments, training, count)

    def _film_penalty(self, rows: Tensor | None = None) -> Tensor:
        if not self.film_penalty:
            return 0.0
        return self.film_penalty * sum(film.penalty(rows) for film in self.backbone.films())
