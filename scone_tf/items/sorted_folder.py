"""The record of a folder that images were sorted into, which says who labelled each of them."""

import collections
import dataclasses
import functools
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from scone_tf.items import digests
from scone_tf.items.item import MODEL, NO_CLASS, PERSON, UNKNOWN, Item, Items, Rejection
from scone_tf.system import files

FORMAT = 1
RECORD = "scone_sorted.jsonl"
_MAX_BYTES = 2 << 30


@dataclasses.dataclass(frozen=True)
class Entry:
    """A link or a copy that sorting made.

    Attributes:
        path: Its place, relative to the sorted folder.
        mark: A link's target, or a copy's size and time.
        is_class: False if the label stands for no class.
        digest: Of the original. The first release did not record it.
        content: The digest of the entry itself, which is another for a box.
    """

    path: str
    original: str
    label: str
    labelled_by: str
    mark: str
    is_class: bool
    digest: str | None
    content: str | None
    box: str | None
    format: int = FORMAT

    @property
    def folder(self) -> str:
        return self.path.partition("/")[0]

    @property
    def meaning(self) -> Any:
        """Its class, or `NO_CLASS`."""
        return self.label if self.is_class else NO_CLASS

    def line(self) -> str:
        return json.dumps(vars(self)) + "\n"


def _upgrade(content: dict[str, Any]) -> dict[str, Any]:
    earlier = {
        "is_class": content["label"] != UNKNOWN,
        "digest": None,
        "content": None,
        "box": None,
    }
    return earlier | content


def mark(path: str | os.PathLike) -> str:
    if os.path.islink(path):
        return os.readlink(os.fspath(path))
    status = os.stat(path)
    return f"{status.st_size} {status.st_mtime_ns}"


def read_record(folder: Path) -> dict[str, Entry]:
    """The entries by their paths. Of two lines for one path, the later counts."""
    path, entries = folder / RECORD, {}
    if path.exists():
        with files.fields_of(path):
            # What follows the last line break is a line that a kill has cut short.
            for line in files.read_bytes(path, _MAX_BYTES).split(b"\n")[:-1]:
                content = json.loads(line)
                files.check_format(path, content.get("format"), FORMAT)
                entry = Entry(**_upgrade(content))
                if Path(entry.path).is_absolute() or ".." in Path(entry.path).parts:
                    raise ValueError(f"{entry.path!r} lies outside its folder")
                entries[entry.path] = entry
    return entries


def write_record(folder: Path, entries: Iterable[Entry]) -> None:
    files.write_text(folder / RECORD, "".join(entry.line() for entry in entries))


def vacated(folder: Path, entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """The entries whose files the user has moved or deleted, by their marks."""
    found: dict[str, list[Entry]] = {}
    for entry in entries:
        if not os.path.lexists(folder / entry.path):
            found.setdefault(entry.mark, []).append(entry)
    return found


class SortedFolder:
    """Tells the files that sorting put under a label from those that a person put there."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._entries = folder, read_record(folder)
        self._label_of = {entry.folder: entry.meaning for entry in self._entries.values()}
        self._by_identity: dict[str, list[Entry]] = collections.defaultdict(list)
        for entry in self._entries.values():
            for key in filter(None, (entry.content, entry.mark)):
                self._by_identity[key].append(entry)
        self._vacated = vacated(folder, self._entries.values())
        self._is_there = functools.cache(lambda name: (folder / name).is_dir())

    def add(self, found: Items, file: Path, name: str, split: str | None) -> None:
        """Adds a file from the class folder `name`, with its label and who gave that."""
        label = self._label_of.get(name, name)
        in_place = self._entries.get(file.relative_to(self._folder).as_posix())
        if in_place and in_place.labelled_by == MODEL and _mark_or_none(file) == in_place.mark:
            found.items.append(Item(str(file), label, MODEL, split=split))
            return
        digest = digests.of_file(file)
        marked = self._by_identity.get(_mark_or_none(file) or "", [])
        if file.is_symlink() and self._is_misled(file, in_place, marked, digest):
            reason = "it leads to no picture, or to another than the one that was sorted"
            found.rejected.append(Rejection(str(file), reason))
            return
        # Two copies may have one size and time, so a mark counts only where there is no digest.
        same = self._by_identity.get(digest or "") or [x for x in marked if not x.content]
        # A folder that was renamed as a whole still holds guesses.
        is_renamed = name not in self._label_of
        unmoved = [
            x for x in same if x.folder == name or (is_renamed and not self._is_there(x.folder))
        ]
        if in_place and (in_place in same or not same):
            unmoved = [in_place]
        authors = {entry.labelled_by for entry in unmoved} or {PERSON}
        author = PERSON if PERSON in authors else min(authors)
        found.items.append(Item(str(file), label, author, split=split))

    def _is_misled(
        self, link: Path, in_place: Entry | None, marked: list[Entry], digest: str | None
    ) -> bool:
        """Whether a link may have been made for another picture than its target is now."""
        target = mark(link)
        if in_place and in_place.mark == target:
            return in_place.content not in (None, digest)
        if moved := self._vacated.get(target):
            return any(entry.content not in (None, digest) for entry in moved)
        return bool(marked) and not {None, digest} & {entry.content for entry in marked}


def _mark_or_none(path: Path) -> str | None:
    return mark(path) if os.path.lexists(path) else None
