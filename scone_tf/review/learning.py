"""Computes the stages of `findings` from a person's labels."""

from collections.abc import Callable

import numpy as np

from scone_tf.inference import suggestions
from scone_tf.inference.support import Example
from scone_tf.review.findings import UNLABELLED, Assessment, Distances, Guesses, Labels
from scone_tf.review.model import Model, Outdated
from scone_tf.review.pile import Pile
from scone_tf.review.store import NONE

_ROWS_AT_ONCE = 4096
_MAX_COMPARED = 256  # Of the images marked as none, and as many of the examples.


def guess(model: Model, pile: Pile, labels: Labels) -> Guesses:
    if len(labels.taught) < 2:
        return Guesses(labels, None, np.zeros(0, np.int32), np.zeros(0, np.float32))
    positions = np.zeros(labels.taught.max() + 1, np.int32)
    positions[labels.taught] = np.arange(len(labels.taught))
    decision = model.fit(pile.features[labels.examples], positions[labels.own[labels.examples]])
    best, margins = model.best_and_margins(decision, pile.features[: len(labels.own)])
    return Guesses(labels, decision, labels.taught[best], margins)


def assess(model: Model, pile: Pile, labels: Labels, is_outdated: Callable[[], bool]) -> Assessment:
    rows = labels.examples
    examples = [
        Example(labels.classes[labels.own[row]], pile.paths[row][0], pile.digests[row])
        for row in rows
    ]
    state = model.assess(examples, pile.features[rows], is_outdated)
    assert state.held is not None
    wrong = suggestions.mislabelled(state.held.positions, state.held.labels, state.held.logits)
    contradicted = {int(rows[position]): int(labels.taught[other]) for position, other in wrong}
    copies = suggestions.near_copies(pile.vectors[rows])
    return Assessment(labels, state, contradicted, {int(rows[a]): int(rows[b]) for a, b in copies})


def measure(
    pile: Pile,
    labels: Labels,
    assessment: Assessment,
    limit: float | None,
    is_outdated: Callable[[], bool],
) -> Distances:
    means = np.asarray(assessment.state.decision.means)
    nones = np.flatnonzero(labels.own == NONE)[-_MAX_COMPARED:]
    step = len(labels.examples) // _MAX_COMPARED + 1
    known = np.concatenate([means, pile.vectors[labels.examples[::step]]])
    nearest = np.zeros(len(labels.own), np.float32)
    is_like_none = np.zeros(len(labels.own), bool)
    for start in range(0, len(nearest), _ROWS_AT_ONCE):
        if is_outdated():
            raise Outdated
        part = slice(start, min(start + _ROWS_AT_ONCE, len(nearest)))
        vectors = pile.vectors[part]
        nearest[part] = np.maximum(1 - (vectors @ means.T).max(1), 0)
        if len(nones):
            to_none = (vectors @ pile.vectors[nones].T).max(1)
            is_like_none[part] = to_none > (vectors @ known.T).max(1)
    is_like_none &= labels.own == UNLABELLED
    limit = assessment.state.report.max_distance if limit is None else limit
    return Distances(labels, nearest, limit, is_like_none)
