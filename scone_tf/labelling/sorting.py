"""Links or copies images into one folder per label, and leaves every file of the user's alone."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import os
import shutil
import stat
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pathvalidate

from scone_tf.core.errors import InputError
from scone_tf.images import intake, mending
from scone_tf.items import digests, labels, listing, sorted_folder
from scone_tf.items.item import NO_CLASS, PERSON, UNKNOWN, Item
from scone_tf.items.sorted_folder import RECORD, Entry
from scone_tf.system import console, files
from scone_tf.system.console import log

MODES = ("link", "copy")
_MAX_NAME_BYTES = 200


def check_destination(folder: Path, inputs: Iterable[Path], flag: str) -> None:
    """Sorted images among the inputs would come back as further queries, or as examples."""
    place = folder.resolve()
    sorted_folders = {place / entry.folder for entry in sorted_folder.read_record(folder).values()}
    for given in map(Path, inputs):
        if given.is_dir() and place.is_relative_to(given.resolve()):
            raise InputError(f"{folder} is inside {given}. Choose another {flag}, outside it.")
        lies_in = given.resolve() if given.is_dir() else given.parent.resolve()
        if sorted_folders & {lies_in, *lies_in.parents}:
            raise InputError(f"{given} is sorted in {folder} already. Choose another {flag}.")
    files.ensure_writable(folder, flag)


def sort_into(folder: Path, items: Iterable[Item], mode: str) -> list[str]:
    """Sorts the items that have a label, and returns the paths of those that have vanished.

    What an earlier run put under another label moves, unless the user has changed or moved it, or
    that label was a person's and the new one is a guess. A box becomes a file of its own.
    """
    labelled = [item for item in items if item.label is not None and item.path]
    vanished = []
    with files.locked(folder):
        sorter = _Sorter(folder, mode, [item.label for item in labelled])
        sorted_folder.write_record(folder, sorter.entries.values())
        with (
            open(folder / RECORD, "a", 1, "utf-8") as record,
            console.progress("Sorting", len(labelled), "image", leave=False) as bar,
        ):
            for item in labelled:
                bar.update()
                if not os.path.isfile(item.source):
                    vanished.append(item.source)
                else:
                    sorter.sort(item, record.write)
        sorted_folder.write_record(folder, sorter.entries.values())
    if sorter.left_alone:
        log.info(
            "Images that you have labelled, moved, changed or deleted in %s stay as they are (%s).",
            folder, f"{sorter.left_alone:,}",
        )  # fmt: skip
    return vanished


class _Sorter:
    """One run over a sorted folder.

    Attributes:
        entries: The record, by path. It keeps entries whose files the user has moved or deleted.
        left_alone: How many items stay where the user wants them, and not under their new label.
    """

    def __init__(self, folder: Path, mode: str, wanted: Sequence[Any]) -> None:
        self._folder, self._mode = folder, mode
        self.entries, self.left_alone = sorted_folder.read_record(folder), 0
        if not any(self._files()):  # The user has emptied it, to start afresh.
            self.entries = {}
        self._names = _folder_names(wanted, self.entries.values())
        self._by_original = {(x.original, x.box): x for x in self.entries.values()}
        self._by_content: dict[tuple, list[Entry]] = collections.defaultdict(list)
        for entry in self.entries.values():
            self._by_content[self._content_key(entry), entry.box].append(entry)
        self._digest = functools.cache(digests.of_file)
        self._vacated = sorted_folder.vacated(folder, self.entries.values())
        self._numbers: dict[str, Iterator[str]] = {}

    def _files(self) -> Iterator[Path]:
        for name in os.listdir(self._folder):
            if (self._folder / name).is_dir() and not listing.is_litter(name):
                yield from listing.list_files(self._folder / name)

    def _content_key(self, entry: Entry) -> str:
        """An entry of the first release has no digest. Its copy gives one, and its link a name."""
        known = entry.digest or digests.of_file(self._folder / entry.path)
        return known or os.path.basename(entry.original)

    @functools.cached_property
    def _moved(self) -> dict[str | None, list[Path]]:
        """The files that are not where sorting put them, by their marks and digests."""
        found: dict[str | None, list[Path]] = {}
        for file in self._files():
            entry = self.entries.get(file.relative_to(self._folder).as_posix())
            if entry is None or not self._is_untouched(entry):
                content = None if file.is_symlink() else digests.of_file(file)
                for key in filter(None, (content, sorted_folder.mark(file))):
                    found.setdefault(key, []).append(file)
        return found

    def sort(self, item: Item, record: Callable[[str], object]) -> None:
        """`record` takes each entry's line before its file appears, so no guess is unrecorded."""
        original = os.path.abspath(item.source)
        digest = item.digest or digests.of_file(original)
        wanted = Entry(
            "", original, str(item.label), str(item.labelled_by), "", item.label is not NO_CLASS,
            digest, digest, str(item.box) if item.box else None,
        )  # fmt: skip
        name = self._names[wanted.meaning]
        earlier = self._earlier(wanted)
        if earlier and not self._may_change(earlier, wanted):
            self.left_alone += earlier.meaning != wanted.meaning
            self._follow(earlier, original)
            return
        if earlier is None or not os.path.lexists(self._folder / earlier.path):
            self._make(item, wanted, name, record)
            if earlier:
                del self.entries[earlier.path]
            return
        path = earlier.path
        wanted = dataclasses.replace(wanted, content=earlier.content or digest, mark=earlier.mark)
        if earlier.folder != name:
            path = self._free_path(name, Path(earlier.path).with_stem(Path(original).stem).name)
            record(dataclasses.replace(wanted, path=path).line())
            (self._folder / earlier.path).rename(self._folder / path)
            del self.entries[earlier.path]
        place = self._folder / path
        if place.is_symlink() and (self._mode == "copy" or earlier.mark != original):
            self._place(original, place)
        self._enter(wanted, path, record)

    def _earlier(self, wanted: Entry) -> Entry | None:
        """The entry of the same picture, whose original may have moved since."""
        entry = self._by_original.get((wanted.original, wanted.box))
        if entry and self.entries.get(entry.path) is entry:
            place = self._folder / entry.path
            if (entry.digest or digests.of_file(place) or wanted.digest) == wanted.digest:
                return entry
            # Another picture has taken its name. A copy stays, since it may be the only one left.
            if place.is_symlink() and self._is_untouched(entry) and entry.labelled_by != PERSON:
                place.unlink()
                del self.entries[entry.path]
        for key in (wanted.digest, os.path.basename(wanted.original)):
            for entry in self._by_content.get((key, wanted.box), ()):
                if self.entries.get(entry.path) is entry and self._is_orphan(entry):
                    return entry
        return None

    def _is_orphan(self, entry: Entry) -> bool:
        """Whether its original is gone, or is another picture now."""
        now = self._digest(entry.original)
        return now is None or entry.digest not in (None, now)

    def _is_untouched(self, entry: Entry) -> bool:
        place = self._folder / entry.path
        if not os.path.lexists(place):
            return False
        if place.is_symlink():
            return sorted_folder.mark(place) == entry.mark
        # Copying the folder changes the times, and two files may have one size and time.
        return digests.of_file(place) == (entry.content or digests.of_file(entry.original)) or (
            not entry.content and sorted_folder.mark(place) == entry.mark
        )

    def _may_change(self, earlier: Entry, wanted: Entry) -> bool:
        place = self._folder / earlier.path
        if earlier.labelled_by == PERSON and wanted.labelled_by != PERSON:
            return False
        if not os.path.lexists(place):
            was_moved = bool(self._moved.keys() & {earlier.content or wanted.digest, earlier.mark})
            return not was_moved and earlier.meaning != wanted.meaning
        # A tool against duplicates may have made the original a link to our copy.
        is_the_original = (
            not place.is_symlink() and place.resolve() == Path(wanted.original).resolve()
        )
        return self._is_untouched(earlier) and not is_the_original

    def _follow(self, entry: Entry, original: str) -> None:
        """Records where the original is now, and mends our link to it, wherever that lies."""
        if entry.original == original:
            return
        place, mark = self._folder / entry.path, entry.mark
        if place.is_symlink() and self._is_untouched(entry):
            self._place(original, place)
            mark = sorted_folder.mark(place)
        elif link := self._moved_link(entry):
            self._place(original, link)
            mark = sorted_folder.mark(link)
        self.entries[entry.path] = dataclasses.replace(entry, original=original, mark=mark)

    def _moved_link(self, entry: Entry) -> Path | None:
        """Where the user has put the entry's link, unless that could be another entry's."""
        links = [file for file in self._moved.get(entry.mark, ()) if file.is_symlink()]
        is_certain = len(links) == 1 and self._vacated.get(entry.mark) == [entry]
        return links[0] if is_certain else None

    def _make(self, item: Item, wanted: Entry, name: str, record: Callable[[str], object]) -> None:
        original, crop = Path(wanted.original), None
        file_name = original.name
        if item.box:
            try:
                crop = intake.read(original, shorter_side=0, box=item.box).data
            except intake.UnreadableImage as error:
                log.warning("Skipped %s: %s.", console.printable(item.name), error)
                return
            file_name = original.stem + (".png" if crop.startswith(mending.PNG_START) else ".jpg")
        path = self._free_path(name, file_name)
        record(dataclasses.replace(wanted, path=path).line())
        if crop:
            _write_like(original, self._folder / path, crop)
            wanted = dataclasses.replace(wanted, content=digests.of_file(self._folder / path))
        else:
            self._place(wanted.original, self._folder / path)
        self._enter(wanted, path, record)

    def _enter(self, entry: Entry, path: str, record: Callable[[str], object]) -> None:
        mark = sorted_folder.mark(self._folder / path)
        self.entries[path] = dataclasses.replace(entry, path=path, mark=mark)
        self._by_original[entry.original, entry.box] = self.entries[path]
        record(self.entries[path].line())

    def _free_path(self, name: str, file_name: str) -> str:
        (self._folder / name).mkdir(exist_ok=True)
        candidates = self._numbers.setdefault(f"{name}/{file_name}", _numbered(name, file_name))
        return next(
            x for x in candidates if x not in self.entries and not os.path.lexists(self._folder / x)
        )

    def _place(self, original: str, place: Path) -> None:
        """Makes a link or a copy. If there is a link of ours already, that is replaced."""
        if self._mode == "link":
            place.unlink(missing_ok=True)
            try:
                place.symlink_to(original)
                return
            except OSError as error:  # Windows, memory cards and many network drives have none.
                log.warning(
                    "%s takes no links (%s), so it gets copies.", self._folder, error.strerror
                )
                self._mode = "copy"
        _write_like(Path(original), place, None)


