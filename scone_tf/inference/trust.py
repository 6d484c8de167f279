"""What the examples themselves say about a classifier: accuracy, confusions and calibration."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from scone_tf.inference.held_out import HeldOut
from scone_tf.system import console

LEAST_FOR_CALIBRATION = 10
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
        if self.calibrated:
            lines.append("Scores are calibrated on those examples.")
        else:
            lines.append(
                f"Scores are uncalibrated: that needs {LEAST_FOR_CALIBRATION} examples in classes "
                "of two or more. Use them to rank, not as probabilities."
            )
        return "\n".join(lines)


def _wilson_interval(share: float, count: int) -> tuple[float, float]:
    """Unlike the normal interval, it stays wide when a few examples are all correct."""
    extra = 1.96**2 / count
    half = np.sqrt(extra * share * (1 - share) + extra**2 / 4)
    return max((share + extra / 2 - half) / (1 + extra), 0), (share + extra / 2 + half) / (
        1 + extra
    )


def calibration_factor(held: HeldOut, assumed_errors: float = _ASSUMED_ERRORS) -> float:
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
    held: HeldOut, distances: np.ndarray, labels: np.ndarray, share: float | None = None
) -> float:
    """A distance between those of known images and of strangers.

    An example's distance to the nearest other class shows how a stranger would fare.

    Args:
        distances: [count, way], from every example to every mean.
        share: Replaces the chosen position between the two.
    """
    others = np.where(np.arange(distances.shape[1]) == labels[:, None], np.inf, distances)
    strangers = float(np.median(others.min(1)))
    if not len(held.labels):
        return (share or _ONE_SHOT_LIMIT_RATIO) * strangers
    known = float(np.median(held.distances))
    return known + (share or _UNKNOWN_LIMIT_POSITION) * max(strangers - known, 0)


def report(classes: Sequence[Any], labels: np.ndarray, held: HeldOut, limit: float) -> Report:
    guesses, tested = held.logits.argmax(1), len(held.labels)
    right = guesses == held.labels
    mistakes = np.sort([held.labels[~right], guesses[~right]], axis=0)
    pairs = collections.Counter(zip(*mistakes.tolist(), strict=True))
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
    )
