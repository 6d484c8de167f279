"""Warnings about images that were read, but perhaps not as their owner meant."""

import collections
from collections.abc import Iterable
from typing import NamedTuple

from scone_tf.system import console
from scone_tf.system.console import log

BLANK = "blank"
_NAMED_PER_KIND = 5


class Note(NamedTuple):
    """`text` gives the cause and the remedy, and follows the file's name. `kind` groups notes."""

    kind: str
    text: str


class Summary:
    """Gathers a run's notes, and logs one warning for each kind when it is closed."""

    def __init__(self) -> None:
        self._counts: collections.Counter[str] = collections.Counter()
        self._named: dict[str, list[str]] = collections.defaultdict(list)

    def add(self, name: str, notes: Iterable[Note]) -> None:
        for note in notes:
            self._counts[note.kind] += 1
            if self._counts[note.kind] <= _NAMED_PER_KIND:
                self._named[note.kind].append(f"{console.printable(name)}: {note.text}.")

    def close(self) -> None:
        for kind, lines in self._named.items():
            if more := self._counts[kind] - len(lines):
                lines.append(f"The like holds for {more:,} more.")
            log.warning("%s", "\n  ".join(lines))
        self._counts.clear()
        self._named.clear()
