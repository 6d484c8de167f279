"""Finds and reads the parts of a source's original layout."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import ijson

from scone_tf.core.errors import InputError
from scone_tf.items import listing
from scone_tf.system import files

from .plan import Options

T = TypeVar("T")
_MAX_STREAMED_BYTES = 8 << 30


def locate(options: Options, *needed: str, wrapper: str = "") -> Path:
    """The folder that holds all `needed` paths: --data_root, or its archive's top folder in it."""
    root = options.data_root
    if wrapper and (root / wrapper / needed[0]).exists():
        root /= wrapper
    missing = [name for name in needed if not (root / name).exists()]
    if missing:
        raise InputError(
            f"{root} lacks {', '.join(missing)}. For {options.source}, set --data_root to the "
            f"unpacked folder that holds {', '.join(needed)}."
        )
    return root


def _entries(folder: Path, folders: bool) -> list[str]:
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.is_dir() == folders]
    return sorted(name for name in names if not listing.is_litter(name))


def subfolders(folder: Path) -> list[str]:
    return _entries(folder, folders=True)


def file_names(root: Path, folder: str) -> list[str]:
    """The files directly in `root / folder`, sorted, named relative to `root`."""
    return [f"{folder}/{name}" for name in _entries(root / folder, folders=False)]


def lines(path: Path) -> list[str]:
    """A text file's stripped lines, but for the empty ones."""
    text = files.read_bytes(path).decode("utf-8-sig", "replace")
    if "\0" in text:
        raise InputError(f"{path} is not text in UTF-8. Restore the original file.")
    return [line.strip() for line in re.split("[\r\n]", text) if line.strip()]


def columns(path: Path, count: int) -> list[list[str]]:
    """Splits each line at white space into `count` fields, of which the last may hold more."""
    rows = [line.split(None, count - 1) for line in lines(path)]
    if short := next((row for row in rows if len(row) < count), None):
        raise InputError(
            f"{path} has the line {' '.join(short)[:80]!r}, where {count} fields with spaces "
            "between them belong. Restore the original file."
        )
    return rows


def json_items(path: Path, key: str) -> Iterator[Any]:
    """Streams the list under `key`. Loading MSCOCO's annotations whole would take gigabytes."""
    files.check_size(path, _MAX_STREAMED_BYTES)
    with open(path, "rb") as file:
        try:
            yield from ijson.items(file, f"{key}.item", use_float=True)
        except ijson.JSONError as error:
            cause = str(error).strip().split("\n")[0]
            raise InputError(f"{path} is not valid JSON ({cause}). Download it again.") from None


def keyed(pairs: Iterable[tuple[Any, T]], what: str) -> dict[Any, T]:
    """Raises `ValueError` where a dictionary would let the last of two entries win."""
    found: dict[Any, T] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"it has {what} {key!r} twice")
    return found


def checked_name(value: Any) -> str:
    """Raises `ValueError` unless a value from an annotation can name a class or a file."""
    if not isinstance(value, str) or not re.fullmatch(r"[^\0\ud800-\udfff]+", value):
        raise ValueError(f"{value!r} is no name")
    return value
