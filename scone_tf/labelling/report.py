"""What the examples say about a classifier: its accuracy, its temperature and its limit.

It needs no TensorFlow. SciPy and scikit-learn are imported late, since they take longer to import
than a saved classifier takes for one image.
"""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from scone_tf.encoding.pixels import Encoded
from scone_tf.labelling.validation import OutOfFold
from scone_tf.system import console

LEAST_FOR_TEMPERATURE = 10
_POOR_ACCURACY = 80
_MOSTLY_MISSED = 50
_POOR_SEPARATION = 75
_LEAST_UNBIASED_SHOT = 5
# These three were chosen on Caltech-101, by experiments/predict/choose.py at commit 7559951.
_ASSUMED_ERRORS = 0.1
_UNKNOWN_LIMIT_POSITION = 0.6
_ONE_SHOT_LIMIT_RATIO = 0.85


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    """What a classifier's own examples say about it. `str` of it gives sentences.

    Attributes:
        shots: Each class and its number of examples.
        accepted: How many of those are accepted guesses, which are never tested.
        blank: How many are blank. Only then does a blank image get a class.
        tested: How many independent examples were classified without their group among the
            examples. Those of one class and one group count as one.
        rounds: The fits that this took. Below `tested`, several were left out at a time.
        accuracy: Of those, in percent; None if there were none. It is not the pile's accuracy.
        interval: Its 95% interval, in percent.
        class_accuracies: Each tested class and its accuracy.
        confusions: Two classes and how often either was taken for the other, most often first.
        splits: The name of each split that was not learnt from, its images, and how many of them
            were right.
        has_temperature: Whether the scores were fitted to the tested examples.
        calibrated: False, since examples cannot show that. An audit of the pile can.
        max_distance: The examples' own limit for 'unknown'.
        rejected: The percentage of the tested examples that lie beyond it.
        separation: How often, in percent, an image of no class would be further from the classes
            than one of them, judged by the examples. At 50, 'unknown' is chance.
        near_copies: Pairs of the first example of a burst, and another that is nearly that picture.
        copy_distance: The distance within which two images are near copies.
    """

    shots: Sequence[tuple[Any, int]]
    accepted: int = 0
    blank: int = 0
    tested: int = 0
    rounds: int = 0
    accuracy: float | None = None
    interval: Sequence[float] = ()
    class_accuracies: Sequence[tuple[Any, float]] = ()
    confusions: Sequence[tuple[Any, Any, int]] = ()
    splits: Sequence[tuple[str, int, int]] = ()
    has_temperature: bool = False
    calibrated: bool = False
    max_distance: float
    rejected: float | None = None
    separation: float | None = None
    near_copies: Sequence[tuple[str, str]] = ()
    copy_distance: float = 0.0

    def __post_init__(self) -> None:
        # So a report that was read from JSON equals the one that was written.
        for name in ("shots", "class_accuracies", "confusions", "splits", "near_copies"):
            object.__setattr__(self, name, [tuple(row) for row in getattr(self, name)])
        object.__setattr__(self, "interval", tuple(self.interval))

    @classmethod
    def of(
        cls, classes: Sequence[Any], labels: np.ndarray, held: OutOfFold, limit: float, **more: Any
    ) -> Self:
        """Sums up the results of cross-validation. `more` has the fields that they do not tell."""
        from sklearn import metrics

        shots = list(
            zip(classes, np.bincount(labels, minlength=len(classes)).tolist(), strict=True)
        )
        if not held.independent:
            return cls(shots=shots, max_distance=limit, **more)
        is_right, weights = held.is_right, held.weights
        accuracy = float(np.average(is_right, weights=weights))
        right, tested = (np.bincount(held.labels, each) for each in (is_right * weights, weights))
        mistakes = np.sort([held.labels[~is_right], held.logits.argmax(1)[~is_right]], axis=0)
        pairs: collections.Counter = collections.Counter()
        for first, second, weight in zip(*mistakes.tolist(), weights[~is_right], strict=True):
            pairs[first, second] += weight
        strangers = _to_other_classes(held.all_distances, held.labels)
        is_stranger = np.repeat([False, True], len(strangers))
        separation = metrics.roc_auc_score(is_stranger, np.r_[held.distances, strangers])
        return cls(
            shots=shots,
            tested=held.independent,
            rounds=len(np.unique(held.folds)),
            accuracy=100 * accuracy,
            interval=interval(accuracy, held.independent),
            class_accuracies=[
                (classes[label], 100 * float(right[label] / tested[label]))
                for label in np.unique(held.labels)
            ],
            confusions=[
                (classes[a], classes[b], max(round(times), 1))
                for (a, b), times in pairs.most_common()
            ],
            has_temperature=held.independent >= LEAST_FOR_TEMPERATURE,
            max_distance=limit,
            rejected=100 * float(np.average(held.distances > limit, weights=weights)),
            separation=100 * float(separation),
            **more,
        )

    @property
    def classes(self) -> list[Any]:
        return [name for name, _ in self.shots]

    @property
    def untaught(self) -> list[Any]:
        """The classes that have only their names."""
        return [name for name, count in self.shots if not count]

    @property
    def is_poor(self) -> bool:
        return self.accuracy is not None and self.accuracy < _POOR_ACCURACY

    def can_label(self, image: Encoded) -> bool:
        """Whether the classifier has anything to go by in this image."""
        return image.error is None and (self.blank > 0 or not image.is_blank)

    def __str__(self) -> str:
        if len(self.untaught) == len(self.shots):
            return (
                f"{len(self.shots):,} classes, known by their names alone. Nothing has been "
                "checked: names work for some images and fail for others, whatever the scores "
                "say. `scone audit` measures the labels, and one example of each class helps much."
            )
        return "\n".join([*self._on_examples(), *self._on_accuracy(), *self._advice()])

    def _on_examples(self) -> list[str]:
        counts = [count for _, count in self.shots]
        fewest, most = min(counts), max(counts)
        span = str(most) if fewest == most else f"{fewest} to {most}"
        lines = [f"{len(counts):,} classes, {sum(counts):,} examples ({span} per class)."]
        if untaught := list(map(repr, self.untaught)):
            lines.append(f"Known by name alone, and not checked: {console.some(untaught)}.")
        if self.accepted:
            lines.append(f"{self.accepted:,} of them are accepted guesses, which are never tested.")
        copies = collections.defaultdict(list)
        for first, copy in self.near_copies:
            copies[first].append(copy)
        if listed := [
            f"{first} and {others[0] if len(others) == 1 else f'{len(others):,} more'}"
            for first, others in copies.items()
        ]:
            lines.append(
                f"Groups of near copies ({len(listed):,}) are left out whole, and count as one: "
                f"{console.some(listed, 5)}."
            )
        return lines

    def _on_accuracy(self) -> list[str]:
        lines = [
            f"Accuracy on the {name} split, which was not learnt from: {right / count:.1%} of "
            f"{count:,} images."
            for name, count, right in self.splits
        ]
        if self.accuracy is None:
            return [
                *lines,
                "No leave-one-out accuracy: that needs two examples of a class that a person has "
                "labelled, and that are neither near copies nor of one group.",
            ]
        kind = "Leave-one-out" if self.rounds == self.tested else f"{self.rounds}-fold"
        is_grouped = self.tested < sum(count for _, count in self.shots) - self.accepted
        lines.append(
            f"{kind} accuracy: {self.accuracy:.1f}% of {self.tested:,} "
            f"{'independent examples' if is_grouped else 'examples'} "
            f"(95% interval: {self.interval[0]:.0f}% to {self.interval[1]:.0f}%). It tests only "
            "the examples: `scone audit` measures the pile."
        )
        if np.median([count for _, count in self.shots]) < _LEAST_UNBIASED_SHOT:
            lines.append("With so few examples, leaving one out costs several points.")
        accuracies = dict(self.class_accuracies)
        if untested := [repr(x) for x, count in self.shots if count and x not in accuracies]:
            lines.append(f"Not tested: {console.some(untested)}.")
        missed = [
            f"{name!r} ({accuracies[name]:.0f}% right of {count:,})"
            for name, count in self.shots
            if accuracies.get(name, 100) < _MOSTLY_MISSED
        ]
        if missed:
            lines.append(f"Mostly missed: {console.some(missed, 12)}.")
        if pairs := [f"{a!r} and {b!r} ({times})" for a, b, times in self.confusions]:
            lines.append(f"Most confused: {console.some(pairs, 3)}.")
        return lines

    def _advice(self) -> list[str]:
        lines = []
        weakest = sorted(self.class_accuracies, key=lambda pair: pair[1])[:3]
        enough = _POOR_ACCURACY if self.is_poor else _MOSTLY_MISSED
        if names := ", ".join(repr(name) for name, right in weakest if right < enough):
            lines.append(
                f"To do better, add examples of {names}: `scone suggest` finds useful ones. Also "
                "check their labels, and merge classes that a picture cannot tell apart."
            )
        if self.separation is not None and self.separation < _POOR_SEPARATION:
            lines.append(
                "The classes lie too close together for 'unknown' to reject images that resemble "
                f"them (AUROC {self.separation / 100:.2f}). Give such images a class of their own."
            )
        if self.has_temperature:
            lines.append("Scores are fitted to those results, and not checked on the pile.")
        else:
            lines.append("Scores only rank the images: too few examples were tested to fit them.")
        return lines


