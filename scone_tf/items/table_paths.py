"""Finds the file that a table's cell names, also if the table was made on another computer."""

import collections
import contextlib
import enum
import functools
import os
import re
import unicodedata
import urllib.parse
from pathlib import Path

from scone_tf.items import listing, names
from scone_tf.items.table_text import IMAGE_NAME

_FROM_ELSEWHERE = re.compile(r"[/\\]|[A-Za-z][\w+.-]*:[/\\]")  # A whole path, or an address.
_LABEL_STUDIO_UPLOAD = re.compile(r"(?:^|/)upload/\d+/[0-9a-f]{8}-(?=[^/]+$)")


class Match(enum.IntEnum):
    """How much of a cell has to agree with a file's path."""

    WHOLE = 0  # All of it, but for letter case, accents' spelling and a missing ending.
    TAIL = 1  # The one is the end of the other, as with `D:\survey\img\a.jpg` and `img/a.jpg`.
    NAME = 2  # Only the file's name.


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _keys(name: str) -> set[str]:
    """What a cell may call a file."""
    return {_folded(name), _folded(IMAGE_NAME.sub("", name))}


class _Folder:
    """One folder's entries. A listing is far quicker than a look at the disk for each row."""

    def __init__(self, path: str) -> None:
        self.files: set[str] = set()
        self.folders: set[str] = set()
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                    (self.folders if is_folder else self.files).add(entry.name)
        except (OSError, ValueError):
            pass

    @functools.cached_property
    def spellings(self) -> dict[str, list[str]]:
        found = collections.defaultdict(list)
        for name in sorted(self.files | self.folders):
            for key in _keys(name):
                found[key].append(name)
        return found

    def named(self, name: str, among: set[str]) -> list[str]:
        if name in among:
            return [name]
        similar = [each for each in self.spellings.get(_folded(name), ()) if each in among]
        composed = unicodedata.normalize("NFC", name)
        return [
            each for each in similar if unicodedata.normalize("NFC", each) == composed
        ] or similar


class Finder:
    """Looks for files in and below `root`, for the table whose file is named `table_name`.

    Unless it `searches`, it takes only whole paths, and never lists all that lies below `root`.
    """

    def __init__(self, root: Path, table_name: str, searches: bool) -> None:
        self._searches = searches
        self.root, self._split = root, names.split_and_rest(Path(table_name).stem)[0]
        self._folder = functools.cache(lambda path: _Folder(os.path.join(root, path)))
        self._spelled = functools.lru_cache(1 << 16)(self._spell_folder)

    def find(self, cell: str, match: Match) -> tuple[list[str], bool]:
        """The files that a cell can mean, relative to `root`, and whether it gave a whole path."""
        if not cell.isascii():
            with contextlib.suppress(UnicodeEncodeError):  # JSON can keep a name's raw bytes.
                cell = os.fsdecode(cell.encode())  # Names are UTF-8, whatever the locale.
        if not cell:
            return [], True
        if found := self._whole(cell) or ("\\" in cell and self._whole(cell.replace("\\", "/"))):
            return found, True
        if not self._searches or (match == Match.WHOLE and not _FROM_ELSEWHERE.match(cell)):
            return [], True
        for spelling in _spellings(cell.replace("\\", "/")):
            if found := self._by_tail(spelling, match):
                return found, False
        return [], False

    def _whole(self, cell: str) -> list[str]:
        parent, slash, name = cell.rpartition("/")
        if (place := self._spelled(parent + slash)) is None:
            return []
        folder = self._folder(place)
        return [place + each for each in folder.named(name, folder.files)]

    def _spell_folder(self, path: str) -> str | None:
        """A folder as the disk spells it: empty for `root`, else with a slash at its end."""
        place = "/" if path.startswith("/") else ""
        for part in path.split("/"):
            if part in ("", "."):
                continue
            if not os.path.isdir(os.path.join(self.root, place, part)):
                folder = self._folder(place)
                if len(found := folder.named(part, folder.folders)) != 1:
                    return None
                part = found[0]
            place += part + "/"
        return place

    @functools.cached_property
    def _by_name(self) -> dict[str, dict[tuple[str, ...], list[str]]]:
        """The files below `root`, by what a cell may call them and by their folders."""
        found: dict[str, dict[tuple[str, ...], list[str]]] = {}
        depth = len(self.root.parts)
        for path in listing.list_files(self.root):
            parts = path.parts[depth:]
            folders = tuple(map(_folded, parts[:-1]))
            for key in _keys(path.name):
                found.setdefault(key, {}).setdefault(folders, []).append("/".join(parts))
        return found

    def _by_tail(self, cell: str, match: Match) -> list[str]:
        *given, name = (_folded(part) for part in cell.split("/") if part not in (".", ".."))
        places = self._by_name.get(name, {})
        tails = (tuple(given[start:]) for start in range(len(given)))
        if longest := next((tail for tail in tails if tail in places), None):
            return places[longest]
        fitting = [place for place in places if list(place[len(place) - len(given) :]) == given]
        if not fitting and () in places:
            fitting = [()]
        if not fitting and match == Match.NAME:
            fitting = list(places)
        # Kaggle's train.csv means the images in train/, though test/ has the same names.
        if len(fitting) > 1 and self._split:
            ours = [place for place in fitting if self._split in map(_split_named, place)]
            fitting = ours or fitting
        return [path for place in fitting for path in places[place]]


@functools.lru_cache(1024)
def _split_named(folder: str) -> str | None:
    return names.split_and_rest(folder)[0]


def _spellings(cell: str) -> list[str]:
    """A cell, then the path within it if it is an address, then its name before an upload."""
    address = cell.partition("?d=")[2] or cell.partition("?")[0]  # Label Studio's local files.
    path = urllib.parse.unquote(address)
    spellings = dict.fromkeys([cell, path, _LABEL_STUDIO_UPLOAD.split(path)[-1]])
    return [each for each in spellings if each.rpartition("/")[2] not in ("", ".", "..")]
