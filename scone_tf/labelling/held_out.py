"""Judges a classifier on its own examples, by leaving some out at a time."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.heads.base import Head
from scone_tf.heads.logistic import LogisticHead
from scone_tf.heads.view_ridge import ViewRidgeHead
from scone_tf.labelling.decision import Decision
from scone_tf.labelling.features import Featurizer
from scone_tf.system import console

# Up to this many examples, each is left out alone. Beyond, the total work stays about the same.
_ONE_AT_A_TIME = 500
_ONE_AT_A_TIME_IF_SLOW = 50
_LEAST_ROUNDS = 10
# With very many classes only a sample is tested, so that the logits fit in memory.
_MOST_LOGITS, _LEAST_TESTED = 2_000_000, 500
_FEW_ROUNDS = 5  # Where a round tunes the encoder, or the head needs many queries at once.

# Maps the positions of the kept and of the left-out examples to the latter's logits and distances.
Judge = Callable[[np.ndarray, np.ndarray], tuple[Tensor, Tensor]]


@dataclasses.dataclass(frozen=True)
class HeldOut:
    """How examples fare with a classifier that was fitted without them.

    Attributes:
        positions: int [count], among all examples. A class's only example cannot be left out.
        labels: int32 [count].
        logits: float32 [count, way].
        all_distances: float32 [count, way], to each class's mean.
        rounds: The number of fits.
    """

    positions: np.ndarray
    labels: np.ndarray
    logits: np.ndarray
    all_distances: np.ndarray
    rounds: int

    @property
    def distances(self) -> np.ndarray:
        """To the nearest mean, float32 [count]."""
        return self.all_distances.min(1)

    def of(self, some: np.ndarray) -> "HeldOut":
        """The results that a mask, bool [count], selects."""
        columns = self.positions, self.labels, self.logits, self.all_distances
        positions, labels, logits, distances = (column[some] for column in columns)
        return HeldOut(positions, labels, logits, distances, self.rounds)


class CrossValidator:
    """Refits only the head. It traces that once, for supports of any size."""

    def __init__(self, head: Head, feature_size: int) -> None:
        def judge(features: Tensor, labels: Tensor, left_out: Tensor) -> tuple[Tensor, Tensor]:
            return Decision.fit(head, features, labels).logits_and_distances(left_out)

        vectors = tf.TensorSpec([None, feature_size])
        signature = [vectors, tf.TensorSpec([None], tf.int32), vectors]
        self.judge, self._head = tf.function(judge, signature, autograph=False), head

    def __call__(self, features: np.ndarray, labels: np.ndarray) -> HeldOut:
        slow = isinstance(self._head, LogisticHead | ViewRidgeHead)
        most, count = _ONE_AT_A_TIME_IF_SLOW if slow else _ONE_AT_A_TIME, len(_testable(labels))
        rounds = max(most**2 // max(count, 1), _LEAST_ROUNDS)
        return leave_out(
            labels,
            _few_rounds(self._head, labels) if self._head.transductive else rounds,
            lambda kept, out: self.judge(features[kept], labels[kept], features[out]),
        )


def by_refitting(head: Head, features: np.ndarray, labels: np.ndarray) -> HeldOut:
    return CrossValidator(head, features.shape[1])(features, labels)


def by_adapting(
    featurizer: Featurizer, head: Head, pixels: Sequence[np.ndarray], labels: np.ndarray
) -> HeldOut:
    """Tunes the encoder again in each round, so that it has not seen the left-out labels."""

    def judge(kept: np.ndarray, out: np.ndarray) -> tuple[Tensor, Tensor]:
        encoder, state = featurizer.adapt([pixels[i] for i in kept], labels[kept])
        features = featurizer.embed_examples(pixels, encoder)
        tuned = state if head is featurizer.learner.head else None
        decision = Decision.fit(head, tf.constant(features[kept]), tf.constant(labels[kept]), tuned)
        return decision.logits_and_distances(features[out])

    return leave_out(labels, _few_rounds(head, labels), judge)


def affordable(positions: np.ndarray, way: int) -> np.ndarray:
    """All of `positions`, or as even a sample as can have a number for every class."""
    count = min(len(positions), max(_MOST_LOGITS // way, _LEAST_TESTED))
    return positions[np.linspace(0, len(positions) - 1, count).round().astype(int)]


def _testable(labels: np.ndarray) -> np.ndarray:
    """The positions of the examples whose class has another, class by class."""
    order = np.argsort(labels, kind="stable")
    return affordable(order[np.bincount(labels)[labels[order]] > 1], labels.max() + 1)


def _few_rounds(head: Head, labels: np.ndarray) -> int:
    if not head.transductive:
        return _FEW_ROUNDS
    shots = np.bincount(labels)  # Its queries should hold every class, as the real ones will.
    return int(shots[shots > 1].min(initial=_FEW_ROUNDS))


def leave_out(labels: np.ndarray, rounds: int, judge: Judge) -> HeldOut:
    order = _testable(labels)
    rounds = min(rounds, len(order))
    logits, distances = np.zeros((2, len(order), labels.max() + 1), np.float32)
    with console.progress("Leaving examples out", rounds, "fit", leave=False) as bar:
        for start in range(rounds):
            out = order[start::rounds]  # Dealt in turn, so every class keeps an example.
            kept = np.delete(np.arange(len(labels)), out)
            logits[start::rounds], distances[start::rounds] = judge(kept, out)
            bar.update()
    return HeldOut(order, labels[order], logits, distances, rounds)
