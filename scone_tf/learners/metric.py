"""A backbone, a conditioning and a head: Prototypical Networks, Meta-Baseline and SCONE."""

import collections
import functools
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from keras import ops

from scone_tf.core import parts
from scone_tf.core.episode import Episode, Tensor
from scone_tf.core.errors import BadSetting
from scone_tf.heads.base import Head, shots_of
from scone_tf.heads.centroid import EuclideanHead
from scone_tf.layers.conditioning import ShotConditioning
from scone_tf.layers.context import Moments, Rows
from scone_tf.learners.base import Objective, classification_objective
from scone_tf.learners.conditioned import ConditionedLearner

_FITTED_IMAGES_PER_CLASS = 300  # Bounds the memory of `finish`.


class Adapted(NamedTuple):
    """What a support set leaves for its queries."""

    rows: Rows
    moments: Moments
    head: Any


def check_head(head: Any) -> None:
    if not isinstance(head, Head):
        raise BadSetting("`head` takes an object, such as @CosineHead(). Mind the parentheses.")


@parts.register
class MetricLearner(ConditionedLearner):
    """Classifies queries by comparing their features with the support set's.

    Args:
        head: By default, Prototypical Networks'. `ConditionedLearner` describes the others.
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
        super().__init__(
            conditioning, statistics, train_only, weight_decay, film_penalty, penalised_rows
        )
        self.head = head or EuclideanHead()
        check_head(self.head)

    @property
    def title(self) -> str:
        return self.head.title

    @property
    def fixed_way(self) -> int | None:
        return self.head.fixed_way

    @property
    def fitting_episodes(self) -> int:
        return self.head.fitting_episodes

    def create_weights(self, rng: np.random.Generator) -> None:
        super().create_weights(rng)
        self.head.create_weights(self.feature_size, rng)

    def rate_multipliers(self) -> dict[str, float]:
        return {weight.path: self.head.rate_multiplier for weight in self.head.weights}

    def adapt(self, images: Tensor, labels: Tensor, training: bool = False) -> Adapted:
        rows = self.conditioning(shots_of(labels), training=training)
        features, moments = self._embed_support(self.embedder, images, rows, training)
        return Adapted(rows, moments, self.head.adapt(features, labels))

    def classify(self, state: Adapted, images: Tensor, training: bool = False) -> Tensor:
        features, _ = self._embed_query(self.embedder, images, state.rows, state.moments, training)
        return self.head.classify(state.head, features)

    def objective(self, data: Episode) -> Objective:
        rows = self.conditioning(shots_of(data.support_labels), training=True)
        support, query, measured = self._embed_episode(data, rows, True)
        logits, extra_loss = self.head.training_logits(support, query, data)
        objective = classification_objective(logits, data.query_labels)
        return self._completed(objective._replace(extra_loss=extra_loss), rows, measured)

    def baseline(self) -> "MetricLearner":
        statistics = "frozen" if self.needs_running_statistics else self.statistics
        return MetricLearner(self.head.untrained(), statistics=statistics)

    def calibrate(self, episodes: Iterable[Episode]) -> None:
        self.head.calibrate(
            (support, episode.support_labels, query)
            for episode in episodes
            for support, query in [self._evaluation_features(episode)]
        )

    def finish(self, episodes: Iterable[Episode]) -> None:
        embed = tf.function(self._evaluation_features, autograph=False, reduce_retracing=True)
        classes: dict[tuple[int, int], dict[int, np.ndarray]] = collections.defaultdict(dict)
        for episode in episodes:
            labels = np.concatenate([episode.support_labels, episode.query_labels])
            records = np.concatenate([episode.support_records, episode.query_records])
            class_ids, features = np.asarray(episode.class_ids)[labels], embed(episode)
            for class_id, record, row in zip(
                class_ids, records, np.concatenate(features), strict=True
            ):
                seen = classes[int(episode.source), class_id]
                if len(seen) < _FITTED_IMAGES_PER_CLASS:
                    seen[record] = row.copy()
        self.head.fit_classes([np.stack(list(seen.values())) for seen in classes.values()])

    def evaluation_settings(self) -> dict[str, Any]:
        return super().evaluation_settings() | self.head.evaluation_settings()

    def evaluation_choices(self) -> list[dict[str, Any]]:
        ours, heads = super().evaluation_choices(), self.head.evaluation_choices()
        return [a | b for a in ours for b in heads] or ours or heads

    def choose(self, settings: dict[str, Any]) -> None:
        super().choose(settings)
        self.head.choose(settings)

    def feature_key(self, shots: np.ndarray) -> Hashable | None:
        return self.conditioning.key(shots) if self._images_are_independent(False) else None

    def features(self, images: Tensor, shots: Tensor) -> Tensor:
        return self._embed_support(self.embedder, images, self.conditioning(shots), False)[0]

    def classify_features(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        return self.head.classify(self.head.adapt(support, labels), query)

    def _evaluation_features(self, episode: Episode) -> tuple[Tensor, Tensor]:
        rows = self.conditioning(shots_of(episode.support_labels))
        return self._embed_episode(episode, rows, False)[:2]

    def _embed_episode(
        self, episode: Episode, rows: Tensor, training: bool
    ) -> tuple[Tensor, Tensor, Moments]:
        """The support's features, the queries', and the moments of the last pass that took any."""
        count = ops.shape(episode.support_images)[0]
        embed = functools.partial(self._embed_support, self.embedder)
        if self._images_are_independent(training) or self.statistics == "running_joint":
            images = ops.concatenate([episode.support_images, episode.query_images])
            features, measured = embed(images, rows, training)
            return features[:count], features[count:], measured
        support, moments = embed(episode.support_images, rows, training)
        return support, *self._embed_query(
            self.embedder, episode.query_images, rows, moments, training, count
        )
