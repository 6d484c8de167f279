"""What is known about the pile at one moment. Each part is made anew, and never changed."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np

from scone_tf.labelling.fitting import Fitted
from scone_tf.labelling.prediction import is_unknown
from scone_tf.labelling.scorer import Ranked, Scorer
from scone_tf.review.pile import Pile, Place
from scone_tf.review.store import ACCEPTED, NONE, UPHELD, Decision, Drawing, Store

UNLABELLED = -1


@dataclasses.dataclass(frozen=True)
class Decided:
    """The store's content. The attributes are named after the store's own.

    Attributes:
        revision: How many changes the session has seen.
        held: The images whose labels the model must not learn yet.
    """

    revision: int
    last_change: int
    undone: set[int]
    classes: Mapping[int, str]
    digits: Mapping[int, int]
    names: Mapping[str, int | None]
    heirs: Mapping[int, int]
    last_names: Mapping[int, str]
    labels: Mapping[str, int]
    decisions: Mapping[str, Decision]
    conflicts: Mapping[str, str | None]
    drawing: Drawing | None
    answers: Mapping[str, int | None]
    held: set[str]

    @classmethod
    def of(cls, store: Store, revision: int) -> "Decided":
        drawing = store.drawing()
        return cls(
            revision=revision,
            last_change=store.last_change,
            undone=store.undone(),
            classes=store.classes,
            digits=store.digits,
            names=store.names(),
            heirs=store.heirs(),
            last_names=store.last_names(),
            labels=dict(store.labels),
            decisions=dict(store.decisions),
            conflicts=store.conflicts(),
            drawing=drawing,
            answers=store.answers(drawing) if drawing else {},
            held=store.held_answers(),
        )


class Labels:
    """The person's part, by the pile's rows.

    Attributes:
        own: int32 [count], each image's class, `NONE` or `UNLABELLED`.
        learnt: The same, without an audit's answers while those are held back.
        is_accepted: bool [count], for a guess that was accepted unseen.
        is_ready: Whether all images are read.
        by_name: Whether the model also guesses the classes that have no examples.
    """

    def __init__(self, decided: Decided, pile: Pile, is_ready: bool, by_name: bool) -> None:
        self.by_name = by_name
        self.decided, self.is_ready, self.count = decided, is_ready, pile.count
        self.places = pile.places[: self.count].copy()
        self.in_pile, self.is_blank = self.places == Place.PILE, pile.is_blank[: self.count]
        self.own = np.full(self.count, UNLABELLED, np.int32)
        self.is_accepted, self.is_upheld = np.zeros((2, self.count), bool)
        here = {pile.rows[x]: each for x, each in decided.decisions.items() if x in pile.rows}
        own = {row: each.label for row, each in here.items() if each.label is not None}
        self.own[list(own)] = list(own.values())
        self.is_accepted[list(here)] = [each.why == ACCEPTED for each in here.values()]
        self.is_upheld[list(here)] = [each.why == UPHELD for each in here.values()]
        self.learnt = self.own.copy()
        self.learnt[[pile.rows[x] for x in decided.held if x in pile.rows]] = UNLABELLED

    @functools.cached_property
    def examples(self) -> np.ndarray:
        """As in `predict`, a blank picture is an example only if its class has no other."""
        rows = np.flatnonzero(self.learnt > NONE)
        visible = self.learnt[rows[~self.is_blank[rows]]]
        return rows[~self.is_blank[rows] | ~np.isin(self.learnt[rows], visible)]

    @functools.cached_property
    def can_guess(self) -> np.ndarray:
        """bool [count], as `Report.can_label` has it."""
        return ~self.is_blank | self.is_blank[self.examples].any()

    @functools.cached_property
    def unchecked(self) -> np.ndarray:
        return np.flatnonzero((self.own == UNLABELLED) & self.in_pile)

    @functools.cached_property
    def taught(self) -> np.ndarray:
        """The classes that the model knows, in the order of their names, as a head has them."""
        classes = self.decided.classes
        numbers = classes if self.by_name else np.unique(self.learnt[self.examples]).tolist()
        return np.array(sorted(numbers, key=classes.__getitem__), np.int32)

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """Of those classes."""
        return tuple(self.decided.classes[number] for number in self.taught)

    @functools.cached_property
    def key(self) -> tuple:
        """Equal as long as the model has the same to learn from."""
        rows = np.flatnonzero(self.learnt != UNLABELLED)
        arrays = self.taught, rows, self.learnt[rows], self.is_accepted[rows]
        return self.is_ready, self.names, *(array.tobytes() for array in arrays)


@dataclasses.dataclass(frozen=True)
class Guesses:
    """The head's answers, which follow a change at once.

    Attributes:
        scorer: Its classes are the store's numbers. It needs two, and is None until then.
        ranked: Its `best` has those numbers, or `UNLABELLED` for an image that it has not scored.
        is_whole: Whether no image is left with an earlier head's answer.
    """

    labels: Labels
    scorer: Scorer | None
    ranked: Ranked
    is_whole: bool = False


@dataclasses.dataclass(frozen=True)
class Assessment:
    """What leaving examples out has shown, which takes longer.

    Attributes:
        contradicted: For an example's row, the class that the others suggest; the clearest first.
        twins: For an example's row, the row of a near copy that has another label.
        like_none: The rows whose nearest labelled image was marked as none.
    """

    labels: Labels
    fitted: Fitted
    contradicted: dict[int, int]
    twins: dict[int, int]
    like_none: np.ndarray


def resized(ranked: Ranked | None, count: int) -> Ranked:
    """A copy for `count` images. One without a guess counts as sure, and so comes last."""
    scores, margins = np.full((2, count), np.inf, np.float32)
    whole = Ranked(np.full(count, UNLABELLED, np.int32), scores, margins, np.zeros_like(scores))
    for new, old in zip(whole, ranked or (), strict=False):
        new[: len(old)] = old
    return whole


@dataclasses.dataclass(frozen=True)
class Findings:
    """All parts. The model's may still be those of earlier labels.

    Attributes:
        version: Grows with everything that the page could show.
    """

    version: int
    labels: Labels
    guesses: Guesses | None
    assessment: Assessment | None

    @property
    def scorer(self) -> Scorer | None:
        return self.guesses.scorer if self.guesses else None

    @property
    def is_followed(self) -> bool:
        return self.guesses is not None and self.guesses.labels.key == self.labels.key

    @property
    def is_rescored(self) -> bool:
        """Whether every image has the present head's answer, at the present temperature."""
        if not (self.guesses and self.is_followed and self.guesses.is_whole):
            return False
        has_factor = self.scorer is None or self.scorer.factor == self.factor
        return has_factor and self.guesses.labels.count == self.labels.count

    @property
    def is_assessed(self) -> bool:
        if self.assessment is None:
            return self.is_followed and self.scorer is None
        return self.assessment.labels.key == self.labels.key

    @property
    def factor(self) -> float:
        """The last temperature, which one change hardly moves."""
        return self.assessment.fitted.scorer.factor if self.assessment else 1.0

    @property
    def limit(self) -> float:
        """The distance beyond which the model answers `NONE`."""
        return self.assessment.fitted.scorer.limit if self.assessment else np.inf

    @functools.cached_property
    def ranked(self) -> Ranked:
        return resized(self.guesses.ranked if self.guesses else None, self.labels.count)

    @functools.cached_property
    def answers(self) -> np.ndarray:
        """int32 [count], the model's label for each image, or `UNLABELLED` if it has none."""
        answers = np.where(is_unknown(self.ranked.distances, self.limit), NONE, self.ranked.best)
        is_usable = self.labels.can_guess & np.isin(self.ranked.best, self.labels.taught)
        return np.where(is_usable, answers, UNLABELLED)

    @functools.cached_property
    def strangers(self) -> np.ndarray:
        """The unchecked images that look like no class. The far and uncertain come first."""
        if self.assessment is None:
            return np.zeros(0, int)
        distances, rows = self.ranked.distances, self.labels.unchecked
        limit = self.limit if self.limit < np.inf else self.assessment.fitted.report.max_distance
        is_strange = is_unknown(distances, limit)
        # A class that has only its name has no examples to be near to.
        is_strange &= np.isin(self.ranked.best, self.labels.learnt[self.labels.examples])
        is_strange[self.assessment.like_none] = True
        rows = rows[is_strange[rows] & self.labels.can_guess[rows]]
        ranks = [x[rows].argsort().argsort() for x in (-distances, self.ranked.scores)]
        return rows[np.argsort(sum(ranks), kind="stable")]

    @functools.cached_property
    def suspects(self) -> np.ndarray:
        """The examples that the others contradict, but for those that a person has upheld."""
        if (assessment := self.assessment) is None:
            return np.zeros(0, int)
        rows = np.array(list(assessment.contradicted | assessment.twins), int)
        is_unchanged = assessment.labels.own[rows] == self.labels.own[rows]
        return rows[is_unchanged & ~self.labels.is_upheld[rows]]
