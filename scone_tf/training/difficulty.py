"""Weights episodes by their difficulty: the mean cross-entropy of their queries."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.backbones.embedding import PLAIN, Execution
from scone_tf.core.episode import Episode, Tensor
from scone_tf.core.errors import InputError, check_choice, check_integer, check_number
from scone_tf.heads.base import cross_entropy, shots_of
from scone_tf.learners.episodic import EpisodicLearner
from scone_tf.training.optimizer import set_local
from scone_tf.training.schemes import SCHEMES, importance_weight
from scone_tf.training.shape_model import ShapeModel

_LEAST_DEVIATION = 1e-6


@dataclasses.dataclass(frozen=True)
class DifficultySampling:
    """Episodes are drawn as ever, and their losses weighted as if a scheme had drawn them.

    Attributes:
        scheme: 'baseline', 'easy', 'hard', 'curriculum' or 'uniform'.
        frozen_model: A trained run or model that judges the episodes (offline). By default the
            learner's own loss does, with a running mean and variance (online).
        decay: Of those running estimates, per episode.
        warmup_steps: Online, the updates before any weight differs from 1.
        offline_episodes: From which the frozen model's mean and variance are estimated.
        by_shape: Our extension: judge an episode against others of its way and shots.
    """

    scheme: str = "uniform"
    frozen_model: str | None = None
    decay: float = 0.9
    warmup_steps: int = 100
    offline_episodes: int = 1000
    by_shape: bool = False

    def __post_init__(self) -> None:
        check_choice("scheme", self.scheme, SCHEMES)
        check_number("decay", self.decay, 0, 0.99999)
        check_integer("warmup_steps", self.warmup_steps, 0)
        check_integer("offline_episodes", self.offline_episodes, 2)
        check_choice("by_shape", self.by_shape, (True, False))
        if not isinstance(self.frozen_model, str | None):
            raise InputError(f"`frozen_model` is {self.frozen_model!r}. Give a path, in quotes.")
        if self.by_shape and self.frozen_model:
            raise InputError("`by_shape` estimates online. Leave out either it or `frozen_model`.")

    @property
    def title(self) -> str:
        if self.frozen_model:
            return f"{self.scheme}, offline"
        return f"{self.scheme}, by shape" if self.by_shape else self.scheme


class Weighting:
    """The state of a `DifficultySampling` in one stage. Create it in the replicas' scope.

    Args:
        judge: The frozen model's learner, if there is one.

    Attributes:
        variables: All that a checkpoint must hold, by name.
    """

    def __init__(
        self,
        sampling: DifficultySampling,
        steps: int,
        per_update: int,
        judge: EpisodicLearner | None = None,
        judge_execution: Execution = PLAIN,
    ) -> None:
        self._judge_execution = judge_execution
        self._sampling, self._judge, self._planned = sampling, judge, steps * per_update
        self._warmup = 0 if judge else max(sampling.warmup_steps * per_update, 2)
        self.variables = {
            f"difficulty/{name}": tf.Variable(0, dtype=tf.float64, trainable=False)
            for name in ("consumed", "seen", "mean", "variance")
        }
        if sampling.by_shape:
            self.variables |= ShapeModel().variables

    def estimate(self, episodes: Iterable[Episode]) -> None:
        """Offline, fixes the mean and the variance."""
        judged = tf.function(self._judged, autograph=False, reduce_retracing=True)
        found = np.array([judged(episode) for episode in episodes], np.float64)
        self.variables["difficulty/mean"].assign(found.mean())
        self.variables["difficulty/variance"].assign(found.var(ddof=1))

    def estimates(self) -> dict[str, float]:
        mean, variance = (self.variables[f"difficulty/{name}"] for name in ("mean", "variance"))
        return {"difficulty/mean": mean.numpy(), "difficulty/deviation": variance.numpy() ** 0.5}

    def measure(self, data: Any, loss: Tensor) -> Tensor:
        """float32 [3]: the difficulty, the log of the way, and the mean log of the shots."""
        shots = tf.ones([1])
        if isinstance(data, Episode):
            shots = tf.cast(shots_of(data.support_labels), tf.float32)
        way = tf.reduce_sum(tf.ones_like(shots))
        difficulty = self._judged(data) if self._judge else loss
        return tf.stack([difficulty, tf.math.log(way), tf.reduce_mean(tf.math.log(shots))])

    def weigh(self, measures: Iterable[Tensor]) -> Tensor:
        """Maps the `measure`s of consecutive episodes to float32 [count], and learns from them.

        Every replica must call it with the same episodes, so that their copies stay equal.
        """
        consumed, *state = (tf.convert_to_tensor(v) for v in self.variables.values())
        weights = []
        for measure in measures:
            weight, new_state = self._one(consumed, state, *tf.unstack(tf.cast(measure, "float64")))
            # The update will be skipped, and must not leave its NaN in the estimates.
            finite = tf.math.is_finite(measure[0])
            state = [tf.where(finite, new, old) for new, old in zip(new_state, state, strict=True)]
            weights.append(tf.cast(weight, tf.float32))
            consumed += 1
        for variable, value in zip(self.variables.values(), [consumed, *state], strict=True):
            set_local(variable, value)
        return tf.stack(weights)

    def _one(
        self, consumed: Tensor, state: list[Tensor], difficulty: Tensor, *shape: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """An episode's weight from the estimates before it, and the estimates after it."""
        seen, mean, variance, *shape_state = state
        if shape_state:
            difficulty, shape_state = ShapeModel.standardise(shape_state, difficulty, *shape)
        z = (difficulty - mean) / tf.maximum(tf.sqrt(variance), _LEAST_DEVIATION)
        weight = importance_weight(self._sampling.scheme, z, consumed / self._planned)
        weight = tf.where(consumed < self._warmup, tf.ones_like(weight), weight)
        if self._judge:
            return weight, state
        # The first episode sets the mean, and the second the variance.
        mean_decay, variance_decay = (
            self._sampling.decay * tf.cast(seen >= needed, tf.float64) for needed in (1, 2)
        )
        variance = variance_decay * variance + (1 - variance_decay) * tf.square(difficulty - mean)
        mean = mean_decay * mean + (1 - mean_decay) * difficulty
        return weight, [seen + 1, mean, variance, *shape_state]

    def _judged(self, episode: Episode) -> Tensor:
        assert self._judge is not None
        with self._judge_execution.scope():
            return cross_entropy(self._judge.call(episode), episode.query_labels)