def interval(accuracy: float, count: int) -> tuple[float, float]:
    """Wilson's, in percent. Unlike the normal one, it stays wide when a few are all correct."""
    from scipy import stats

    found = stats.binomtest(round(accuracy * count), count).proportion_ci(method="wilson")
    return 100 * float(found.low), 100 * float(found.high)


def _to_other_classes(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each example's distance to the nearest class but its own: how a stranger would fare."""
    return np.where(np.arange(distances.shape[1]) == labels[:, None], np.inf, distances).min(1)


def logit_factor(held: OutOfFold) -> float:
    """The factor on the logits that makes the held-out labels likeliest, or 1 if there are few.

    Without a mistake among them it would grow for ever. So a fraction of one mistake is assumed,
    and a standard normal prior holds its logarithm.
    """
    from scipy import optimize, special

    if held.independent < LEAST_FOR_TEMPERATURE:
        return 1.0
    logits, examples = held.logits.astype(np.float64), np.arange(len(held.labels))
    rivals = np.where(np.arange(logits.shape[1]) == held.labels[:, None], -np.inf, logits).argmax(1)

    def loss(log_factor: float) -> float:
        logs = special.log_softmax(np.exp(log_factor) * logits, axis=1)
        mistake = np.average(logs[examples, rivals], weights=held.weights)
        likelihood = held.weights @ logs[examples, held.labels] + _ASSUMED_ERRORS * mistake
        return log_factor**2 / 2 - likelihood

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-15, 8), method="bounded").x))


def unknown_limit(held: OutOfFold, distances: np.ndarray, labels: np.ndarray) -> float:
    """A distance between those of known images and of strangers.

    Args:
        distances: [count, way], from examples with these `labels` to every mean.
    """
    if not len(labels):
        return 2.0  # No distance is greater.
    strangers = float(np.median(_to_other_classes(distances, labels)))
    if not len(held.labels):
        return _ONE_SHOT_LIMIT_RATIO * strangers
    known = float(np.median(held.distances))
    return known + _UNKNOWN_LIMIT_POSITION * max(strangers - known, 0)
