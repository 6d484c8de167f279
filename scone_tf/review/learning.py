"""Runs the engine of `predict` on a person's labels, in stages that a new label may cut short."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from scone_tf.encoding.pixels import Encoded
from scone_tf.items import item as items
from scone_tf.items.item import Item
from scone_tf.labelling import fitting, groups, selection
from scone_tf.labelling.refitting import Refitter
from scone_tf.review.findings import UNLABELLED, Assessment, Findings, Guesses, Labels, resized
from scone_tf.review.pile import Pile
from scone_tf.review.store import NONE

ROWS_AT_ONCE = 1024
_URGENT_NUMBERS = 1 << 23  # How many features are scored before the page sees a change's result.
_MAX_COMPARED = 256  # Of the images marked as none, and as many of the examples.


def labelled_item(pile: Pile, labels: Labels, row: int | np.integer) -> Item:
    """An image that has a person's label or an accepted one."""
    row = int(row)
    return dataclasses.replace(
        pile.item(row),
        label=labels.decided.classes.get(labels.own[row], items.NO_CLASS),
        labelled_by=items.ACCEPTED if labels.is_accepted[row] else items.PERSON,
        group=pile.group_name(row),
    )


def guess(
    refitter: Refitter, pile: Pile, found: Findings, check: Callable[[], None]
) -> Iterator[Guesses]:
    """Refits the head, and yields its guesses: in a large pile first the urgent ones, then all.

    Args:
        check: Called often. It may raise, to end the work.
    """
    labels, earlier, taught = found.labels, found.guesses, found.labels.taught
    if len(taught) < 2:
        yield Guesses(labels, None, resized(None, labels.count), is_whole=True)
        return
    ranked, rest, scorer = (
        resized(found.ranked, labels.count),
        np.arange(labels.count),
        found.scorer,
    )
    ranked.best[~np.isin(ranked.best, taught)] = UNLABELLED
    if not (scorer and earlier and found.is_followed):
        examples = labels.examples
        keys, vectors = labels.learnt[examples], pile.vectors[examples]
        scorer = refitter.fit(examples, keys, taught, vectors, labels.names)
    elif earlier.is_whole and scorer.factor == found.factor:
        rest = rest[earlier.labels.count :]
    scorer = dataclasses.replace(scorer, factor=found.factor)

    def rescore(rows: np.ndarray) -> None:
        for start in range(0, len(rows), ROWS_AT_ONCE):
            check()
            part = rows[start : start + ROWS_AT_ONCE]
            new = scorer.rank(pile.features.read(part))
            for column, values in zip(ranked, new._replace(best=taught[new.best]), strict=True):
                column[part] = values

    budget = max(_URGENT_NUMBERS // pile.features.size, 3)
    if len(rest) > 2 * budget and not found.is_followed:
        rescore(urgent := _urgent(pile, found, budget))
        yield Guesses(labels, scorer, resized(ranked, labels.count))
        rest = np.setdiff1d(rest, urgent, assume_unique=True)
    rescore(rest)
    yield Guesses(labels, scorer, ranked, is_whole=True)


def _urgent(pile: Pile, found: Findings, count: int) -> np.ndarray:
    """The images whose guess is missing or least certain, and those most like the ones changed.

    They are the likeliest to change, and they come first in the views.
    """
    now = found.labels.learnt
    certainties = np.where(found.answers == UNLABELLED, -1, found.ranked.scores)
    certainties[now != UNLABELLED] = np.inf
    before = found.guesses.labels.learnt if found.guesses else now
    if len(changed := np.flatnonzero(before != now[: len(before)])):
        cosines = pile.vectors[: len(now)] @ pile.vectors[changed].mean(0)
        certainties[np.argpartition(-cosines, count // 3)[: count // 3]] = -2
    return np.sort(np.argpartition(certainties, count)[:count])


def assess(
    refitter: Refitter, pile: Pile, guesses: Guesses, check: Callable[[], None]
) -> Assessment:
    """Leaves the examples out in turn, as `predict` does. `check` is as for `guess`."""
    assert guesses.scorer is not None
    labels = guesses.labels
    rows = pile.in_order(labels.examples)
    nones = np.flatnonzero(labels.learnt == NONE)
    examples = [
        Encoded(labelled_item(pile, labels, row), features=features, notes=pile.notes[row])
        for row, features in zip(rows, pile.features.read(rows), strict=True)
    ]
    fitted = fitting.fit(
        refitter.options_for(labels.names),
        refitter.encoder,
        refitter.head,
        examples,
        [labelled_item(pile, labels, row) for row in nones],
        head_state=guesses.scorer.state,
        judge=refitter.judge(rows, labels.learnt[rows], labels.taught, pile.vectors[rows]),
        before_fold=check,
    )
    assert fitted.held is not None
    suspects = selection.suspects(fitted.held)
    contradicted = {int(rows[position]): int(labels.taught[other]) for position, other in suspects}
    copies = groups.near_copies(pile.vectors[rows], fitted.report.copy_distance)
    pairs = [rows[list(pair)].tolist() for pair in copies]
    pairs = [pair for pair in pairs if labels.own[pair[0]] != labels.own[pair[1]]]
    twins = {one: other for pair in pairs for one, other in (pair, pair[::-1])}

    like_none = [np.zeros(0, int)]
    some = pile.vectors[rows[:: len(rows) // _MAX_COMPARED + 1]]
    known = np.concatenate([fitted.scorer.means, some])
    for start in range(0, labels.count if len(nones) else 0, ROWS_AT_ONCE):
        check()
        vectors = pile.vectors[start : min(start + ROWS_AT_ONCE, labels.count)]
        to_none = (vectors @ pile.vectors[nones[-_MAX_COMPARED:]].T).max(1)
        like_none.append(start + np.flatnonzero(to_none > (vectors @ known.T).max(1)))
    return Assessment(labels, fitted, contradicted, twins, np.concatenate(like_none))
