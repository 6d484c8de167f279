"""Lists a user's files, without what operating systems and editors leave among them."""

import os
from pathlib import Path

_LITTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"}
_LITTER |= {"icon\r", "__pycache__", "system volume information", "lost+found"}
_LITTER_ENDINGS = ("~", ".xmp", ".aae", ".bak", ".swp", ".tmp", ":zone.identifier")
_TOOL_FOLDERS = (
    ".git", ".svn", ".ipynb_checkpoints", ".trash", ".thumbnails", ".cache", ".idea", ".vscode",
    ".spotlight", ".fseventsd", ".appledouble", ".temporaryitems",
)  # fmt: skip


def is_litter(name: str) -> bool:
    """Whether an operating system or an editor left this file or folder behind."""
    name = name.lower()
    return name.startswith((".", "~$")) or name in _LITTER or name.endswith(_LITTER_ENDINGS)


def is_system_folder(name: str) -> bool:
    """Whether a name is known litter, and so cannot be a class that merely looks hidden."""
    return name.lower() in _LITTER or name.lower().startswith(_TOOL_FOLDERS)


def list_files(folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    """Everything below `folder` but litter, in sorted order. Follows links, except in circles."""
    real = folder.resolve()
    if real in above:
        return []
    try:
        names = sorted(name for name in os.listdir(folder) if not is_litter(name))
    except PermissionError:
        return [folder]  # Reading it fails in turn, which reports it with the other files.
    found = []
    for name in names:
        path = folder / name
        found += list_files(path, above | {real}) if os.path.isdir(path) else [path]
    return found
