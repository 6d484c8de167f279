"""Applies a head to the features of a whole pile, a part at a time so that memory stays bounded."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.heads.base import Head
from scone_tf.inference.decision import Decision

_NUMBERS_AT_ONCE = 1 << 21


def parts(features: np.ndarray, whole: bool = False) -> Iterator[Tensor]:
    """Consecutive rows as float32. There is always a part, if only an empty one."""
    rows = max(len(features) if whole else _NUMBERS_AT_ONCE // features.shape[1], 1)
    for start in range(0, max(len(features), 1), rows):
        yield tf.cast(features[start : start + rows], tf.float32)


def comparable(head: Head, features: np.ndarray) -> np.ndarray:
    """Unit vectors, float32 [count, size], for similarity."""
    return np.concatenate([head.comparable(part) for part in parts(features)])


def best_and_margins(decision: Decision, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's best class, and the lead of its logit over the second best. Both are [count]."""
    best, margins = [], []
    for part in parts(features, whole=decision.head.transductive):
        logits = np.array(decision.head.classify(decision.state, part))
        rows, first = np.arange(len(logits)), logits.argmax(1)
        highest = logits[rows, first]
        logits[rows, first] = -np.inf
        best.append(first)
        margins.append(highest - logits[rows, logits.argmax(1)])
    return np.concatenate(best), np.concatenate(margins)