def _write_like(original: Path, place: Path, content: bytes | None) -> None:
    """Writes `content`, or else a copy, with the original's permissions and times."""
    status = original.stat()
    with open(original, "rb") as source, files.atomic_write(place, private=True) as copy:
        if content is None:
            shutil.copyfileobj(source, copy)
        else:
            copy.write(content)
    os.utime(place, ns=(status.st_atime_ns, status.st_mtime_ns))
    with contextlib.suppress(OSError):  # A memory card has no permissions.
        place.chmod(stat.S_IMODE(status.st_mode))


def _shortened(name: str) -> str:
    return os.fsencode(name)[:_MAX_NAME_BYTES].decode(errors="ignore")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _folder_names(wanted: Iterable[Any], entries: Iterable[Entry]) -> dict[Any, str]:
    """Names that every file system takes, and that differ even where case and accents do not.

    A label keeps the folder that it has.
    """
    names = {entry.meaning: entry.folder for entry in entries}
    taken = {RECORD, *map(_folded, names.values())}
    meanings = {label if label is NO_CLASS else str(label) for label in wanted}
    for label in sorted(meanings - names.keys(), key=lambda x: (x is NO_CLASS, str(x))):
        text = str(label)
        if label is NO_CLASS and UNKNOWN in taken:
            text = labels.NO_CLASS_WORD
        base = pathvalidate.sanitize_filename(
            console.printable(text).strip("."), "_", max_len=_MAX_NAME_BYTES
        )
        is_skipped = listing.is_litter(base) or listing.is_program_folder(base)
        if is_skipped or not base:
            base = f"_{base}_"
        numbered = itertools.chain([base], (f"{base}-{n}" for n in itertools.count(2)))
        names[label] = next(name for name in numbered if _folded(name) not in taken)
        taken.add(_folded(names[label]))
    return names


def _numbered(folder: str, file_name: str) -> Iterator[str]:
    yield f"{folder}/{file_name}"
    stem, ending = os.path.splitext(file_name)
    for number in itertools.count(2):
        yield f"{folder}/{_shortened(stem)}-{number}{ending}"
