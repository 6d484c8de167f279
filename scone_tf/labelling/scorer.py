"""From features to probabilities and distances."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import InputError
from scone_tf.heads.base import Head, unit_length
from scone_tf.labelling.prediction import Scores, is_unknown

_CHECKED_EXAMPLES = 8
_NUMBERS_AT_ONCE = 1 << 22


def _parts(features: np.ndarray, whole: bool = False) -> Iterator[Tensor]:
    """Consecutive rows, so that memory stays bounded. There is always a part, if an empty one."""
    rows = max(len(features) if whole else _NUMBERS_AT_ONCE // features.shape[1], 1)
    for start in range(0, max(len(features), 1), rows):
        yield tf.constant(features[start : start + rows], tf.float32)


def comparable(head: Head, features: np.ndarray) -> np.ndarray:
    """The unit vectors, float32 [count, size], whose cosines say how alike two images are."""
    return np.concatenate([head.comparable(part) for part in _parts(features)])


def unit_means(vectors: Tensor, labels: Tensor, way: Tensor) -> Tensor:
    """[way, size], for comparable vectors [count, size] and their labels [count]."""
    return unit_length(tf.math.unsorted_segment_sum(vectors, labels, way))


class Ranked(NamedTuple):
    """Each image's best class, its probability, its lead, and the image's distance; all [count]."""

    best: np.ndarray
    scores: np.ndarray
    margins: np.ndarray
    distances: np.ndarray


@dataclasses.dataclass(frozen=True)
class Scorer:
    """A head that has been fitted to examples.

    Attributes:
        state: What the head's `adapt` gave.
        means: float32 [way, size], each class's unit mean of comparable vectors. It is zero for a
            class without examples.
        classes: Their names, in the order of the logits.
        factor: On the logits: one over the temperature.
        limit: The distance to the nearest mean beyond which an image is of no class.
    """

    head: Head
    state: Any
    means: Tensor
    classes: Sequence[Any] = ()
    factor: float = 1.0
    limit: float = math.inf

    @classmethod
    def fit(
        cls,
        head: Head,
        features: Tensor,
        labels: Tensor,
        classes: Sequence[Any] = (),
        state: Any = None,
        names: Tensor | None = None,
    ) -> Self:
        """Adapts the head to features [count, size] and labels [count], unless `state` is known.

        Args:
            names: As for `Head.adapt_to_names`, if the head reads them.
        """
        features, labels = tf.convert_to_tensor(features), tf.convert_to_tensor(labels)
        way = tf.reduce_max(labels) + 1 if names is None else tf.shape(names)[0]
        means = unit_means(head.comparable(features), labels, way)
        state = head.fitted(features, labels, names) if state is None else state
        return cls(head, state, means, classes)

    def needs_rest(self, features: np.ndarray) -> np.ndarray:
        """For `Encoder.with_shortcut`."""
        return np.asarray(self.head.needs_rest(self.state, tf.constant(features)))

    def logits_and_distances(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The logits before the factor, and the cosine distances to the means; [count, way]."""
        features = tf.convert_to_tensor(features)
        distances = self.distances(self.head.comparable(features))
        return self.head.classify(self.state, features), distances

    def distances(self, vectors: Tensor) -> Tensor:
        """From comparable vectors to each class's mean, [count, way]."""
        return tf.maximum(1 - tf.matmul(vectors, self.means, transpose_b=True), 0)

    def outputs(self, features: Tensor) -> dict[str, Tensor]:
        """The fields of `Scores`, as ops that can be traced."""
        logits, distances = self.logits_and_distances(features)
        return {
            "logits": self.factor * logits,
            "distance": tf.reduce_min(distances, 1),
            "vectors": self.head.comparable(features),
        }

    def decide(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For exports: probabilities [count, way], and the distance and `is_unknown`, [count]."""
        outputs = self.outputs(features)
        distance = outputs["distance"]
        return tf.nn.softmax(outputs["logits"]), distance, is_unknown(distance, self.limit)

    def scores(self, features: np.ndarray) -> Scores:
        outputs = self.outputs(tf.constant(features, tf.float32))
        return Scores(**{name: value.numpy() for name, value in outputs.items()})

    def rank(self, features: np.ndarray) -> Ranked:
        """For a pile of any size, since it keeps nothing as large as count × way."""
        found = []
        for part in _parts(features, whole=self.head.transductive):
            scores = self.scores(part.numpy())
            found.append(
                (scores.best, scores.probabilities.max(1), scores.margins, scores.distance)
            )
        return Ranked(*map(np.concatenate, zip(*found, strict=True)))

    def check_transductive(self, features: np.ndarray) -> None:
        """Refuses a head that claims to treat each query alone, but does not."""
        if self.head.transductive or not len(features):
            return
        some = tf.constant(features[:: max(len(features) // _CHECKED_EXAMPLES, 1)])
        together = np.asarray(self.head.classify(self.state, some))
        alone = np.concatenate([self.head.classify(self.state, x) for x in (some[:1], some[-1:])])
        tolerance = 1e-3 * np.abs(together[np.isfinite(together)]).max(initial=1e-3)
        if not np.allclose(alone, together[[0, -1]], 0, tolerance):
            raise InputError(
                f"{self.head.title} scores an image differently alone and among others. If that "
                "is meant, set `transductive = True` on its class."
            )
