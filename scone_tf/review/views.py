"""The views: which images each lists, and what the page is told about them."""

import collections
import dataclasses
import os
import threading
import urllib.parse
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.labelling import groups, selection
from scone_tf.labelling.prediction import is_unknown
from scone_tf.review.auditing import Auditor
from scone_tf.review.findings import UNLABELLED, Findings
from scone_tf.review.learning import ROWS_AT_ONCE
from scone_tf.review.pile import Place
from scone_tf.review.session import Session
from scone_tf.review.store import AUDIT, NONE, Label
from scone_tf.system import console

PAGE_SIZE = 84  # Fills whole rows of 4, 6, 7 or 12.
SUGGESTED = 24
NAMES = (
    "groups", "series", "group", "next", "audit", "unchecked", "class", "examples", "strangers",
    "suspects", "none", "elsewhere", "imported", "conflicts", "lost", "problems", "similar",
    "search",
)  # fmt: skip

_COUNTED = ("strangers", "suspects", "none", "elsewhere", "imported", "conflicts", "lost")
# Those that a labelled image leaves, and those that need not wait for the model.
_SHRINKING = ("series", "next", "audit", "unchecked", "class", "strangers", "suspects", "conflicts")
_WITHOUT_GUESSES = ("groups", "series", "audit", "problems")
_SHOWN_PER_GROUP = 8
_SERIES_PER_PAGE = 12
_NEAREST = 3
_MAX_SIMILAR = 10 * PAGE_SIZE
_REGROUP_GROWTH = 1.5
_SECONDS_FOR_REFIT = 10


