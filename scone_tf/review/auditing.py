"""“Check at random”: draws the sample, and joins the store's answers to the audit's statistics."""

import collections
import dataclasses
import functools
import secrets
from collections.abc import Hashable

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.items.item import NO_CLASS
from scone_tf.labelling import audit
from scone_tf.review.findings import UNLABELLED, Decided, Findings, Labels
from scone_tf.review.session import Session
from scone_tf.review.store import NONE, Drawing, Outcome

# Once the model has changed more of the labels that were vouched for, the rest may miss the target.
_MOST_CHANGED_OF_VOUCHED = 0.01


@dataclasses.dataclass(frozen=True)
class Progress:
    """The latest audit, and how it bears on the pile as that is now.

    Attributes:
        waiting: The rows that have yet to be answered, in their order.
        result: That of the last complete round.
        changed: How many images have another label than the audited one, or are new. Answers aside.
        is_vouched: bool [count of the pile's images].
    """

    sample: audit.Sample
    waiting: np.ndarray
    result: audit.Audit | None
    changed: int
    is_vouched: np.ndarray


class Auditor:
    """Audits a session's pile, with `count` images in the first round."""

    def __init__(self, session: Session, count: int) -> None:
        self._session, self.count = session, count
        self._located: tuple[tuple, np.ndarray] = (), np.zeros(0, int)
        self._evaluated: tuple[tuple, audit.Audit | None] = (), None
        self._latest: tuple[Findings | None, Progress | None] = None, None

    def begin(self, action: str) -> Outcome:
        """Draws a sample, unless another tab has just done so."""
        session = self._session
        progress = self.progress(found := session.findings())
        if not found.labels.is_ready:
            raise InputError("Not all images are read yet. Try again when they are.")
        if progress and (len(progress.waiting) or not progress.changed):
            return Outcome(None)
        if found.labels.decided.held:
            session.change(lambda store: store.release_answers(f"{action} release"))
        found = session.settled()
        labels = found.labels
        rows = labels.unchecked[found.answers[labels.unchecked] != UNLABELLED]
        sample = audit.draw(len(rows), self.count, secrets.randbits(31))
        by_person = labels.own[labels.in_pile & (labels.own != UNLABELLED) & ~labels.is_accepted]
        drawing = Drawing(
            images=[session.pile.ids[row] for row in rows],
            labels=found.answers[rows],
            scores=found.ranked.scores[rows],
            known=collections.Counter(by_person.tolist()),
            count=sample.count,
            seed=sample.seed,
        )
        return session.change(lambda store: store.begin_audit(action, drawing))

    def extend(self, action: str) -> Outcome:
        progress = self.progress(self._session.findings())
        if not progress or len(progress.waiting) or len(progress.sample) == progress.sample.pile:
            return Outcome(None)
        return self._session.change(lambda store: store.extend_audit(action))

    def progress(self, found: Findings) -> Progress | None:
        known, progress = self._latest
        if known is not found:
            drawing = found.labels.decided.drawing
            progress = self._progress(found, drawing) if drawing else None
            self._latest = found, progress
        return progress

    def _progress(self, found: Findings, drawing: Drawing) -> Progress:
        labels, decided = found.labels, found.labels.decided
        sample = _sample(len(drawing.images), drawing.count, drawing.seed, drawing.rounds)
        rows = self._rows(drawing, labels)
        answers: dict[int, int | None] = {}
        for position in sample.rows:
            if drawing.images[position] in decided.answers:
                answers[position] = decided.answers[drawing.images[position]]
            elif labels.is_ready and (rows[position] < 0 or not labels.in_pile[rows[position]]):
                answers[position] = None  # Its file is gone, so nobody can tell.
        waiting = rows[[position for position in sample.rows if position not in answers]]
        result = self._result(decided, drawing, sample, answers)

        heirs = np.arange(max(decided.heirs, default=NONE) + 1)
        heirs[list(decided.heirs)] = list(decided.heirs.values())
        is_here, audited = rows >= 0, np.full(labels.count, UNLABELLED)
        audited[rows[is_here]] = heirs[drawing.labels[is_here]]
        by_model = labels.own == UNLABELLED
        present = np.where(by_model, found.answers, labels.own)
        differs = present != audited
        # The person's labels of before the drawing were never part of it.
        is_news = differs & (by_model | (audited != UNLABELLED)) & (present != UNLABELLED)
        is_news &= labels.in_pile & labels.is_ready
        answered = rows[list(answers)]
        is_news[answered[answered >= 0]] = False

        is_vouched = np.zeros(labels.count, bool)
        if result:
            is_vouched[rows[is_here]] = result.vouched[is_here]
        moved = np.count_nonzero(is_vouched & differs & by_model)
        is_vouched &= ~differs & (moved <= _MOST_CHANGED_OF_VOUCHED * is_vouched.sum())
        return Progress(sample, waiting, result, int(is_news.sum()), is_vouched)

    def _rows(self, drawing: Drawing, labels: Labels) -> np.ndarray:
        """Each drawn image's row, or -1. The last step of loading may give an image a new id."""
        (key, rows), count = self._located, labels.count
        if key != (wanted := (drawing.change, count, labels.is_ready)):
            rows = np.array([self._session.pile.rows.get(x, -1) for x in drawing.images])
            rows[rows >= count] = -1
            self._located = wanted, rows
        return rows

    def _result(
        self,
        decided: Decided,
        drawing: Drawing,
        sample: audit.Sample,
        answers: dict[int, int | None],
    ) -> audit.Audit | None:
        while not all(position in answers for position in sample.rows):
            if sample.rounds == 1:
                return None
            sample = _sample(sample.pile, sample.count, sample.seed, sample.rounds - 1)
        names: dict[int | None, Hashable] = {None: audit.SKIPPED, NONE: NO_CLASS}
        names |= {number: decided.last_names[heir] for number, heir in decided.heirs.items()}
        given = {position: names[answers[position]] for position in sample.rows}
        key, result = self._evaluated
        if key != (wanted := (drawing.change, given, names)):
            known: collections.Counter = collections.Counter()
            for number, count in drawing.known.items():
                known[names[number]] += count
            predicted = [names[number] for number in drawing.labels.tolist()]
            result = audit.evaluate(sample, given, predicted, drawing.scores, known=known)
            self._evaluated = wanted, result
        return result


_sample = functools.lru_cache(8)(audit.Sample)  # Each sorts the whole pile once, for its rows.
