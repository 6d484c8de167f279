"""What a classifier says about images. It needs no TensorFlow."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.core.reading import Reading
from scone_tf.encoding.pixels import Encoded
from scone_tf.images.notes import Note
from scone_tf.items.item import NO_CLASS, UNKNOWN, Item
from scone_tf.labelling.options import Options
from scone_tf.labelling.report import Report


def is_unknown(distance: Any, limit: float) -> Any:
    """Whether images are of no class, for a number, an array or a tensor of distances."""
    return distance > limit


def check_can_reject(options: Options, classes: Iterable[Any], untaught: Sequence[Any]) -> None:
    """`untaught` are those of the classes that have no examples."""
    if options.rejects and untaught:
        raise InputError(
            f"{UNKNOWN!r} goes by the distance to the examples, but {untaught[0]!r} has none. Give "
            "each class an example, or leave --unknown out and list a class for the other images."
        )
    if options.rejects and UNKNOWN in classes:
        raise InputError(f"{UNKNOWN!r} is the answer for no class, and also a class. Rename it.")


@dataclasses.dataclass(frozen=True)
class Prediction:
    """One image's result. An unreadable image has only an `error`, and a blank one only `notes`.

    Attributes:
        label: The best class, or 'unknown'.
        score: The best class's probability.
        distance: The cosine distance, from 0 to 2, to the nearest class's mean.
        top: The best classes and their probabilities, in descending order.
        probabilities: float32 [way], in the order of the classifier's `classes_`.
        error: Why the image gave no picture.
        notes: How the model's picture may differ from yours, each with a `kind` and a `text`.
    """

    label: Any = None
    score: float = float("nan")
    distance: float = float("nan")
    top: tuple[tuple[Any, float], ...] = ()
    probabilities: np.ndarray | None = dataclasses.field(default=None, repr=False, compare=False)
    error: str | None = None
    notes: tuple[Note, ...] = ()


class Result(NamedTuple):
    """An item with its digest, its prediction, and its comparable vector if it got a label."""

    item: Item
    prediction: Prediction
    vector: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class Scores:
    """A scorer's results for several images.

    Attributes:
        logits: float32 [count, way], at the fitted temperature.
        distance: float32 [count], to the nearest class's mean.
        vectors: float32 [count, size], the unit vectors that distances are measured on.
    """

    logits: np.ndarray
    distance: np.ndarray
    vectors: np.ndarray

    @functools.cached_property
    def probabilities(self) -> np.ndarray:
        """float32 [count, way]. SciPy's softmax takes longer to import than one image to label."""
        odds = np.exp(self.logits - self.logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    @property
    def best(self) -> np.ndarray:
        return self.logits.argmax(1)

    @property
    def margins(self) -> np.ndarray:
        """The lead of each image's best logit over its next, [count]."""
        second, first = np.partition(self.logits, -2, axis=1)[:, -2:].T
        return first - second

    def prediction(
        self,
        row: int,
        classes: Sequence[Any],
        limit: float,
        top_k: int,
        notes: tuple[Note, ...] = (),
    ) -> Prediction:
        """One image's result. Its label is `NO_CLASS` at a distance beyond the `limit`."""
        probabilities, distance = self.probabilities[row], float(self.distance[row])
        order = np.argsort(-probabilities, kind="stable")[:top_k]
        top = tuple((classes[i], float(probabilities[i])) for i in order)
        label = NO_CLASS if is_unknown(distance, limit) else top[0][0]
        return Prediction(label, top[0][1], distance, top, probabilities, notes=notes)


@dataclasses.dataclass(frozen=True)
class Predictor:
    """A classifier at work, whether TensorFlow runs it or a form that was compiled from it.

    Attributes:
        labelled: The examples, and the images that a person has put in no class.
        encode: As `Encoder.encode_batches`.
        scores: As `Scorer.scores`.
        is_transductive: Whether `scores` must see all images together.
    """

    options: Options
    report: Report
    labelled: Sequence[Item]
    reading: Reading
    encode: Callable[[Iterable[Item]], Iterator[list[Encoded]]]
    scores: Callable[[np.ndarray], Scores]
    is_transductive: bool = False

    def predict(self, items: Iterable[Item], top_k: int = 1) -> Iterator[Result]:
        """Yields each item's result, in order."""
        return itertools.chain.from_iterable(self.predict_batches(items, top_k))

    def predict_batches(self, items: Iterable[Item], top_k: int = 1) -> Iterator[list[Result]]:
        """As `predict`, but all results that are ready come together."""
        classes, limit = self.report.classes, self.options.limit(self.report.max_distance)
        check_can_reject(self.options, classes, self.report.untaught)
        batches = self.encode(items)
        if self.is_transductive:
            batches = iter([list(itertools.chain.from_iterable(batches))])
        for batch in batches:
            results = [Result(x.item, Prediction(error=x.error, notes=x.notes)) for x in batch]
            scored = {i: each for i, each in enumerate(batch) if self.report.can_label(each)}
            if scored:
                scores = self.scores(np.stack([np.asarray(x.features) for x in scored.values()]))
            for row, (position, each) in enumerate(scored.items()):
                prediction = scores.prediction(row, classes, limit, top_k, each.notes)
                results[position] = Result(each.item, prediction, scores.vectors[row])
            yield results
