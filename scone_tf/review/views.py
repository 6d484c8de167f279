"""What the page shows, as plain data: the summary, and a page of each view."""

import collections
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.labelling import suggestions
from scone_tf.review.findings import UNLABELLED, Findings
from scone_tf.review.session import Session
from scone_tf.review.store import NONE
from scone_tf.system import console

PAGE_SIZE = 84  # Fills whole rows of 4, 6, 7 or 12.

_SUGGESTED = 24
_SHOWN_PER_GROUP = 8
_NEAREST = 3
_MAX_SIMILAR = 10 * PAGE_SIZE
_REGROUP_GROWTH = 1.5
_SECONDS_FOR_REFIT = 10


class Views:
    """Remembers the groups and the last suggestions, which take a moment to find."""

    def __init__(self, session: Session) -> None:
        self._session, self._pile = session, session.pile
        self._groups: tuple[int, list[np.ndarray]] = 0, []
        self._suggested: tuple[Any, list[int]] = None, []

    def state(self, found: Findings | None = None) -> dict[str, Any]:
        session, version = self._session, self._session.version
        found = found or session.findings()
        labels = found.labels
        labelled = collections.Counter(_counts(labels.own))
        guessed = collections.Counter(_counts(found.answers[labels.unchecked]))
        accuracy = None
        if found.assessment:
            report = found.assessment.state.report
            accuracy = {"percent": report.accuracy, "tested": report.tested, "details": str(report)}
        return {
            # Findings that have been overtaken get no version, so the page will ask again.
            "version": version if found is session.findings() else None,
            "revision": labels.revision,
            "phase": session.phase,
            "read": session.read,
            "files": session.files,
            "error": session.error,
            "has_guesses": found.has_guesses,
            "is_rescored": found.is_rescored,
            "is_assessed": found.is_assessed,
            "accuracy": accuracy,
            "classes": [
                {
                    "id": number,
                    "name": name,
                    "labelled": labelled[number],
                    "guessed": guessed[number],
                }
                for number, name in sorted(labels.classes.items())
            ],
            "counts": {
                "images": int(labels.is_photo.sum()),
                "labelled": labelled.total(),
                "unchecked": len(labels.unchecked),
                "strangers": len(found.strangers),
                "suspects": len(self._suspects(found)),
                "none": labelled[NONE],
                "problems": len(self._pile.problems),
            },
        }

    def page(self, view: str, subject: str, number: int) -> dict[str, Any]:
        """`subject` is a class's number or an image's id, for the views that have one."""
        found = self._session.with_guesses(_SECONDS_FOR_REFIT)
        items: Any = self._pile.problems if view == "problems" else self._rows(view, subject, found)
        pages = max(math.ceil(len(items) / PAGE_SIZE), 1)
        number = min(max(number, 0), pages - 1)
        items = items[number * PAGE_SIZE : (number + 1) * PAGE_SIZE]
        sections, problems = [], []
        if view == "problems":
            problems = [[self._shown_path(path), console.printable(why)] for path, why in items]
        elif view == "groups":
            sections = self._group_sections(found)
        elif len(items):
            sections = [{"images": self._describe(np.asarray(items), found, view == "suspects")}]
        page = {"sections": sections, "problems": problems, "page": number, "pages": pages}
        return page | {"state": self.state(found)}

    def _rows(self, view: str, subject: str, found: Findings) -> Any:
        labels, unchecked = found.labels, found.labels.unchecked
        number = int(subject) if subject.isdecimal() and len(subject) < 10 else NONE

        def least_certain_first(rows: np.ndarray) -> np.ndarray:
            return rows[np.argsort(found.scores[rows], kind="stable")]

        listings: dict[str, Callable[[], Any]] = {
            "groups": list,
            "next": lambda: self._next(found),
            "unchecked": lambda: least_certain_first(unchecked),
            "class": lambda: least_certain_first(unchecked[found.answers[unchecked] == number]),
            "examples": lambda: np.flatnonzero(labels.own == number),
            "none": lambda: np.flatnonzero(labels.own == NONE),
            "strangers": lambda: found.strangers,
            "suspects": lambda: self._suspects(found),
            "similar": lambda: self._similar(subject, len(labels.own)),
        }
        if view not in listings:
            raise InputError(f"There is no view {view!r}. Choose one in the side bar.")
        return listings[view]()

    def _next(self, found: Findings) -> list[int]:
        """The batch stays until it is worked off, since its images were chosen to go together."""
        labels, (basis, batch) = found.labels, self._suggested
        size, had_guesses = basis or (0, False)
        left = [row for row in batch if row < len(labels.own) and labels.own[row] == UNLABELLED]
        if left and had_guesses == found.has_guesses and not self._has_grown(size, found):
            return left
        margins = found.margins if found.has_guesses else None
        labelled = np.flatnonzero(labels.own != UNLABELLED)
        batch = suggestions.to_label(
            self._pile.vectors, labels.unchecked, labelled, margins, _SUGGESTED
        )
        self._suggested = (len(labels.own), found.has_guesses), batch
        return batch

    def _has_grown(self, size: int, found: Findings) -> bool:
        count = len(found.labels.own)
        return count > size * (1 if self._session.phase == "ready" else _REGROUP_GROWTH)

    def _suspects(self, found: Findings) -> list[int]:
        if (assessment := found.assessment) is None:
            return []
        then, now = assessment.labels.own, found.labels
        rows = dict.fromkeys([*assessment.contradicted, *assessment.twins])
        return [
            row
            for row in rows
            if then[row] == now.own[row] != now.upheld.get(self._pile.digests[row])
        ]

    def _similar(self, image: str, count: int) -> np.ndarray:
        row = self._pile.rows.get(image, count)
        if row >= count:
            return np.zeros(0, int)
        cosines = self._pile.vectors[:count] @ self._pile.vectors[row]
        cosines[row] = np.inf
        return np.argsort(-cosines, kind="stable")[:_MAX_SIMILAR]

    def _group_sections(self, found: Findings) -> list[dict[str, Any]]:
        labels = found.labels
        if self._has_grown(self._groups[0], found):
            count = len(labels.own)
            self._groups = count, suggestions.groups(self._pile.vectors[:count])
        sections = []
        for rows in self._groups[1]:
            rows = rows[rows < len(labels.own)]
            own = labels.own[rows]
            shown = rows[(own == UNLABELLED) & labels.is_photo[rows]][:_SHOWN_PER_GROUP]
            if len(shown):
                counts = _counts(own)
                label = max(counts, key=counts.__getitem__, default=None)
                group = {"size": len(rows), "labelled": sum(counts.values()), "label": label}
                sections.append({"group": group, "images": self._describe(shown, found)})
        return sorted(sections, key=lambda section: section["group"]["labelled"] > 0)

    def _describe(
        self, rows: np.ndarray, found: Findings, with_doubts: bool = False
    ) -> list[dict[str, Any]]:
        pile, own = self._pile, found.labels.own
        return [
            {
                "id": pile.digests[row],
                "path": self._shown_path(pile.paths[row][0]),
                "copies": len(pile.paths[row]),
                "missing": not any(map(os.path.isfile, pile.paths[row])),
                "label": None if own[row] == UNLABELLED else int(own[row]),
                "nearest": nearest,
                "note": self._doubt(row, found) if with_doubts else "",
                **guess,
            }
            for row, nearest, guess in zip(
                rows.tolist(), self._nearest(rows, found), self._guesses(rows, found), strict=True
            )
        ]

    def _guesses(self, rows: np.ndarray, found: Findings) -> list[dict[str, Any]]:
        guesses, model = found.guesses, self._session.model
        if model is None or guesses is None or guesses.decision is None:
            return [dict.fromkeys(("guess", "score", "second", "second_score"))] * len(rows)
        taught, described = guesses.labels.taught, []
        scores = model.probabilities(guesses.decision, found.factor, self._pile.features.read(rows))
        for row, each in zip(rows, scores, strict=True):
            first, second = np.argsort(-each, kind="stable")[:2]
            is_rejected = found.answers[row] == NONE
            described.append(
                {
                    "guess": NONE if is_rejected else int(taught[first]),
                    "score": None if is_rejected else float(each[first]),
                    "second": int(taught[second]),
                    "second_score": float(each[second]),
                }
            )
        return described

    def _nearest(self, rows: np.ndarray, found: Findings) -> list[list[dict[str, Any]]]:
        pile, examples = self._pile, found.labels.examples
        cosines = pile.vectors[rows] @ pile.vectors[examples].T
        cosines[rows[:, None] == examples] = -np.inf
        return [
            [
                {
                    "id": pile.digests[examples[i]],
                    "label": int(found.labels.own[examples[i]]),
                    "similarity": float(each[i]),
                }
                for i in np.argsort(-each)[:_NEAREST]
                if each[i] > -np.inf
            ]
            for each in cosines
        ]

    def _doubt(self, row: int, found: Findings) -> str:
        assert found.assessment is not None
        assessment, sentences = found.assessment, []
        if row in assessment.contradicted:
            sentences.append(
                f"Looks like {assessment.labels.classes[assessment.contradicted[row]]}."
            )
        if row in assessment.twins:
            twin = os.path.basename(self._pile.paths[assessment.twins[row]][0])
            sentences.append(f"A near copy of {console.printable(twin)}.")
        return " ".join(sentences)

    def _shown_path(self, path: str) -> str:
        return console.printable(self._pile.short(path))


def _counts(labels: np.ndarray) -> dict[int, int]:
    counts = np.bincount(labels[labels != UNLABELLED])
    return {int(label): int(counts[label]) for label in np.flatnonzero(counts)}
