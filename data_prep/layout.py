"""Finds and reads the parts of a source's original layout."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ijson

from scone_tf.data import intake
from scone_tf.errors import InputError

from .plan import Options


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
    return sorted(name for name in names if not intake.is_litter(name))


def subfolders(folder: Path) -> list[str]:
    return _entries(folder, folders=True)


def file_names(root: Path, folder: str) -> list[str]:
    """The files directly in `root / folder`, sorted, named relative to `root`."""
    return [f"{folder}/{name}" for name in _entries(root / folder, folders=False)]


def lines(path: Path) -> list[str]:
    """A text file's stripped lines, but for the empty ones."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    return [line.strip() for line in text.split("\n") if line.strip()]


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
    with open(path, "rb") as file:
        try:
            yield from ijson.items(file, f"{key}.item", use_float=True)
        except ijson.JSONError as error:
            cause = str(error).strip().split("\n")[0]
            raise InputError(f"{path} is not valid JSON ({cause}). Download it again.") from None
