"""What the examples themselves say about a classifier: accuracy, confusions and calibration."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from scone_tf.system import console

if TYPE_CHECKING:
    from scone_tf.labelling.held_out import HeldOut

LEAST_FOR_CALIBRATION = 10
_POOR_ACCURACY = 80
_POOR_SEPARATION = 75
# These three were chosen by experiments/predict/choose.py.
_ASSUMED_ERRORS = 0.1
_UNKNOWN_LIMIT_POSITION = 0.6
_ONE_SHOT_LIMIT_RATIO = 0.85


@dataclasses.dataclass(frozen=True)
class Report:
    """How far to trust a classifier. `str` of it gives sentences.

    Attributes:
        shots: Each class and its number of examples.
        tested: How many examples were classified without themselves in the support.
        rounds: The fits that this took. Below `tested`, examples were left out in groups.
        accuracy: Of those, in percent; None if every class has one example.
        class_accuracies: Each tested class and its accuracy.
        confusions: Two classes and how often either was taken for the other, most often first.
        calibrated: Whether the scores were fitted to those outcomes.
        max_distance: The examples' own limit for 'unknown'.
        rejected: The percentage of the tested examples that lie beyond it.
        separation: How often, in percent, an image of no class would be further from the classes
            than one of them, judged by the examples. At 50, 'unknown' is chance.
        near_copies: Pairs of examples that are nearly one picture, which flatter the accuracy.
    """

    shots: Sequence[tuple[Any, int]]
    tested: int
    rounds: int
    accuracy: float | None
    class_accuracies: Sequence[tuple[Any, float]]
    confusions: Sequence[tuple[Any, Any, int]]
    calibrated: bool
    max_distance: float
    rejected: float | None
    separation: float | None = None
    near_copies: Sequence[tuple[str, str]] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        counts = [count for _, count in self.shots]
        span = f"{min(counts)}" + f" to {max(counts)}" * (min(counts) < max(counts))
        lines = [f"{len(counts):,} classes, {sum(counts):,} examples ({span} per class)."]
        if self.accuracy is None:
            lines.append("No leave-one-out accuracy: that needs two examples of a class.")
        else:
            low, high = _wilson_interval(self.accuracy / 100, self.tested)
            kind = "Leave-one-out" if self.rounds == self.tested else f"{self.rounds}-fold"
            lines.append(
                f"{kind} accuracy: {self.accuracy:.1f}% of {self.tested:,} examples "
                f"(95% interval: {low:.0%} to {high:.0%})."
            )
            if alone := [repr(name) for name, count in self.shots if count == 1]:
                lines.append(f"Not tested, having one example each: {console.some(alone)}.")
        if pairs := [f"{a!r} and {b!r} ({times})" for a, b, times in self.confusions]:
            lines.append(f"Most confused: {console.some(pairs, 3)}.")
        if pairs := [f"{a} and {b}" for a, b in self.near_copies]:
            lines.append(f"Near copies, which flatter that accuracy: {console.some(pairs, 3)}.")
        if self.accuracy is not None and self.accuracy < _POOR_ACCURACY:
            weakest = sorted(self.class_accuracies, key=lambda pair: pair[1])[:3]
            names = ", ".join(repr(name) for name, right in weakest if right < _POOR_ACCURACY)
            lines.append(
                f"To do better, add examples of {names}: `scone suggest` finds useful ones. Also "
                "check their labels, and merge classes that a picture cannot tell apart."
            )
        if self.separation is not None and self.separation < _POOR_SEPARATION:
            lines.append(
                "The classes lie too close together for 'unknown' to reject images that resemble "
                f"them (AUROC {self.separation / 100:.2f}). Give such images a class of their own."
            )
        if self.calibrated:
            lines.append("Scores are calibrated on those examples.")
        else:
            lines.append(
                f"Scores are uncalibrated: that needs {LEAST_FOR_CALIBRATION} examples in classes "
                "of two or more. Use them to rank, not as probabilities."
            )
        return "\n".join(lines)


def from_description(description: dict[str, Any]) -> Report:
    """The report of a saved classifier."""
    fields: dict[str, Any] = {
        name: [*map(tuple, value)] if isinstance(value, list) else value
        for name, value in description["report"].items()
    }
    return Report(**fields)


def _wilson_interval(share: float, count: int) -> tuple[float, float]:
    """Unlike the normal interval, it stays wide when a few examples are all correct."""
    extra = 1.96**2 / count
    half = np.sqrt(extra * share * (1 - share) + extra**2 / 4)
    low, high = ((share + extra / 2 + sign * half) / (1 + extra) for sign in (-1, 1))
    return max(low, 0), high


def area_under_curve(lower: np.ndarray, higher: np.ndarray) -> float:
    """How often, in percent, one of `higher` exceeds one of `lower`. A tie counts half."""
    lower = np.sort(lower)
    below = np.searchsorted(lower, higher, "left") + np.searchsorted(lower, higher, "right")
    return 100 * float(below.mean()) / (2 * len(lower))


def _to_other_classes(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each example's distance to the nearest class but its own: how a stranger would fare."""
    return np.where(np.arange(distances.shape[1]) == labels[:, None], np.inf, distances).min(1)


