"""Runs the product's heads, calibration and limit for 'unknown' on cached features."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import photos
from scipy import special

from scone_tf.evaluation.statistics import mean_and_interval
from scone_tf.system import runtime

runtime.start_tensorflow()
from scone_tf.backbones import views  # noqa: E402
from scone_tf.heads.base import Head  # noqa: E402
from scone_tf.labelling.held_out import CrossValidator, HeldOut  # noqa: E402


class Cache:
    """One backbone's features of one part, from embed.py."""

    def __init__(self, folder: Path, part: str, backbone: str) -> None:
        path, count = folder / f"{part}_{backbone}.npz", None
        if part == "compare" and not path.exists():
            classes, each = photos.PARTS[part]
            path, count = folder / f"report_{backbone}.npz", (classes.stop - classes.start) * each
        self._arrays = {name: array[:count] for name, array in np.load(path).items()}
        self.labels, self.plain = self._arrays["labels"], self._arrays["features"]

    def pooled(self, weight: float, **options: float) -> np.ndarray:
        pieces = zip(
            *(np.array_split(x, 30) for x in (self.plain, self._arrays["patches"])), strict=True
        )
        return np.concatenate([views.pool(a, b.astype("f4"), weight, **options) for a, b in pieces])


class Outcome(NamedTuple):
    """One episode. The strangers are all photos of the classes that it lacks."""

    labels: np.ndarray
    logits: np.ndarray
    distances: np.ndarray
    stranger_distances: np.ndarray
    support_labels: np.ndarray
    support_distances: np.ndarray
    held: HeldOut


class Runner:
    def __init__(self, head: Head, features: np.ndarray, labels: np.ndarray) -> None:
        head.create_weights(features.shape[1], np.random.default_rng(0))
        self._validator = CrossValidator(head, features.shape[1])
        self._features, self._labels = features, labels

    def _episodes(self, shots: str, count: int, way: int | None) -> Iterator[tuple]:
        for role in photos.episodes(self._labels, shots, count, way):
            classes, own = np.unique(self._labels[role == photos.SUPPORT], return_inverse=True)
            truth = np.searchsorted(classes, self._labels[role == photos.QUERY])
            yield role, classes, (self._features[role == photos.SUPPORT], own.astype("i4")), truth

    def accuracies(self, shots: str, count: int, way: int | None = None) -> np.ndarray:
        found = []
        for role, _, support, truth in self._episodes(shots, count, way):
            logits, _ = self._validator.judge(*support, self._features[role == photos.QUERY])
            found.append(100 * np.mean(np.argmax(logits, 1) == truth))
        return np.array(found)

    def outcomes(self, shots: str, count: int, way: int | None = None) -> Iterator[Outcome]:
        for role, classes, support, truth in self._episodes(shots, count, way):
            logits, distances = map(np.asarray, self._validator.judge(*support, self._features))
            query, nearest = role == photos.QUERY, distances.min(1)
            yield Outcome(
                truth, logits[query], nearest[query], nearest[~np.isin(self._labels, classes)],
                support[1], distances[role == photos.SUPPORT], self._validator(*support),
            )  # fmt: skip


def calibration(outcomes: list[Outcome], factors: list[float]) -> tuple[float, float]:
    """The expected calibration error in percent, over 15 equal bins, and the mean log loss."""
    pairs = zip(factors, outcomes, strict=True)
    logs = special.log_softmax(np.concatenate([f * each.logits for f, each in pairs]), axis=1)
    labels = np.concatenate([each.labels for each in outcomes])
    scores, right = np.exp(logs.max(1)), logs.argmax(1) == labels
    gaps = np.bincount(np.minimum(15 * scores, 14).astype(int), scores - right)
    return 100 * np.abs(gaps).sum() / len(labels), -logs[np.arange(len(labels)), labels].mean()


def rejections(outcomes: list[Outcome], limits: list[float]) -> np.ndarray:
    """[2, episodes]: the percentages of known images and of strangers that are called unknown."""
    pairs = zip(limits, outcomes, strict=True)
    shares = [[np.mean(o.distances > x), np.mean(o.stranger_distances > x)] for x, o in pairs]
    return 100 * np.transpose(shares)


def interval(values: np.ndarray) -> str:
    return "{:.2f} ± {:.2f}".format(*mean_and_interval(values))
