"""Groups of images that are not independent, such as a burst. It needs no TensorFlow.

All `vectors` are float32 [count, size] and of unit length.
"""

import collections
import dataclasses
import datetime
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from scone_tf.core.errors import InputError, suggestion
from scone_tf.images import intake
from scone_tf.items.item import Item
from scone_tf.system.console import log

HELP = (
    "What makes images one group, besides being near copies: `folder`; `folder:2`, for the first "
    "two levels of folders; `time:60`, for a folder's images until a pause of 60 seconds; "
    "`prefix`, for files whose names differ only in a last number; or a table's column."
)
_MOST_COPY_DISTANCE = 0.05
_COPY_SHARE = 0.1  # Of the median distance, since in a narrow domain all images are close.
_EXACT_COPY_DISTANCE = 1e-5
# A subject moves between frames, so an image that follows another this soon may lie further away.
_NEXT_FRAME_SECONDS, _NEXT_FRAME_FACTOR = 3, 3
_SAMPLED = 512
_ROWS_AT_ONCE = 512
_FEW = 16
_REACH = 5000  # How many images before and after one are compared with it, so that time is linear.
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def copy_distance(vectors: np.ndarray, labels: np.ndarray | None = None) -> float:
    """The distance within which two images like these are near copies.

    With `labels` [count], it goes by images of different classes, which no long burst can skew.
    """
    step = len(vectors) // _SAMPLED + 1
    some, kinds = vectors[::step], (np.arange(len(vectors)) if labels is None else labels)[::step]
    distances = 1 - (some @ some.T)[kinds[:, None] < kinds]
    usual = float(np.median(distances)) if len(distances) else 0.0
    return float(np.clip(_COPY_SHARE * usual, _EXACT_COPY_DISTANCE, _MOST_COPY_DISTANCE))


def near_copies(vectors: np.ndarray, limit: float | None = None) -> list[tuple[int, int]]:
    """Pairs of positions (later, earlier) that join all near copies.

    Each image is joined only to the nearest before it and the nearest after it. That connects a
    burst of any length, whose pairs would be too many to list.
    """
    limit, pairs = limit or copy_distance(vectors), set()
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        rows = np.arange(start, min(start + _ROWS_AT_ONCE, len(vectors)))
        first, last = max(start - _REACH, 0), min(rows[-1] + 1 + _REACH, len(vectors))
        distances = 1 - vectors[rows] @ vectors[first:last].T
        for row in rows[np.count_nonzero(distances <= limit, axis=1) > 1].tolist():
            for low, high in ((first, row), (row + 1, last)):
                side = distances[row - start, low - first : high - first]
                if len(side) and side.min() <= limit:
                    other = low + int(side.argmin())
                    pairs.add((max(row, other), min(row, other)))
    return sorted(pairs)


def dependent(items: Sequence[Item], vectors: np.ndarray, limit: float) -> list[tuple[int, int]]:
    """As `near_copies`, and also each frame of a burst with the one before it."""
    steps = 1 - np.einsum("ij,ij->i", vectors[1 : len(items)], vectors[: len(items)][:-1])
    frames = [
        (before + 1, before)
        for before, distance in enumerate(steps)
        if _is_next_frame(items[before], items[before + 1], distance, limit)
    ]
    return sorted({*near_copies(vectors, limit), *frames})


def _is_next_frame(before: Item, item: Item, distance: float, limit: float) -> bool:
    if distance > _NEXT_FRAME_FACTOR * limit or not (before.taken_at and item.taken_at):
        return False
    try:
        pause = _parsed(item.taken_at) - _parsed(before.taken_at)
    except ValueError:  # A user's own column, which only --group_by=time has to understand.
        return False
    has_clock = ":" in item.taken_at
    return has_clock and abs(pause.total_seconds()) <= _NEXT_FRAME_SECONDS


def _parsed(time: str) -> datetime.datetime:
    """By the camera's own clock."""
    return datetime.datetime.fromisoformat(time).replace(tzinfo=None)


