"""Applies a head to the features of a whole pile, a part at a time so that memory stays bounded."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.heads.base import Head
from scone_tf.labelling.decision import Decision

_NUMBERS_AT_ONCE = 1 << 22


class Ranked(NamedTuple):
    """Each image's best class, its probability, and its logit's lead over the next; all [count]."""

    best: np.ndarray
    scores: np.ndarray
    margins: np.ndarray


def parts(features: np.ndarray, whole: bool = False) -> Iterator[Tensor]:
    """Consecutive rows. There is always a part, if only an empty one."""
    rows = max(len(features) if whole else _NUMBERS_AT_ONCE // features.shape[1], 1)
    for start in range(0, max(len(features), 1), rows):
        yield tf.constant(features[start : start + rows], tf.float32)


def comparable(head: Head, features: np.ndarray) -> np.ndarray:
    """Unit vectors, float32 [count, size], for similarity."""
    return np.concatenate([head.comparable(part) for part in parts(features)])


def rank(decision: Decision, features: np.ndarray) -> Ranked:
    found = []
    for part in parts(features, whole=decision.head.transductive):
        found.append(
            _ranked(np.array(decision.head.classify(decision.state, part)), decision.factor)
        )
    return Ranked(*map(np.concatenate, zip(*found, strict=True)))


def _ranked(logits: np.ndarray, factor: float) -> Ranked:
    """Overwrites the `logits` [count, way]."""
    rows, best = np.arange(len(logits)), logits.argmax(1)
    logits -= logits[rows, best][:, None]
    logits[rows, best] = -np.inf
    margins = -logits[rows, logits.argmax(1)]
    rivals = np.exp(factor * logits) @ np.ones(logits.shape[1], np.float32)
    return Ranked(best, 1 / (1 + rivals.astype(np.float64)), margins)
