"""Cross-validation on a classifier's own examples, by whole groups. It needs no TensorFlow."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from scone_tf.system import console

# With very many classes only a sample is tested, so that the logits fit in memory.
_MOST_LOGITS, _LEAST_TESTED = 2_000_000, 500

# Fits to the examples at the first positions, and gives the logits and the distances of those at
# the second, both [count, way].
Judge = Callable[[np.ndarray, np.ndarray], tuple[Any, Any]]


@dataclasses.dataclass(frozen=True)
class OutOfFold:
    """How examples fare with a classifier that was fitted without their group.

    Attributes:
        positions: int [count], among all examples.
        labels: int32 [count].
        logits: float32 [count, way].
        all_distances: float32 [count, way], to each class's mean.
        weights: [count]. The examples of one class and one group weigh 1 together.
        folds: int [count], the fit that left each out.
    """

    positions: np.ndarray
    labels: np.ndarray
    logits: np.ndarray
    all_distances: np.ndarray
    weights: np.ndarray
    folds: np.ndarray

    @property
    def distances(self) -> np.ndarray:
        """To the nearest mean, float32 [count]."""
        return self.all_distances.min(1)

    @property
    def is_right(self) -> np.ndarray:
        return self.logits.argmax(1) == self.labels

    @property
    def independent(self) -> int:
        """How many independent examples these results are worth."""
        return round(self.weights.sum())

    def of(self, some: np.ndarray) -> Self:
        """The results that a mask, bool [count], selects."""
        return type(self)(*(column[some] for column in vars(self).values()))


def affordable(positions: np.ndarray, way: int) -> np.ndarray:
    """All of `positions`, or as even a sample as can have a number for every class."""
    count = min(len(positions), max(_MOST_LOGITS // way, _LEAST_TESTED))
    return positions[np.linspace(0, len(positions) - 1, count).round().astype(int)]


def folds_of(
    labels: np.ndarray, groups: np.ndarray, is_testable: np.ndarray, most_folds: int
) -> np.ndarray:
    """int [count]: the fold of each example's group, or -1 for a group that is never left out.

    The groups are dealt in turn, class by class. scikit-learn's `StratifiedGroupKFold` refuses
    more folds than the largest class has examples, which is the usual case here.
    """
    cells = np.unique(np.stack([labels, groups]), axis=1)
    has_other_group = np.bincount(cells[0])[labels] > 1
    order = np.argsort(labels, kind="stable")
    order = affordable(order[(is_testable & has_other_group)[order]], labels.max() + 1)
    dealt = list(dict.fromkeys(groups[order].tolist()))
    by_group = np.full(groups.max() + 1, -1)
    by_group[dealt] = np.arange(len(dealt)) % most_folds
    return by_group[groups]


def out_of_fold(
    labels: np.ndarray,
    judge: Judge,
    most_folds: int,
    groups: np.ndarray | None = None,
    is_testable: np.ndarray | None = None,
    before_fold: Callable[[], None] | None = None,
    way: int | None = None,
) -> OutOfFold:
    """Leaves the examples out in turn. All arrays are [count].

    Args:
        labels: int32, from 0 to way - 1.
        groups: Integers from 0 on. By default each example is a group.
        is_testable: Whether a label is a person's. By default all are.
        before_fold: Called before each fit. It may raise, to end the work.
        way: How many classes there are, if the last ones have no examples.
    """
    way = way or labels.max() + 1
    groups = np.arange(len(labels)) if groups is None else groups
    is_testable = np.ones(len(labels), bool) if is_testable is None else is_testable
    folds = folds_of(labels, groups, is_testable, most_folds) if len(labels) else labels
    count = folds.max(initial=-1) + 1
    found = [(np.zeros(0, int), *np.zeros((2, 0, way), np.float32))]
    with console.progress("Leaving examples out", count, "fit", leave=False) as bar:
        for fold in range(count):
            if before_fold:
                before_fold()
            # A class that lies wholly in this fold stays, since the head needs every class.
            is_out = (folds == fold) & np.isin(labels, labels[folds != fold])
            tested = affordable(np.flatnonzero(is_out & is_testable), way * count)
            if len(tested):
                found.append((tested, *judge(np.flatnonzero(~is_out), tested)))
            bar.update()
    positions, logits, distances = map(np.concatenate, zip(*found, strict=True))
    cells = groups[positions].astype(np.int64) * way + labels[positions]
    _, cell, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    return OutOfFold(
        positions, labels[positions], logits, distances, 1 / sizes[cell], folds[positions]
    )