def numbered(items: Sequence[Item], pairs: Sequence[tuple[int, int]]) -> np.ndarray:
    """int [count]: equal for the items that share a `group` or a file, or that `pairs` join."""
    from scipy import sparse  # Slow to import, and every command imports this.

    edges = list(pairs)
    firsts: dict[tuple[str, str], int] = {}
    for position, item in enumerate(items):
        for kind, name in (("group", item.group), ("file", item.digest)):
            if name:
                edges.append((position, firsts.setdefault((kind, name), position)))
    ends = np.array(edges, int).reshape(-1, 2).T
    graph = sparse.coo_array((np.ones(len(edges)), tuple(ends)), shape=(len(items),) * 2)
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def by_first(pairs: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """The same groups as pairs (first, other), of each group's first position and each other."""
    firsts: dict[int, int] = {}
    numbers = numbered([Item()] * (max(map(max, pairs), default=0) + 1), pairs).tolist()
    found = [(firsts.setdefault(number, i), i) for i, number in enumerate(numbers)]
    return sorted(pair for pair in found if pair[0] != pair[1])


def name_after(item: Item) -> str:
    """The name of the near copies whose first this is. No spreadsheet takes it for a number."""
    return f"g{str(item.digest)[:10]}"


def names(items: Sequence[Item], vectors: np.ndarray, limit: float | None = None) -> list[str]:
    """Each item's own `group`, or else that of its near copies. Give them in their paths' order."""
    named: dict[int, str] = {}
    numbers = numbered(items, dependent(items, vectors, limit or copy_distance(vectors))).tolist()
    return [
        item.group or named.setdefault(number, item.group or name_after(item))
        for item, number in zip(items, numbers, strict=True)
    ]


class Bursts:
    """Names the groups of a stream of images, each by the nearest copy among those before it."""

    def __init__(self, distance: float) -> None:
        self._distance = distance
        self._vectors: list[np.ndarray] = []
        self._names: list[str] = []
        self._last = Item()

    def names(self, items: Sequence[Item], vectors: Sequence[np.ndarray | None]) -> list[str]:
        """For the next images. One without a vector is nobody's copy."""
        found = [item.group or name_after(item) for item in items]
        present = [(i, vector) for i, vector in enumerate(vectors) if vector is not None]
        for start in range(0, len(present), _ROWS_AT_ONCE):
            positions, some = zip(*present[start : start + _ROWS_AT_ONCE], strict=True)
            seen = np.concatenate([*self._vectors, new := np.stack(some)])
            # Few come while the network runs, and an unoptimised product takes none of its threads.
            cosines = np.einsum("ij,kj->ik", new, seen, optimize=len(new) > _FEW)
            for position, row in zip(positions, cosines, strict=True):
                found[position] = self._name(items[position], 1 - row[: len(self._names)])
                self._names.append(found[position])
                self._last = items[position]
            self._vectors, self._names = [seen[-_REACH:]], self._names[-_REACH:]
        return found

    def _name(self, item: Item, distances: np.ndarray) -> str:
        if item.group or not len(distances):
            return item.group or name_after(item)
        if _is_next_frame(self._last, item, distances[-1], self._distance):
            return self._names[-1]
        is_copy = distances.min() <= self._distance
        return self._names[distances.argmin()] if is_copy else name_after(item)


def by_rule(items: Sequence[Item], rule: str | None, root: str | os.PathLike) -> list[Item]:
    """The items with the groups that `--group_by` says. `root` is where they were listed from."""
    if not rule or not items:
        return list(items)
    if match := re.fullmatch(r"folder(?::([1-9]\d{0,2}))?", rule.lower()):
        found = _by_folder(items, int(match[1] or 0), root)
    elif match := re.fullmatch(r"time:(\d{1,9}(?:\.\d*)?) ?(s|m|min|h|)", rule.lower()):
        found = _by_time(items, float(match[1]) * _SECONDS[match[2]], root)
    elif rule.lower() == "prefix":
        found = _by_prefix(items, root)
    else:
        found = _by_column(items, rule)
    if missing := found.count(None):
        log.info("--group_by puts %s images of %s in no group.", f"{missing:,}", os.fspath(root))
    return [dataclasses.replace(x, group=name) for x, name in zip(items, found, strict=True)]


def _by_folder(items: Sequence[Item], levels: int, root: str | os.PathLike) -> list[str | None]:
    """A folder that names an example's class is no level. With 0 `levels`, all count."""
    folders = [os.path.dirname(os.path.abspath(str(item.path))) for item in items]
    is_folder = os.path.isdir(root)
    top = os.path.abspath(root) if is_folder else os.path.commonpath(set(folders))
    found: list[str | None] = []
    for item, folder in zip(items, folders, strict=True):
        parts = list(PurePath(os.path.relpath(folder, top)).parts)
        if item.label in parts:
            parts.remove(item.label)
        found.append("/".join(parts[: levels or None]) or None)
    return found


def _by_prefix(items: Sequence[Item], root: str | os.PathLike) -> list[str | None]:
    found: list[str | None] = []
    for item, folder in zip(items, _by_folder(items, 0, root), strict=True):
        prefix = re.sub(r"[\W_]*\d+\)?$", "", PurePath(str(item.path)).stem)
        found.append("/".join(filter(None, (folder, prefix))) or None)
    return found


def _by_time(items: Sequence[Item], pause: float, root: str | os.PathLike) -> list[str | None]:
    """Cameras may fire at the same moment, so a group never spans folders."""
    cameras = collections.defaultdict(list)
    for position, (item, folder) in enumerate(zip(items, _by_folder(items, 0, root), strict=True)):
        if moment := _moment(item):
            cameras[folder].append((moment, position))
    found: list[str | None] = [None] * len(items)
    for folder, shots in cameras.items():
        shots.sort()
        start = shots[0][0]
        for (before, _), (moment, position) in itertools.pairwise([shots[0], *shots]):
            if (moment - before).total_seconds() > pause:
                start = moment
            found[position] = f"{folder or 'from'} {start.isoformat()}"
    return found


def _moment(item: Item) -> datetime.datetime | None:
    text = item.taken_at or intake.capture_time(item.source)
    try:
        return _parsed(text) if text else None
    except ValueError:
        raise InputError(
            f"{item.name} has the time {text!r}. Write times as 2026-03-01T14:05:00, or remove "
            "that column, so that the camera's own are read."
        ) from None


def _by_column(items: Sequence[Item], wanted: str) -> list[str | None]:
    if wanted.lower() == "group":
        return [item.group for item in items]
    heading = next((x for x in items[0].columns if x.casefold() == wanted.casefold()), wanted)
    return [item.columns.get(heading, "").strip() or None for item in items]


def check_rule(rule: str | None, items: Sequence[Item]) -> None:
    """Refuses a rule that has put none of a command's items in a group."""
    if not rule or any(item.group for item in items):
        return
    headings = {heading for item in items for heading in item.columns}
    raise InputError(
        f"--group_by={rule} puts no image in a group: they have no such folders, capture times or "
        f"column.{suggestion(rule, headings)} {HELP}"
    )
