"""What is known about the pile at one moment. Each stage is made anew, and never changed."""

import dataclasses
import functools
from typing import TYPE_CHECKING

import numpy as np

from scone_tf.review.store import NONE

if TYPE_CHECKING:
    from scone_tf.labelling.decision import Decision
    from scone_tf.labelling.fitted import Fitted

UNLABELLED = -1


@dataclasses.dataclass(frozen=True)
class Labels:
    """The person's part.

    Attributes:
        revision: How many changes the session has seen.
        own: int32 [count], each image's class, `NONE` or `UNLABELLED`.
        is_photo: bool [count], false for an example outside the pile.
        classes: Each class's name, by its number.
        upheld: The labels that were confirmed twice, by digest.
    """

    revision: int
    own: np.ndarray
    is_photo: np.ndarray
    classes: dict[int, str]
    upheld: dict[str, int]

    @functools.cached_property
    def examples(self) -> np.ndarray:
        return np.flatnonzero(self.own > NONE)

    @functools.cached_property
    def unchecked(self) -> np.ndarray:
        return np.flatnonzero((self.own == UNLABELLED) & self.is_photo)

    @functools.cached_property
    def taught(self) -> np.ndarray:
        """The classes that have examples, in the order of their names, as a head has them."""
        numbers = np.unique(self.own[self.examples]).tolist()
        return np.array(sorted(numbers, key=self.classes.__getitem__), np.int32)

    @functools.cached_property
    def key(self) -> tuple[int, int]:
        """Equal as long as the labels are, even if further unlabelled images have come."""
        return self.revision, int(np.count_nonzero(self.own != UNLABELLED))


@dataclasses.dataclass(frozen=True)
class Guesses:
    """The head's answers, which follow a change at once. `decision` needs two classes.

    Attributes:
        best: int32 [count], each image's best class by the store's numbers, or `UNLABELLED`.
        scores: [count], that class's probability.
        margins: [count], that class's lead over the next.
        is_whole: Whether no image is left with an earlier head's answer.
    """

    labels: Labels
    decision: "Decision | None"
    best: np.ndarray
    scores: np.ndarray
    margins: np.ndarray
    is_whole: bool = False

    def with_rows(
        self, rows: np.ndarray, best: np.ndarray, scores: np.ndarray, margins: np.ndarray
    ) -> "Guesses":
        new = dataclasses.replace(
            self, best=self.best.copy(), scores=self.scores.copy(), margins=self.margins.copy()
        )
        new.best[rows], new.scores[rows], new.margins[rows] = best, scores, margins
        return new


@dataclasses.dataclass(frozen=True)
class Assessment:
    """What leaving examples out has shown, which takes longer.

    Attributes:
        contradicted: For an example's row, the class that the others suggest; the clearest first.
        twins: For an example's row, the row of the example that it repeats.
    """

    labels: Labels
    state: "Fitted"
    contradicted: dict[int, int]
    twins: dict[int, int]


@dataclasses.dataclass(frozen=True)
class Distances:
    """How far each image is from the classes.

    Attributes:
        nearest: float32 [count], the cosine distance to the nearest class's mean.
        limit: The distance beyond which an image is of no class.
        is_like_none: bool [count], whether its nearest labelled image was marked as none.
    """

    labels: Labels
    nearest: np.ndarray
    limit: float
    is_like_none: np.ndarray


@dataclasses.dataclass(frozen=True)
class Findings:
    """All stages. A later one may still be that of earlier labels.

    Attributes:
        rejects: Whether the model answers `NONE` beyond the limit.
    """

    labels: Labels
    guesses: Guesses | None
    assessment: Assessment | None
    distances: Distances | None
    rejects: bool

    @property
    def has_guesses(self) -> bool:
        return self.guesses is not None and self.guesses.decision is not None

    @property
    def is_rescored(self) -> bool:
        guesses = self.guesses
        return guesses is not None and guesses.is_whole and guesses.labels.key == self.labels.key

    @property
    def is_assessed(self) -> bool:
        return self.distances is not None and self.distances.labels.key == self.labels.key

    @property
    def factor(self) -> float:
        return self.assessment.state.decision.factor if self.assessment else 1.0

    @functools.cached_property
    def answers(self) -> np.ndarray:
        """int32 [count], the model's label for each image, or `UNLABELLED` if it has none yet."""
        answers = np.full(len(self.labels.own), UNLABELLED, np.int32)
        if self.guesses:
            answers[: len(self.guesses.best)] = self.guesses.best
        if self.rejects and self.distances:
            answers[np.flatnonzero(self.distances.nearest > self.distances.limit)] = NONE
        return answers

    @property
    def scores(self) -> np.ndarray:
        return self._for_all(self.guesses.scores if self.guesses else np.zeros(0))

    @property
    def margins(self) -> np.ndarray:
        return self._for_all(self.guesses.margins if self.guesses else np.zeros(0))

    def _for_all(self, certainties: np.ndarray) -> np.ndarray:
        """An image without a guess counts as sure, and so comes last."""
        missing = len(self.labels.own) - len(certainties)
        return np.pad(certainties, (0, missing), constant_values=np.inf)

    @functools.cached_property
    def strangers(self) -> np.ndarray:
        """The unchecked images that look like no class, the farthest first."""
        if (distances := self.distances) is None:
            return np.zeros(0, int)
        rows = np.flatnonzero((distances.nearest > distances.limit) | distances.is_like_none)
        rows = rows[(self.labels.own[rows] == UNLABELLED) & self.labels.is_photo[rows]]
        return rows[np.argsort(-distances.nearest[rows], kind="stable")]
