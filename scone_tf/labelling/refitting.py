"""Fits a head again and again to examples that change little, as while a person labels."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import tensorflow as tf
from scipy import linalg

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import InputError
from scone_tf.encoding.encoder import Encoder
from scone_tf.heads.base import Head, fitting_signature
from scone_tf.heads.view_ridge import ViewRidgeHead
from scone_tf.labelling import fitting, naming
from scone_tf.labelling.options import Options
from scone_tf.labelling.scorer import Scorer, unit_means
from scone_tf.labelling.validation import Judge
from scone_tf.learners.episodic import AdaptsTo

_ROWS_AT_ONCE = 512
# With fewer examples per feature, the head's own system of examples × examples is quicker.
_LEAST_EXAMPLES_PER_FEATURE = 0.3

# Maps rows, int [count], to their features, float32 [count, size].
Read = Callable[[np.ndarray], np.ndarray]


class RunningScatter:
    """A `heads.view_ridge.Scatter` that is updated by the rows that came, went or changed class.

    Its sums are float64, so that they do not drift however often they are updated.
    """

    def __init__(self, read: Read, size: int) -> None:
        self._read = read
        self._products = np.zeros((size, size), order="F")  # Only its lower triangle is kept.
        self._class_sums: dict[int, np.ndarray] = {}
        self._keys: dict[int, int] = {}

    def update(self, rows: np.ndarray, keys: np.ndarray, classes: np.ndarray) -> None:
        """Makes these the examples. `keys` [count] name their `classes` [way], in any order."""
        old, new = self._keys, dict(zip(rows.tolist(), keys.tolist(), strict=True))
        self._add({row: key for row, key in old.items() if new.get(row) != key}, -1, new)
        self._add({row: key for row, key in new.items() if old.get(row) != key}, 1, old)
        self._keys, self._rows = new, rows

        sums = np.stack([self._class_sums[key] for key in classes.tolist()])
        shots = np.bincount(keys)[classes]
        self._mean = sums.sum(0) / len(rows)
        self._centred_sums = sums - shots[:, None] * self._mean
        squares = np.diag(self._products)
        self.mean = tf.constant(self._mean, tf.float32)
        self.squares = tf.constant(squares, tf.float32)
        self.centred_squares = tf.constant(
            np.maximum(squares - len(rows) * self._mean**2, 0), tf.float32
        )

    def centred(self, positions: Tensor) -> Tensor:
        return self._read(self._rows[np.asarray(positions)]) - self.mean

    def regress(self, factors: Tensor, class_weights: Tensor, ridge: Tensor) -> Tensor:
        """Scaling a feature is the same as scaling its penalty, which leaves the scatter alone."""
        scales, size = np.maximum(np.asarray(factors), 1e-12), len(self._mean)
        system = np.zeros((size, size), np.float32, order="F")
        for start in range(0, size, 128):  # A strip at a time, which stays in the CPU's cache.
            below, strip = slice(start, None), slice(start, start + 128)
            of_mean = np.outer(len(self._rows) * self._mean[strip], self._mean[below]).T
            system[below, strip] = self._products[below, strip] - of_mean
        system[np.diag_indices(size)] += float(ridge) / scales**2
        factor = linalg.cho_factor(system, lower=True, overwrite_a=True, check_finite=False)
        targets = (self._centred_sums.T * np.asarray(class_weights)).astype(np.float32)
        return tf.constant(linalg.cho_solve(factor, targets, check_finite=False).T / scales)

    def _add(self, keys: dict[int, int], sign: int, others: dict[int, int]) -> None:
        """A row that is among the `others` too has only changed its class."""
        rows = np.array(sorted(keys), int)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE].tolist()
            features = self._read(np.array(some)).astype(np.float64)
            for row, each in zip(some, features, strict=True):
                self._class_sums[keys[row]] = self._class_sums.get(keys[row], 0) + sign * each
            moved = features[[row not in others for row in some]]
            if len(moved):
                self._products = linalg.blas.dsyrk(
                    sign, moved.T, 1, self._products, lower=True, overwrite_c=True
                )


def check_can_refit(encoder: Encoder, head: Head) -> None:
    if encoder.learner.adapts_to is AdaptsTo.LABELS:
        raise InputError(
            f"{encoder.learner.title} tunes its features on the labels, so each correction would "
            "embed all images again. Review with another model, and give its table to `predict`."
        )
    if head.transductive:
        raise InputError(
            f"{head.title} is transductive, so it cannot score a page of images alone. Choose "
            "another --head, such as means."
        )


class Refitter:
    """Gives what `Scorer.fit` gives. The default head is spared most of its work.

    The encoder stays as it is, so no label outdates the features that `read` gives.
    """

    def __init__(self, options: Options, encoder: Encoder, head: Head, read: Read) -> None:
        self.options, self.encoder, self.head = options, encoder, head
        self._read, self._size = read, encoder.feature_size
        self._scatter: RunningScatter | None = None
        signature = fitting_signature(self._size, head.reads_names)
        self._traced = tf.function(head.fitted, signature, autograph=False)

    @property
    def takes_untaught(self) -> bool:
        """Whether a class that has only its name is guessed. 'unknown' would reject its images."""
        return self.head.reads_names and not self.options.rejects

    def options_for(self, names: Sequence[str]) -> Options:
        """The settings under which `fitting.fit` has just the classes of these names."""
        if not self.head.reads_names:
            return self.options
        described = naming.described(self.options.classes or (), names)
        return dataclasses.replace(self.options, classes={x: described[x] for x in names})

    def fit(
        self,
        rows: np.ndarray,
        keys: np.ndarray,
        classes: np.ndarray,
        vectors: np.ndarray,
        names: Sequence[str] = (),
    ) -> Scorer:
        """A scorer for the examples in these `rows`, int [count].

        Args:
            keys: int [count], each example's class.
            classes: int [way], those keys in the order of the logits. They are small numbers, which
                stay when other classes come or go.
            vectors: float32 [count, size], the examples' comparable vectors.
            names: Of the classes, for a head that reads them.
        """
        fitting.check_way(self.encoder, self.head, len(classes))
        positions = np.zeros(classes.max() + 1, np.int32)
        positions[classes] = np.arange(len(classes))
        labels = tf.constant(positions[keys])
        means = unit_means(tf.constant(vectors), labels, len(classes))
        if not self._keeps_scatter(len(rows)):
            named = fitting.names_of(self.options, self.encoder, self.head, names)
            state = self._traced(self._read(rows), labels, named)
            return Scorer(self.head, state, means, classes.tolist())
        # Put back only when it is whole, since an update that fails leaves it half done.
        scatter, self._scatter = self._scatter or RunningScatter(self._read, self._size), None
        scatter.update(rows, keys, classes)
        self._scatter = scatter
        state = cast(ViewRidgeHead, self.head).adapt_to_scatter(scatter, labels)
        return Scorer(self.head, state, means, classes.tolist())

    def judge(
        self, rows: np.ndarray, keys: np.ndarray, classes: np.ndarray, vectors: np.ndarray
    ) -> Judge | None:
        """Goes from one fold of these examples to the next by an update, if that is quicker.

        It has sums of its own, so another thread may call `fit` meanwhile.
        """
        if not self._keeps_scatter(len(rows)):
            return None
        other = copy.copy(self)
        other._scatter = None

        def judge(kept: np.ndarray, out: np.ndarray) -> tuple[Tensor, Tensor]:
            scorer = other.fit(rows[kept], keys[kept], classes, vectors[kept])
            return scorer.logits_and_distances(self._read(rows[out]))

        return judge

    def _keeps_scatter(self, count: int) -> bool:
        is_many = count >= _LEAST_EXAMPLES_PER_FEATURE * self._size
        return is_many and type(self.head) is ViewRidgeHead