def calibration_factor(held: "HeldOut", assumed_errors: float = _ASSUMED_ERRORS) -> float:
    """The factor on the logits that makes the held-out labels likeliest, or 1 if there are few.

    Without a mistake among them it would grow for ever. So a fraction of one mistake is assumed,
    and a standard normal prior holds its logarithm.
    """
    from scipy import optimize, special

    if len(held.labels) < LEAST_FOR_CALIBRATION:
        return 1.0
    logits, examples = held.logits.astype(np.float64), np.arange(len(held.labels))
    rivals = np.where(np.arange(logits.shape[1]) == held.labels[:, None], -np.inf, logits).argmax(1)

    def loss(log_factor: float) -> float:
        logs = special.log_softmax(np.exp(log_factor) * logits, axis=1)
        likelihood = (
            logs[examples, held.labels].sum() + assumed_errors * logs[examples, rivals].mean()
        )
        return log_factor**2 / 2 - likelihood

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-15, 8), method="bounded").x))


def unknown_limit(
    held: "HeldOut", distances: np.ndarray, labels: np.ndarray, share: float | None = None
) -> float:
    """A distance between those of known images and of strangers.

    Args:
        distances: [count, way], from every example to every mean.
        share: Replaces the chosen position between the two.
    """
    strangers = float(np.median(_to_other_classes(distances, labels)))
    if not len(held.labels):
        return (share or _ONE_SHOT_LIMIT_RATIO) * strangers
    known = float(np.median(held.distances))
    return known + (share or _UNKNOWN_LIMIT_POSITION) * max(strangers - known, 0)


def report(classes: Sequence[Any], labels: np.ndarray, held: "HeldOut", limit: float) -> Report:
    guesses, tested = held.logits.argmax(1), len(held.labels)
    right = guesses == held.labels
    mistakes = np.sort([held.labels[~right], guesses[~right]], axis=0)
    pairs = collections.Counter(zip(*mistakes.tolist(), strict=True))
    strangers = _to_other_classes(held.all_distances, held.labels)
    return Report(
        shots=list(zip(classes, np.bincount(labels).tolist(), strict=True)),
        tested=tested,
        rounds=held.rounds,
        accuracy=100 * float(right.mean()) if tested else None,
        class_accuracies=[
            (classes[label], 100 * float(right[held.labels == label].mean()))
            for label in np.unique(held.labels)
        ],
        confusions=[(classes[a], classes[b], times) for (a, b), times in pairs.most_common()],
        calibrated=tested >= LEAST_FOR_CALIBRATION,
        max_distance=limit,
        rejected=100 * float(np.mean(held.distances > limit)) if tested else None,
        separation=area_under_curve(held.distances, strangers) if tested else None,
    )
