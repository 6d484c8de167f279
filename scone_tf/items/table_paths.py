"""Finds the file that a table's cell names, also if the table was made on another computer."""

import collections
import contextlib
import enum
import functools
import itertools
import os
import re
import unicodedata
import urllib.parse
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from scone_tf.items import digests, listing, names
from scone_tf.items.item import Items, Rejection
from scone_tf.items.table_text import IMAGE_NAME

_FROM_ELSEWHERE = re.compile(r"[/\\]|[A-Za-z][\w+.-]*:[/\\]")  # A whole path, or an address.
_SAMPLE = 1000
_ADDRESS = re.compile(r"[A-Za-z][\w+.-]+://")
_LABEL_STUDIO_UPLOAD = re.compile(r"(?:^|/)upload/\d+/[0-9a-f]{8}-(?=[^/]+$)")
_UPLOADED = "\0"  # Starts the name of an upload, as no file's own name can.


class Match(enum.IntEnum):
    """How much of a cell has to agree with a file's path."""

    WHOLE = 0  # All of it, but for letter case, accents' spelling and a missing ending.
    TAIL = 1  # The one is the end of the other, as with `D:\survey\img\a.jpg` and `img/a.jpg`.
    NAME = 2  # Only the file's name, which is all that an address may say about it.


class Found(NamedTuple):
    """The files that a cell can mean, relative to the root.

    Attributes:
        dropped: The cell's leading folders that are not here, if it took a search.
    """

    files: list[str]
    dropped: tuple[str, ...] | None = None


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _keys(name: str) -> set[str]:
    """What a cell may call a file."""
    uploaded = re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))  # By Label Studio.
    return {_folded(name), _folded(IMAGE_NAME.sub("", name)), _UPLOADED + _folded(uploaded)}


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
        self._searches, self._name = searches, _folded(Path(os.path.abspath(root)).name)
        self.root, self._split = root, names.split_and_rest(Path(table_name).stem)[0]
        self._folder = functools.cache(lambda path: _Folder(os.path.join(root, path)))
        self._spelled = functools.lru_cache(1 << 16)(self._spell_folder)

    def find(self, cell: str, match: Match) -> Found:
        if not cell.isascii():
            with contextlib.suppress(UnicodeEncodeError):  # JSON can keep a name's raw bytes.
                cell = os.fsdecode(cell.encode())  # Names are UTF-8, whatever the locale.
        if not cell:
            return Found([])
        slashed = cell.replace("\\", "/")
        if files := self._whole(cell) or (slashed != cell and self._whole(slashed)):
            return Found(files)
        is_from_elsewhere = bool(_FROM_ELSEWHERE.match(cell))
        if not self._searches or (match == Match.WHOLE and not is_from_elsewhere):
            return Found([])
        # If the cell's own folder is here, its file is simply gone.
        if "/" in slashed and self.has_folder(slashed.rpartition("/")[0]):
            return Found([])
        by_name = match == Match.NAME and bool(_ADDRESS.match(cell))
        for spelling in _spellings(slashed):
            if (found := self._by_tail(spelling, is_from_elsewhere, by_name)).files:
                return found
        return Found([])

    def has_folder(self, cell: str) -> bool:
        return self._spelled(cell.replace("\\", "/") + "/") is not None

    def path(self, file: str) -> str:
        """A file that was found, as this process can open it."""
        return os.path.join(self.root, file) if self.root.parts else file

    def files_in(self, folder: str) -> list[str]:
        """The images in a folder that a cell names, as this process can open them."""
        place = self._spelled(folder + "/" if folder else "")
        found = () if place is None else sorted(self._folder(place).files)
        return [self.path(f"{place}{name}") for name in found if IMAGE_NAME.search(name)]

    def named(self, cell: str) -> list[str]:
        """All files below the root that have the cell's file name."""
        places = self._by_name.get(_folded(re.split(r"[/\\]", cell)[-1]), {})
        return [file for files in places.values() for file in files]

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

    def _by_tail(self, cell: str, is_from_elsewhere: bool, by_name: bool) -> Found:
        *folders, name = (_folded(part) for part in cell.split("/") if part not in (".", ".."))
        given, places = tuple(folders), self._by_name.get(name, {})
        for start in range(len(given)):
            if given[start:] in places:
                return Found(places[given[start:]], given[:start])
        fitting = [place for place in places if place[len(place) - len(given) :] == given]
        if not fitting and () in places and (is_from_elsewhere or given[-1] == self._name):
            return Found(places[()], given)
        if not fitting and by_name:
            fitting = list(places)
        # Kaggle's train.csv means the images in train/, though test/ has the same names.
        if self._split and self._has_own_split:
            fitting = [place for place in fitting if self._split in map(_split_named, place)]
        return Found([path for place in fitting for path in places[place]], ())

    @functools.cached_property
    def _has_own_split(self) -> bool:
        """Whether some folder is named after the same split as the table."""
        folders = {name for places in self._by_name.values() for place in places for name in place}
        return self._split in map(_split_named, folders)


