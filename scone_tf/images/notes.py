"""Warnings about images that were read, but perhaps not as their owner meant."""

import collections
from typing import NamedTuple

from scone_tf.system import console
from scone_tf.system.console import log

BLANK = "blank"
_NAMED_PER_KIND = 10


class Note(NamedTuple):
    """`text` gives the cause and the remedy, and follows the file's name. `kind` groups notes."""

    kind: str
    text: str


class NoteLog:
    """Names every blank image. Of the other kinds, which come by the folder, it names a few."""

    def __init__(self) -> None:
        self._counts: collections.Counter[str] = collections.Counter()

    def add(self, name: str, note: Note) -> None:
        self._counts[note.kind] += 1
        if note.kind == BLANK or self._counts[note.kind] <= _NAMED_PER_KIND:
            log.warning("%s: %s.", console.printable(name), note.text)

    def close(self) -> None:
        for kind, count in self._counts.items():
            if kind != BLANK and count > _NAMED_PER_KIND:
                more = f"{count - _NAMED_PER_KIND:,}"
                log.warning("The warning about the %s holds for %s more images.", kind, more)
