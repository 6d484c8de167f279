"""Computes the stages of `findings` from a person's labels."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from scone_tf.labelling import suggestions
from scone_tf.labelling.support import Example
from scone_tf.review.findings import UNLABELLED, Assessment, Distances, Guesses, Labels
from scone_tf.review.model import Model, Outdated
from scone_tf.review.pile import Pile
from scone_tf.review.store import NONE

_ROWS_AT_ONCE = 1024
_URGENT_NUMBERS = 1 << 24  # How many features are scored before the page sees a change's result.
_MAX_COMPARED = 256  # Of the images marked as none, and as many of the examples.


def guess(
    model: Model,
    pile: Pile,
    labels: Labels,
    factor: float,
    earlier: Guesses | None,
    is_outdated: Callable[[], bool],
) -> Iterator[Guesses]:
    """Refits the head, and yields its guesses: in a large pile first the urgent ones, then all.

    Args:
        factor: The last calibration, which one change hardly moves.
    """
    count = len(labels.own)
    found = Guesses(
        labels, None, np.full(count, UNLABELLED, np.int32), *np.full((2, count), np.inf)
    )
    if len(labels.taught) < 2:
        yield found
        return
    if earlier:
        kept = np.flatnonzero(np.isin(earlier.best, labels.taught))
        found = found.with_rows(
            kept, earlier.best[kept], earlier.scores[kept], earlier.margins[kept]
        )
    if earlier and earlier.is_whole and earlier.labels.key == labels.key:
        decision, rest = earlier.decision, np.arange(len(earlier.best), count)
    else:
        positions = np.zeros(labels.taught.max() + 1, np.int32)
        positions[labels.taught] = np.arange(len(labels.taught))
        features = pile.features.read(labels.examples)
        decision, rest = (
            model.fit(features, positions[labels.own[labels.examples]]),
            np.arange(count),
        )
    found = dataclasses.replace(found, decision=decision)

    def rescored(guesses: Guesses, rows: np.ndarray) -> Guesses:
        assert decision is not None
        parts = []
        for part in np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1):
            if is_outdated():
                raise Outdated
            parts.append(model.rank(decision, factor, pile.features.read(part)))
        best, scores, margins = map(np.concatenate, zip(*parts, strict=True))
        return guesses.with_rows(rows, labels.taught[best], scores, margins)

    budget = max(_URGENT_NUMBERS // model.feature_size, 3)
    if len(rest) > 2 * budget:
        urgent = _urgent(pile, found, earlier, budget)
        yield (found := rescored(found, urgent))
        rest = np.setdiff1d(rest, urgent, assume_unique=True)
    yield dataclasses.replace(rescored(found, rest), is_whole=True)


def _urgent(pile: Pile, stale: Guesses, earlier: Guesses | None, count: int) -> np.ndarray:
    """The images whose guess is missing or least certain, and those most like the ones changed.

    They are the likeliest to change, and they come first in the views.
    """
    own = stale.labels.own
    certainties = np.where(stale.best == UNLABELLED, -1, stale.scores)
    certainties[own != UNLABELLED] = np.inf
    before = earlier.labels.own if earlier else own
    if len(changed := np.flatnonzero(before != own[: len(before)])):
        cosines = pile.vectors[: len(own)] @ pile.vectors[changed].mean(0)
        certainties[np.argpartition(-cosines, count // 3)[: count // 3]] = -2
    return np.sort(np.argpartition(certainties, count)[:count])


def assess(model: Model, pile: Pile, labels: Labels, is_outdated: Callable[[], bool]) -> Assessment:
    rows = labels.examples
    examples = [
        Example(labels.classes[labels.own[row]], pile.paths[row][0], pile.digests[row])
        for row in rows
    ]
    state = model.assess(examples, pile.features.read(rows), is_outdated)
    assert state.held is not None
    wrong = suggestions.mislabelled(state.held.positions, state.held.labels, state.held.logits)
    contradicted = {int(rows[position]): int(labels.taught[other]) for position, other in wrong}
    return Assessment(
        labels, state, contradicted, {int(rows[a]): int(rows[b]) for a, b in state.twins}
    )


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
