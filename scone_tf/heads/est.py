"""EST (Cao, Law and Fidler, 2020): prototypes in a subspace that separates the training classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting, check_integer, check_number
from scone_tf.heads.base import Head
from scone_tf.heads.centroid import EuclideanHead, class_means
from scone_tf.layers.module import register


@register
class EstHead(EuclideanHead):
    """Projects features on the leading eigenvectors of Σ(means) - ρ Σ(within a class).

    Until the backbone is final it projects nothing away, so it trains as `EuclideanHead` does.

        learner = MetricLearner(head=EstHead(dimensions=60))

    Args:
        scale: As `EuclideanHead`'s.
        rho: The weight of the variance within classes.
        dimensions: How many to keep. It cannot exceed the size of the features.
        rho_candidates: With `kept_candidates`, what to choose among on validation.
        kept_candidates: Shares of the features' dimensions.
        fitting_episodes: Training episodes whose images stand for the training classes.
    """

    title = "EST"

    def __init__(
        self,
        scale: float | str = 1.0,
        rho: float = 1e-3,
        dimensions: int = 120,
        rho_candidates: Sequence[float] = (),
        kept_candidates: Sequence[float] = (),
        fitting_episodes: int = 1000,
    ) -> None:
        super().__init__(scale)
        check_integer("dimensions", dimensions)
        check_integer("fitting_episodes", fitting_episodes)
        if not all(isinstance(given, list | tuple) for given in (rho_candidates, kept_candidates)):
            raise BadSetting("`rho_candidates` and `kept_candidates` take lists of numbers.")
        for value in (rho, *rho_candidates):
            check_number("rho", value)
        for value in kept_candidates:
            check_number("kept_candidates", value, 0, 1)
        self.rho, self.dimensions, self.fitting_episodes = rho, dimensions, fitting_episodes
        self.rho_candidates, self.kept_candidates = tuple(rho_candidates), tuple(kept_candidates)

    def create_weights(self, feature_size: int, rng: np.random.Generator) -> None:
        super().create_weights(feature_size, rng)
        # Square, with zeros for what is dropped, so that another choice needs no new trace.
        self.projection = self.new_weight("projection", np.eye(feature_size), trainable=False)
        self.dimensions = min(self.dimensions, feature_size)

    def fit_classes(self, classes: list[np.ndarray]) -> None:
        # In float64, since ρ can be 1e-9.
        means = np.array([features.mean(0, np.float64) for features in classes])
        self._between = np.cov(means.T, bias=True)
        self._within = sum(np.cov(features.T, bias=True) for features in classes) / len(classes)
        self.choose({})

    def evaluation_settings(self) -> dict[str, Any]:
        return {"rho": self.rho, "dimensions": self.dimensions}

    def evaluation_choices(self) -> list[dict[str, Any]]:
        sizes = [max(round(share * self.projection.shape[0]), 1) for share in self.kept_candidates]
        return [
            {"rho": rho, "dimensions": dimensions}
            for rho in self.rho_candidates or [self.rho]
            for dimensions in dict.fromkeys(sizes or [self.dimensions])
        ]

    def choose(self, settings: dict[str, Any]) -> None:
        self.rho = settings.get("rho", self.rho)
        self.dimensions = settings.get("dimensions", self.dimensions)
        vectors = np.linalg.eigh(self._between - self.rho * self._within).eigenvectors[:, ::-1]
        kept = np.arange(len(vectors)) < self.dimensions
        self.projection.assign((vectors * kept).astype(np.float32))

    def adapt(self, features: Tensor, labels: Tensor) -> Tensor:
        return ops.matmul(class_means(features, labels), self.projection.value)

    def classify(self, state: Tensor, features: Tensor) -> Tensor:
        return super().classify(state, ops.matmul(features, self.projection.value))

    def untrained(self) -> Head:
        return EuclideanHead(self.scale)
