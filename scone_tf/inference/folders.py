"""Finds the examples and the queries among a user's files."""

import os
from collections.abc import Iterable
from pathlib import Path

from scone_tf.core.errors import InputError
from scone_tf.data import listing
from scone_tf.system import console
from scone_tf.system.console import log

_LAYOUT = "Put each class's images in a folder of its own, as in examples/cat/1.jpg."


def class_folders(root: Path, least_classes: int = 2) -> dict[str, list[Path]]:
    """The name of each folder in `root`, and the files below it."""
    if not root.is_dir():
        raise InputError(f"{root} {'is a file' if root.exists() else 'does not exist'}. {_LAYOUT}")
    names = sorted(name for name in os.listdir(root) if not listing.is_litter(name))
    above = frozenset([root.resolve()])
    found = {
        name: listing.list_files(root / name, above) for name in names if (root / name).is_dir()
    }
    if len(found) < least_classes:
        raise InputError(
            f"{root} needs at least {least_classes} class folders, but has {len(found)}. {_LAYOUT}"
        )
    if empty := [repr(name) for name, paths in found.items() if not paths]:
        raise InputError(
            f"Class folders in {root} are empty: {console.some(empty)}. Add images, or remove them."
        )
    return found


def examples(root: Path, least_classes: int) -> tuple[list[Path], list[str]]:
    """The files below the class folders of `root`, and each one's class."""
    found = class_folders(root, least_classes)
    if loose := sorted(n for n in os.listdir(root) if n not in found and not listing.is_litter(n)):
        log.warning(
            "Files outside the class folders are left out: %s.",
            console.printable(console.some(loose)),
        )
    pairs = [(path, name) for name, paths in found.items() for path in paths]
    return [path for path, _ in pairs], [name for _, name in pairs]


def queries(path: Path, ignored: Iterable[Path] = ()) -> list[str]:
    """A file, or all files below a folder but the `ignored` ones, in sorted order."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give an image, or a folder of images.")
    skipped = {file.name: file.resolve() for file in ignored}
    found = sorted(
        str(file)
        for file in (listing.list_files(path) if path.is_dir() else [path])
        if file.name not in skipped or file.resolve() != skipped[file.name]
    )
    if not found:
        raise InputError(f"{path} holds no files. Put the images to label there.")
    return found
