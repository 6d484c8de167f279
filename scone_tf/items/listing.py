"""Lists a user's files, without what operating systems and editors leave among them."""

import collections
import os
from collections.abc import Set
from pathlib import Path
from typing import NamedTuple

_LITTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"}
_LITTER |= {"icon\r", "__pycache__", "system volume information", "lost+found"}
_LITTER_ENDINGS = ("~", ".xmp", ".aae", ".bak", ".swp", ".tmp", ":zone.identifier")
_TOOL_FOLDERS = (
    ".git", ".svn", ".ipynb_checkpoints", ".trash", ".thumbnails", ".cache", ".idea", ".vscode",
    ".spotlight", ".fseventsd", ".appledouble", ".temporaryitems",
)  # fmt: skip


class Rejection(NamedTuple):
    """A file or a table's row that is left out."""

    origin: str
    reason: str


def is_litter(name: str) -> bool:
    """Whether an operating system or an editor left this file or folder behind."""
    name = name.lower()
    return name.startswith((".", "~$")) or name in _LITTER or name.endswith(_LITTER_ENDINGS)


def is_system_folder(name: str) -> bool:
    """Whether a name is known litter, and so cannot be a class that merely looks hidden."""
    return name.lower() in _LITTER or name.lower().startswith(_TOOL_FOLDERS)


def list_files(folder: Path, barred: Set[str] = frozenset()) -> list[Path]:
    """Everything below `folder` but litter, in sorted order.

    Links are followed, but each folder is listed once, by its real place if that is below `folder`.

    Args:
        barred: The real paths of folders that no link may lead into.
    """
    found: list[Path] = []
    seen: set[str] = set()
    waiting = collections.deque([(folder, os.path.realpath(folder))])
    while waiting:
        path, real = waiting.pop()
        if real in seen or (seen and real in barred):
            continue
        seen.add(real)
        try:
            with os.scandir(path) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
        except OSError:
            found.append(path)  # Reading it fails in turn, which reports it with the other files.
            continue
        for entry in entries:
            if is_litter(entry.name):
                continue
            if entry.is_dir(follow_symlinks=False):
                waiting.append((path / entry.name, os.path.join(real, entry.name)))
            elif entry.is_symlink() and os.path.isdir(entry):
                waiting.appendleft((path / entry.name, os.path.realpath(entry)))
            else:
                found.append(path / entry.name)
    return sorted(found, key=lambda file: file.parts)
