"""Lists a user's files, without what operating systems and editors leave among them."""

import collections
import os
import re
from collections.abc import Sequence, Set
from pathlib import Path

from scone_tf.system import console

_LITTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"}
_LITTER |= {"icon\r", "__pycache__", "system volume information", "lost+found"}
_LITTER_ENDINGS = ("~", ".xmp", ".aae", ".bak", ".swp", ".tmp", ":zone.identifier")
_TOOL_FOLDERS = (
    ".git", ".svn", ".ipynb_checkpoints", ".trash", ".thumbnails", ".cache", ".idea", ".vscode",
    ".spotlight", ".fseventsd", ".appledouble", ".temporaryitems",
)  # fmt: skip
# The bins, earlier states and previews that file servers and photo managers keep.
_PROGRAM_FOLDERS = re.compile(
    r"[#@](recycle|recycle\.bin|snapshot|sharesnap|recently-snapshot|transcode|thumb|tmp)|@__thumb"
    r"|@gmt-[\d.-]+|~snapshot|\$?recycle[rd]|\$recycle\.bin|network trash folder|temporary items"
    r"|.*\.(lrdata|lrcat-data|cosessiondb)|captureone|ipod photo cache|__thumbs|_thumbs"
    r"|trashbox|files_(trashbin|versions)|_gsdata_|dfsrprivate|backups\.backupdb|@syno\w+"
)
_LIBRARY_ENDINGS = (".photoslibrary", ".photolibrary", ".aplibrary", ".migratedphotolibrary")
_LIBRARY_ORIGINALS = ("originals", "masters")


def is_litter(name: str) -> bool:
    """Whether an operating system or an editor left this file or folder behind."""
    name = name.lower()
    return name.startswith((".", "~$")) or name in _LITTER or name.endswith(_LITTER_ENDINGS)


def is_program_folder(name: str, parent: str = "") -> bool:
    """Whether a program keeps this folder for itself. In Apple's libraries, all but one are so."""
    if parent.lower().endswith(_LIBRARY_ENDINGS):
        return name.lower() not in _LIBRARY_ORIGINALS
    return bool(_PROGRAM_FOLDERS.fullmatch(name.lower()))


def notes_on(skipped: Sequence[Path]) -> list[str]:
    """One line that names the programs' folders that were left out, if there are any."""
    listed = console.some(sorted(map(str, skipped)), 10)
    return [f"Bins, snapshots and previews are left out: {listed}."] if skipped else []


def is_system_folder(name: str) -> bool:
    """Whether a name is known litter, and so cannot be a class that merely looks hidden."""
    return name.lower() in _LITTER or name.lower().startswith(_TOOL_FOLDERS)


def list_files(
    folder: Path, barred: Set[str] = frozenset(), skipped: list[Path] | None = None
) -> list[Path]:
    """Everything below `folder` but litter and programs' own folders, in sorted order.

    Links are followed, but each folder is listed once, by its real place if that is below `folder`.

    Args:
        barred: The real paths of folders that no link may lead into.
        skipped: A list to which the programs' folders are added.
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
        is_library = path.name.lower().endswith(_LIBRARY_ENDINGS)
        for entry in entries:
            if is_litter(entry.name):
                continue
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
            if (is_folder or is_library) and is_program_folder(entry.name, path.name):
                if skipped is not None and is_folder:
                    skipped.append(path / entry.name)
            elif entry.is_dir(follow_symlinks=False):
                waiting.append((path / entry.name, os.path.join(real, entry.name)))
            elif is_folder:
                waiting.appendleft((path / entry.name, os.path.realpath(entry)))
            else:
                found.append(path / entry.name)
    return sorted(found, key=lambda file: file.parts)