def best_finder(cells: Sequence[str], roots: Sequence[Path], table: str) -> tuple[Finder, Match]:
    """The root and the strictest match that find the most of the files."""
    finders = [Finder(root, table, searches=root is roots[0]) for root in roots]
    sample = cells[:: len(cells) // _SAMPLE + 1]
    for match in Match:
        counts = [sum(bool(finder.find(x, match).files) for x in sample) for finder in finders]
        if any(counts):
            return finders[counts.index(max(counts))], match
    return finders[0], Match.WHOLE


class Files(Protocol):
    """Finds the files of a table's rows."""

    def find(self, cell: str, root: str, digest: str | None, is_labelled: bool) -> str:
        """A row's file, from its cells. Raises a `ValueError` that says why there is none.

        Args:
            is_labelled: Whether its label will count, so that it must be the very same picture.
        """

    def finish(self, found: Items, table: str) -> None:
        """Takes out the items whose files turn out to be in doubt."""


class AsWritten:
    """Takes each path on trust."""

    def find(self, cell: str, root: str, digest: str | None, is_labelled: bool) -> str:
        return os.path.join(root, cell)

    def finish(self, found: Items, table: str) -> None:
        pass


class ByPath:
    """Finds files by their paths alone.

    Args:
        rivals: Other folders from which the paths may start.
    """

    def __init__(self, finder: Finder, match: Match, rivals: Iterable[Path] = ()) -> None:
        self._finder, self._match = finder, match
        others = (root for root in rivals if root.resolve() != finder.root.resolve())
        self._rivals = [Finder(root, "", searches=False) for root in others]
        self._searched: dict[str, dict[str, tuple[str, ...]]] = {}  # By file, then by cell.
        self._find = functools.lru_cache(16)(self._find_anew)  # A picture's boxes come together.

    def find(
        self, cell: str, root: str = "", digest: str | None = None, is_labelled: bool = True
    ) -> str:
        return self._find(cell)

    def _find_anew(self, cell: str) -> str:
        files, dropped = self._finder.find(cell, self._match)
        paths = list(map(self._finder.path, files))
        if not paths:
            raise ValueError(f"there is no file {cell!r}")
        for rival in self._rivals:
            others = map(rival.path, rival.find(cell, Match.WHOLE).files)
            paths += [other for other in others if not _is_same(other, paths[0])]
        if len(paths) > 1:
            raise ValueError(_could_be(cell, paths))
        if dropped is not None:
            self._searched.setdefault(paths[0], {})[cell] = dropped
        return paths[0]

    def finish(self, found: Items, table: str) -> None:
        # One row shows which of its folders is our root. A row from a folder below that one must
        # be found in the same folder here: a file of its name in another is another picture.
        starts = {each for cells in self._searched.values() for each in cells.values() if each}
        starts.add(
            tuple(map(_folded, Path(os.path.abspath(self._finder.root)).as_posix().split("/")))
        )
        doubtful = {}
        for path, cells in self._searched.items():
            (cell, dropped), *others = cells.items()
            if others:
                doubtful[path] = f"both {cell!r} and {others[0][0]!r} could be {path!r}"
            elif any(dropped[:length] in starts for length in range(1, len(dropped))):
                doubtful[path] = f"there is no file {cell!r}"
        found.items = [item for item in found if item.path not in doubtful]
        found.rejected += [Rejection(table, reason) for reason in doubtful.values()]
        for path in [path for path in self._searched if path not in doubtful][:1]:
            cell = next(iter(self._searched[path]))
            found.notes.append(f"Matching paths by their ends, as in {cell!r} for {path!r}.")


class ByDigest:
    """Finds the files of a table of ours. A label goes only to a file with the row's digest.

    Args:
        pile: Further files that a labelled one may have become.
    """

    def __init__(self, roots: Sequence[Path], pile: Sequence[str] = ()) -> None:
        self._roots, self._pile = roots, pile
        self._finder = functools.cache(lambda root: Finder(Path(root), "", searches=False))
        self._digest = functools.cache(digests.of_file)
        self._is_current = functools.cache(lambda root: _is_same(root, "."))
        self._in_folder = functools.cache(lambda finder, name: self._index(finder.files_in(name)))

    def _index(self, paths: Iterable[str]) -> dict[str, str]:
        return {digests.short(self._digest(path) or ""): path for path in paths}

    @functools.cached_property
    def _in_pile(self) -> dict[str, str]:
        return self._index(self._pile)

    @functools.cached_property
    def _pile_by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in dict.fromkeys(self._pile):
            found.setdefault(os.path.basename(path), []).append(path)
        return found

    def _moved(self, cell: str, finders: Sequence[Finder]) -> Iterator[str]:
        """The files with the cell's file name. The pile's come before any sorted copy of them."""
        yield from self._pile_by_name.get(re.split(r"[/\\]", cell)[-1], ())
        yield from (finder.path(file) for finder in finders for file in finder.named(cell))

    def _renamed(self, cell: str, finders: Sequence[Finder], digest: str) -> str | None:
        """The file with this digest in the cell's folder, or else in the pile."""
        folder = cell.replace("\\", "/").rpartition("/")[0]
        beside = (self._in_folder(finder, folder).get(digest) for finder in finders)
        return next(filter(None, beside), None) or self._in_pile.get(digest)

    def find(self, cell: str, root: str, digest: str | None, is_labelled: bool) -> str:
        own = [Path() if self._is_current(root) else root] if root else []
        finders = list(map(self._finder, [*own, *self._roots]))
        if own and not digest and finders[0].root.is_dir():
            del finders[1:]
        paths = [x.path(file) for x in finders for file in x.find(cell, Match.WHOLE).files]
        paths = paths[:1] + [path for path in paths[1:] if not _is_same(path, paths[0])]
        if len(paths) == 1 and not (digest and is_labelled):
            return paths[0]
        if digest:
            # Its folder may have moved. The search starts only if no path fits.
            for path in itertools.chain(paths, self._moved(cell, finders[: len(own) + 1])):
                if (self._digest(path) or "").startswith(digest):
                    return path
            if is_labelled and (renamed := self._renamed(cell, finders, digest)):
                return renamed
        elif paths:
            raise ValueError(_could_be(cell, paths))
        if paths:
            raise ValueError(
                f"{paths[0]!r} is not the file that was labelled; if you have only edited it, "
                "empty the row's digest"
            )
        raise ValueError(f"there is no file {cell!r}")

    def finish(self, found: Items, table: str) -> None:
        pass


def _could_be(cell: str, paths: Sequence[str]) -> str:
    return f"{cell!r} could be {paths[0]!r} or {paths[1]!r}; give its whole path"


def _is_same(first: str, second: str) -> bool:
    try:
        return first == second or os.path.samefile(first, second)
    except (OSError, ValueError):
        return False


@functools.lru_cache(1024)
def _split_named(folder: str) -> str | None:
    return names.split_and_rest(folder)[0]


def _spellings(cell: str) -> list[str]:
    """A cell, then the path within it if it is an address, then its name before an upload."""
    address = cell.partition("?d=")[2] or cell.partition("?")[0]  # Label Studio's local files.
    path = urllib.parse.unquote(address)
    *upload, name = _LABEL_STUDIO_UPLOAD.split(path)
    spellings = dict.fromkeys([name, _UPLOADED + name] if upload else [cell, path])
    return [each for each in spellings if each.rpartition("/")[2] not in ("", ".", "..")]
