"""Links or copies images into one folder per label, and leaves every file of the user's alone."""

import dataclasses
import filecmp
import itertools
import json
import os
import re
import shutil
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from scone_tf.core.errors import InputError
from scone_tf.items import listing
from scone_tf.system import console, files

FORMAT = 1
MODES = ("link", "copy")
RECORD = "scone_sorted.jsonl"

_MAX_NAME_BYTES = 200
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff]')


class Labelled(NamedTuple):
    path: str
    label: str
    labelled_by: str


@dataclasses.dataclass(frozen=True)
class _Entry:
    """A file that sorting made. `mark` is a link's target, or a copy's size and time."""

    path: str
    original: str
    label: str
    labelled_by: str
    mark: str
    format: int = FORMAT


def check_destination(folder: Path, inputs: Iterable[Path], flag: str) -> None:
    """Sorted images among the inputs would come back as further queries, or as examples."""
    for given in inputs:
        if given.is_dir() and folder.resolve().is_relative_to(given.resolve()):
            raise InputError(f"{folder} is inside {given}. Choose another {flag}, outside it.")
    files.ensure_writable(folder, flag)
    _read_record(folder)


def sort_into(folder: Path, images: Sequence[Labelled], mode: str) -> list[str]:
    """Sorts the images, and returns the paths of those that have vanished.

    An image that an earlier run put under another label is taken out there, unless the user has
    changed or moved that link or copy.
    """
    names = _folder_names({image.label for image in images})
    vanished: list[str] = []
    numbers: dict[Path, Iterator[Path]] = {}
    with files.locked(folder):
        entries = _read_record(folder)
        _write_record(folder, entries)
        with (
            open(folder / RECORD, "a", 1, "utf-8") as record,
            console.progress("Sorting", len(images), "image", leave=False) as bar,
        ):
            for image in images:
                bar.update()
                original = Path(os.path.abspath(image.path))
                if not original.is_file():
                    vanished.append(image.path)
                    continue
                wanted = folder / names[image.label] / original.name
                place = _reuse(folder, entries.get(str(original)), wanted.parent, mode)
                if place is None:
                    candidates = numbers.setdefault(wanted, _numbered(wanted))
                    place = next(each for each in candidates if not os.path.lexists(each))
                    _make(original, place, mode)
                relative = place.relative_to(folder).as_posix()
                entry = _Entry(relative, str(original), *image[1:], _mark(place))
                entries[entry.original] = entry
                record.write(_line(entry))
        _write_record(folder, entries)
    return vanished


def _shortened(name: str) -> str:
    return os.fsencode(name)[:_MAX_NAME_BYTES].decode(errors="ignore")


def _folder_names(labels: Iterable[str]) -> dict[str, str]:
    """Names that every file system takes, and that differ even where case and accents do not."""
    names, taken = {}, {RECORD}
    for label in sorted(labels):
        base = _shortened(_UNSAFE.sub("_", label))
        if listing.is_litter(base) or not base or base.endswith((" ", ".")):
            base = f"_{base}_"
        for name in itertools.chain([base], (f"{base}-{n}" for n in itertools.count(2))):
            if (key := unicodedata.normalize("NFC", name).casefold()) not in taken:
                break
        taken.add(key)
        names[label] = name
    return names


def _numbered(path: Path) -> Iterator[Path]:
    yield path
    for number in itertools.count(2):
        yield path.with_name(f"{_shortened(path.stem)}-{number}{path.suffix}")


def _mark(path: Path) -> str:
    if path.is_symlink():
        return os.readlink(path)
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}"


def _reuse(folder: Path, entry: _Entry | None, wanted_folder: Path, mode: str) -> Path | None:
    """Returns an earlier link or copy if it is still right, and deletes it if it is outdated."""
    if entry is None:
        return None
    place = folder / entry.path
    if not os.path.lexists(place) or _mark(place) != entry.mark:
        return None
    if not place.is_symlink() and not filecmp.cmp(place, entry.original):
        return None  # The original has changed, so this copy may be the only one left.
    if place.parent == wanted_folder and place.is_symlink() == (mode == "link"):
        return place
    place.unlink()
    return None


def _make(original: Path, place: Path, mode: str) -> None:
    place.parent.mkdir(exist_ok=True)
    if mode == "copy":
        with open(original, "rb") as source, files.atomic_write(place) as copy:
            shutil.copyfileobj(source, copy)
        status = original.stat()
        os.utime(place, ns=(status.st_atime_ns, status.st_mtime_ns))
        return
    try:
        place.symlink_to(original)
    except PermissionError:
        raise InputError(f"{place.parent} does not take links. Copy the images instead.") from None


def _line(entry: _Entry) -> str:
    return json.dumps(vars(entry)) + "\n"


def _write_record(folder: Path, entries: dict[str, _Entry]) -> None:
    files.write_text(folder / RECORD, "".join(map(_line, entries.values())))


def _read_record(folder: Path) -> dict[str, _Entry]:
    path, entries = folder / RECORD, {}
    if path.exists():
        with files.fields_of(path):
            # What follows the last line break is a line that a kill has cut short.
            for line in files.read_bytes(path).split(b"\n")[:-1]:
                content = json.loads(line)
                files.check_format(path, content.get("format"), FORMAT)
                entry = _Entry(**content)
                if Path(entry.path).is_absolute() or ".." in Path(entry.path).parts:
                    raise ValueError(f"{entry.path!r} lies outside its folder")
                entries[entry.original] = entry
    return entries