class Views:
    """Remembers the clusters and the suggestions, which take a moment to find."""

    def __init__(self, session: Session, auditor: Auditor) -> None:
        self._session, self._pile, self._auditor = session, session.pile, auditor
        self._lock = threading.Lock()
        self._clusters: tuple[int, list[np.ndarray]] = 0, []
        self._suggested: list[int] = []
        self._suggested_for = 0, False
        self._found: tuple[str, np.ndarray] = "", np.zeros(0, np.float32)
        self._series: dict[int, np.ndarray] | None = None

    def counts(self, found: Findings) -> dict[str, int]:
        counts = {view: len(self._rows(view, "", found)) for view in _COUNTED}
        counts["lost"] += len(self._missing(found))
        return counts | {
            "unchecked": len(found.labels.unchecked),
            "problems": len(self._pile.problems),
            "series": len(self._open_series(found)),
        }

    def sheet(
        self, view: str, subject: str, start: int, anew: bool = False
    ) -> tuple[Findings, dict[str, Any]]:
        """A page of a view, and the findings that it shows.

        Args:
            subject: A class's or a group's number, an image's id, or the words of a search.
            anew: Whether the person wants other suggestions than those that are left.
        """
        if view not in NAMES:
            raise InputError(f"There is no view {view!r}. Choose one in the side bar.")
        found = self._session.followed(0 if view in _WITHOUT_GUESSES else _SECONDS_FOR_REFIT)
        size = _SERIES_PER_PAGE if view == "series" else PAGE_SIZE
        listed: Any
        if view == "groups":
            listed = self._unnamed_clusters(found)
        elif view == "series":
            listed = self._open_series(found)
        elif view == "problems":
            listed = sorted(self._pile.problems)
        elif view == "next":
            listed = self._next(found, anew)
        else:
            listed = self._rows(view, subject, found)
        missing = self._missing(found) if view == "lost" else []
        total = len(listed) + len(missing)
        start = min(start, max(total - 1, 0) // size * size) if start >= total else start
        page = listed[start : start + size]
        table = missing[max(start - len(listed), 0) : max(start + size - len(listed), 0)]

        sections = []
        if view == "groups":
            sections = page
        elif view == "series":
            sections = [self._series_section(number, found) for number in page]
        elif view == "problems":
            table = page
        elif view == "group" and len(page):
            sections = [self._series_section(int(subject), found) | {"ids": self._ids(page)}]
        elif len(page):
            sections = [{"ids": self._ids(page)}]
        return found, {
            "sections": sections,
            "rows": [list(map(console.printable, cells)) for cells in table],
            "start": start,
            "length": min(size, total - start),
            "total": total,
            "page_size": size,
            "shrinks": view in _SHRINKING,
        }

    # What each view lists

    def _rows(self, view: str, subject: str, found: Findings) -> np.ndarray:
        labels, unchecked, pile = found.labels, found.labels.unchecked, self._pile
        number = int(subject) if subject.isdecimal() and len(subject) < 10 else -2
        decisions, done = labels.decided.decisions, self._session.last_import

        def of_class() -> np.ndarray:
            return self._least_certain_first(unchecked[found.answers[unchecked] == number], found)

        def waiting() -> np.ndarray:
            progress = self._auditor.progress(found)
            return progress.waiting[progress.waiting >= 0] if progress else np.zeros(0, int)

        def changed() -> np.ndarray:
            rows = list(pile.changed) if labels.is_ready else []
            rows = [x for x in rows if pile.changed[x] in labels.decided.labels]
            return np.array([row for row in rows if pile.ids[row] not in decisions], int)

        listings: dict[str, Callable[[], np.ndarray]] = {
            "group": lambda: self.series(found).get(number, np.zeros(0, int)),
            "audit": waiting,
            "unchecked": lambda: self._least_certain_first(unchecked, found),
            "class": of_class,
            "examples": lambda: np.flatnonzero(labels.own == number),
            "strangers": lambda: found.strangers,
            "suspects": lambda: found.suspects,
            "none": lambda: np.flatnonzero(labels.own == NONE),
            "elsewhere": lambda: np.flatnonzero(labels.places == Place.ELSEWHERE),
            "imported": lambda: self.rows_of(done.before if done else (), found),
            "conflicts": lambda: self.rows_of(labels.decided.conflicts, found),
            "lost": changed,
            "similar": lambda: self._similar(urllib.parse.unquote(subject), labels.count),
            "search": lambda: self._search(urllib.parse.unquote(subject), found),
        }
        return listings[view]()

    def rows_of(self, images: Iterable[str], found: Findings) -> np.ndarray:
        """Of those that have been read."""
        count = found.labels.count
        rows = np.array([self._pile.rows.get(image, count) for image in images], int)
        return rows[rows < count]

    def _ids(self, rows: Iterable[int]) -> list[str]:
        return [self._pile.ids[row] for row in rows]

    def _least_certain_first(self, rows: np.ndarray, found: Findings) -> np.ndarray:
        """What an audit vouches for comes last, whatever its score is now."""
        progress = self._auditor.progress(found)
        scores = np.minimum(found.ranked.scores[rows], 1)
        scores += 2 * progress.is_vouched[rows] if progress else 0
        return rows[np.argsort(scores, kind="stable")]

    def _missing(self, found: Findings) -> list[list[str]]:
        decided, files = found.labels.decided, self._session.store.files
        return sorted(
            [files[image].path + (f" [{image[65:]}]" if ":" in image else ""), _name(found, label)]
            for image in (self._pile.missing if found.labels.is_ready else ())
            if (label := decided.labels.get(image)) is not None
        )

    def _similar(self, image: str, count: int) -> np.ndarray:
        row = self._pile.rows.get(image, count)
        if row >= count:
            return np.zeros(0, int)
        cosines = self._pile.vectors[:count] @ self._pile.vectors[row]
        cosines[row] = np.inf
        return np.argsort(-cosines, kind="stable")[:_MAX_SIMILAR]

    def _search(self, words: str, found: Findings) -> np.ndarray:
        """The last search's cosines are kept, since the page asks again after every label."""
        refitter, labels = self._session.refitter, found.labels
        (vector,) = refitter.encoder.embed_texts(refitter.options.sentences([words]))
        last_words, cosines = self._found
        parts = [cosines if words == last_words else cosines[:0]]
        for start in range(len(parts[0]), labels.count, ROWS_AT_ONCE):
            rows = np.arange(start, min(start + ROWS_AT_ONCE, labels.count))
            parts.append(self._pile.features.read(rows) @ vector)
        self._found = words, (cosines := np.concatenate(parts))
        rows = np.flatnonzero(labels.in_pile & ~labels.is_blank)
        return rows[np.argsort(-cosines[rows], kind="stable")][:_MAX_SIMILAR]

    def _has_grown(self, size: int, found: Findings) -> bool:
        return found.labels.count > size * (1 if found.labels.is_ready else _REGROUP_GROWTH)

    def _next(self, found: Findings, anew: bool) -> list[int]:
        """A batch stays until it is worked off, and returns if its labels are undone."""
        labels, has_guesses = found.labels, found.scorer is not None
        with self._lock:
            size, had_guesses = self._suggested_for
            if had_guesses != has_guesses or self._has_grown(size, found):
                self._suggested = []
            left = [x for x in self._suggested if x < labels.count and labels.own[x] == UNLABELLED]
            if left and not anew:
                return left[:SUGGESTED]
            candidates = labels.unchecked[~labels.is_blank[labels.unchecked]]
            batch = selection.to_label(
                self._pile.vectors[: labels.count],
                np.setdiff1d(candidates, left) if len(candidates) > len(left) else candidates,
                np.flatnonzero(labels.own != UNLABELLED),
                found.ranked.margins if has_guesses else None,
                SUGGESTED,
                self._pile.groups if labels.is_ready else None,
            )
            self._suggested = [row for row in self._suggested if row not in left] + batch
            self._suggested_for = labels.count, has_guesses
            return batch

    # Clusters, which only look alike, and series, which are the groups of `predict`

    def are_clusters_named(self, found: Findings) -> bool:
        """Clusters that nobody has opened count as named: the examples came from elsewhere."""
        own, clusters = found.labels.own, self._clusters[1]
        return all((own[rows[rows < len(own)]] != UNLABELLED).any() for rows in clusters)

    def _unnamed_clusters(self, found: Findings) -> list[dict[str, Any]]:
        labels, vectors = found.labels, self._pile.vectors
        with self._lock:
            if self._has_grown(self._clusters[0], found):
                rows = np.flatnonzero(labels.in_pile)
                some = vectors[: len(rows)] if len(rows) == labels.count else vectors[rows]
                self._clusters = labels.count, [rows[each] for each in selection.clusters(some)]
            size, clusters = self._clusters
        sections = []
        for number, rows in enumerate(clusters):
            rows = rows[rows < labels.count]
            if len(shown := rows[labels.own[rows] == UNLABELLED][:_SHOWN_PER_GROUP]):
                group = _group(f"{size}-{number}", rows, found)
                sections.append({"group": group, "ids": self._ids(shown)})
        return sorted(sections, key=lambda section: section["group"]["labelled"] > 0)

    def series(self, found: Findings) -> dict[int, np.ndarray]:
        """The rows of each group of the pile that has several images, the largest first."""
        pile = self._pile
        if pile.groups is None or not found.labels.is_ready:
            return {}
        if self._series is None:
            rows = np.flatnonzero(found.labels.in_pile)
            rows = pile.in_order(rows[np.bincount(pile.groups[rows])[pile.groups[rows]] > 1])
            members = collections.defaultdict(list)
            for row in rows.tolist():
                members[int(pile.groups[row])].append(row)
            by_size = sorted(members.items(), key=lambda pair: -len(pair[1]))
            self._series = {number: np.array(each) for number, each in by_size}
        return self._series

    def _open_series(self, found: Findings) -> list[int]:
        """Those with an image that has no label."""
        if not (series := self.series(found)) or self._pile.groups is None:
            return []
        numbers = np.fromiter(series, int)
        return numbers[np.isin(numbers, self._pile.groups[found.labels.unchecked])].tolist()

    def _series_section(self, number: int, found: Findings) -> dict[str, Any]:
        """It shows images from all along the series, since a name labels the whole of it."""
        rows, name = self.series(found)[number], self._pile.group_names[number]
        first = self._pile.item(rows[0])
        if name == groups.name_after(first):
            name = self._pile.short(first.path)
        spread = np.linspace(0, len(rows) - 1, min(len(rows), _SHOWN_PER_GROUP)).round().astype(int)
        group = _group(str(number), rows, found) | {
            "is_real": True,
            "name": console.printable(name),
        }
        return {"group": group, "ids": self._ids(rows[spread])}

    # What is said about an image

    def decisions(self, images: Iterable[str], found: Findings) -> dict[str, dict[str, Any]]:
        """Each image's label, and why. Only an answer to the latest audit counts as an answer."""
        decided, described = found.labels.decided, {}
        for image in images:
            decision = decided.decisions.get(image)
            label, why = decision[:2] if decision else (None, None)
            is_earlier = why == AUDIT and image not in decided.answers
            described[image] = {"label": label, "why": "earlier" if is_earlier else why}
        return described

    def describe(self, images: Iterable[str], view: str, found: Findings) -> dict[str, Any]:
        pile, series = self._pile, self.series(found)
        rows = np.unique(self.rows_of(images, found))
        described = self.decisions(self._ids(rows), found)
        guesses, nearest = self._guesses(rows, found), self._nearest(rows, found)
        for position, row in enumerate(rows.tolist()):
            item, group = (
                pile.item(row),
                pile.groups[row] if series and pile.groups is not None else None,
            )
            remark, offer = self._remark(row, view, found)
            described[pile.ids[row]] |= guesses[position] | {
                "path": console.printable(pile.short(item.path)),
                "is_box": item.box is not None,
                "copies": len(pile.files[row]),
                "group": str(group) if group in series else None,
                "notes": [f"{note.text[0].upper()}{note.text[1:]}." for note in pile.notes[row]],
                "nearest": nearest[position],
                "remark": remark,
                "offer": offer,
            }
        return described

    def _guesses(self, rows: np.ndarray, found: Findings) -> list[dict[str, Any]]:
        """From the latest head, which may not have reached these images in the pile's own order."""
        described = [dict.fromkeys(("guess", "score", "second", "second_score")) for _ in rows]
        if found.scorer is None or not len(rows):
            return described
        scorer = dataclasses.replace(found.scorer, factor=found.factor)
        scores = scorer.scores(self._pile.features.read(rows))
        for position in np.flatnonzero(found.labels.can_guess[rows]).tolist():
            (first, score), second = scores.prediction(position, scorer.classes, np.inf, 2).top
            is_rejected = is_unknown(scores.distance[position], found.limit)
            described[position]["guess"] = NONE if is_rejected else first
            described[position]["score"] = None if is_rejected else score
            described[position]["second"], described[position]["second_score"] = second
        return described

    def _nearest(self, rows: np.ndarray, found: Findings) -> list[list[dict[str, Any]]]:
        pile, own, examples = self._pile, found.labels.own, found.labels.examples
        examples = examples[found.labels.places[examples] != Place.GONE]
        cosines = pile.vectors[rows] @ pile.vectors[examples].T
        cosines[(rows[:, None] == examples) | pile.is_blank[rows, None]] = -np.inf
        count = min(_NEAREST, len(examples))
        return [
            [
                {
                    "id": pile.ids[examples[i]],
                    "label": int(own[examples[i]]),
                    "similarity": float(each[i]),
                }
                for i in sorted(np.argpartition(-each, count - 1)[:count], key=lambda i: -each[i])
                if each[i] > -np.inf
            ]
            for each in cosines
        ]

    def _remark(self, row: int, view: str, found: Findings) -> tuple[str, dict[str, Label] | None]:
        """Why the image is in this view, and the other label that a person may take for it."""
        pile, decided, done = self._pile, found.labels.decided, self._session.last_import
        image = pile.ids[row]
        if view == "suspects" and found.assessment and row in found.suspects:
            if (twin := found.assessment.twins.get(row)) is not None:
                name = console.printable(os.path.basename(pile.item(twin).name))
                return f"Its near copy {name} has another label.", None
            return f"Looks like {_name(found, found.assessment.contradicted[row])}.", None
        if view == "conflicts" and image in decided.conflicts:
            theirs = decided.conflicts[image]
            label = NONE if theirs == "" else decided.names.get(theirs or "") or theirs
            return f"The import says: {_name(found, label)}.", {"label": label}
        if view == "lost" and (old := decided.labels.get(pile.changed.get(row, ""))) is not None:
            return f"The file has changed. Its label was: {_name(found, old)}.", {"label": old}
        if view == "imported" and done and (before := done.before.get(image)) is not None:
            return f"Before the import: {_name(found, before)}.", None
        return "", None


def _name(found: Findings, label: Label) -> str:
    if isinstance(label, str):
        return label
    if label is None:
        return "no label"
    return found.labels.decided.last_names.get(label, "no class")


def _group(key: str, rows: Sequence[int] | np.ndarray, found: Findings) -> dict[str, Any]:
    own = found.labels.own[rows]
    own = own[own != UNLABELLED]
    commonest = int(np.bincount(own).argmax()) if len(own) else None
    return {"key": key, "size": len(rows), "labelled": len(own), "label": commonest}
