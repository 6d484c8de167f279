"""Reads the classes and splits of a folder of images from its layout."""

import os
from pathlib import Path

from scone_tf.core.errors import InputError
from scone_tf.items import label_table, listing, names
from scone_tf.items.label_table import Labelled, LabelTable, Row
from scone_tf.items.listing import Rejection
from scone_tf.system import console

# The tables that Roboflow, Hugging Face and Tiny ImageNet put beside images, and their labels.
_TABLES = {
    "_classes.csv": None,
    "metadata.csv": None,
    "metadata.jsonl": None,
    "val_annotations.txt": "2",
}
_NOT_CLASSES = {"images", "imgs", "img", "jpegimages", "labels", "masks", "annotations"}


def read(root: Path, encoding: str | None = None) -> tuple[Labelled, list[str]]:
    """The files of class folders, or of split folders of those, and the classes without a file."""
    found = Labelled(root)
    folders: dict[Path, str | None] = {}
    splits = split_folders(root)
    if splits:
        for name in _entries(root):
            if name not in splits:
                found.rejected.append(Rejection(name, "it is not in a train, val or test folder"))
    else:
        folders = dict.fromkeys(_class_folders(found, root, None, encoding))
    for name, split in splits.items():
        inner = _class_folders(found, _unwrapped(root / name), split, encoding)
        folders |= dict.fromkeys(inner, split)
    _add_files(found, folders)
    if splits and not found.rows:
        raise InputError(
            f"The folders {console.some(list(map(repr, splits)))} in {root} are splits, but hold "
            "no class folders with images. Put each class's images in a folder of its own, or "
            "give a table of their labels."
        )
    if not splits:
        _warn_of_shared_subfolders(found, list(folders))
    spelling = names.one_spelling([*(row.label for row in found.rows), *(f.name for f in folders)])
    found.rows = [row._replace(label=spelling[row.label]) for row in found.rows]
    empty = {spelling[folder.name] for folder in folders} - {row.label for row in found.rows}
    return found, sorted(empty)


def _entries(folder: Path) -> list[str]:
    return sorted(name for name in os.listdir(folder) if not listing.is_litter(name))


def _subfolders(folder: Path) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            maybe = [entry for entry in entries if entry.is_symlink() or entry.is_dir()]
    except OSError:
        return []
    found = (entry.name for entry in maybe if os.path.isdir(entry))
    return sorted(name for name in found if not listing.is_litter(name))


def _table_in(folder: Path) -> str | None:
    return next((name for name in _TABLES if os.path.isfile(folder / name)), None)


def split_folders(root: Path) -> dict[str, str]:
    """The split of each folder in `root` that is one. It is empty if they are classes."""
    folders = _subfolders(root)
    parsed = {name: names.split_and_rest(name) for name in folders}
    # `bullet_train` is a class, but `seg_train` beside `seg_test` is not.
    for shared in sorted({rest for split, rest in parsed.values() if split}):
        named = {name: split for name, (split, rest) in parsed.items() if split and rest == shared}
        several = len(set(named.values())) > 1
        if shared and not several:
            continue
        # A class may be called `train`, but then it holds images and has other classes beside it.
        nested = [name for name in named if _subfolders(root / name) or _table_in(root / name)]
        if len(named) == len(folders) and (nested or (several and not shared)):
            return named
        if several and len(nested) > 1:
            return named
        if several and nested and len(_subfolders(root / nested[0])) > 1 and len(folders) < 5:
            return named  # As on Kaggle, where the test images have no class folders.
    return {}


def _unwrapped(folder: Path) -> Path:
    """Unpacking often doubles a split's folder, as in train/train/cat or train/images/cat."""
    inner = _subfolders(folder)
    if len(inner) == 1 and not _table_in(folder):
        is_doubled = inner[0] == folder.name
        if (is_doubled or inner[0].lower() in _NOT_CLASSES) and _subfolders(folder / inner[0]):
            return folder / inner[0]
    return folder


def _class_folders(
    found: Labelled, parent: Path, split: str | None, encoding: str | None
) -> list[Path]:
    """The class folders in `parent`. Its table's rows and all else go into `found`."""
    inner = _subfolders(parent)
    has_no_classes = all(name.lower() in _NOT_CLASSES for name in inner)
    if has_no_classes and (name := _table_in(parent)):
        table = LabelTable(parent / name, encoding, _TABLES[name])
        found.extend(label_table.read(table, parent), split)
        return []
    is_doubled = inner == [parent.name] and split == "test"
    if split and (has_no_classes or is_doubled):
        reason = "its images have neither class folders nor a table of labels"
        found.rejected.append(Rejection(str(parent.relative_to(found.root)), reason))
        return []
    for name in sorted(set(os.listdir(parent)) - set(inner)):
        origin = str((parent / name).relative_to(found.root))
        if not listing.is_litter(name):
            found.rejected.append(Rejection(origin, "it is not in a class folder"))
        elif os.path.isdir(parent / name) and not listing.is_system_folder(name):  # `.22 rifle`.
            reason = "it is named like a hidden folder or a backup; rename it to use it"
            found.rejected.append(Rejection(origin, reason))
    return [parent / name for name in inner]


def _add_files(found: Labelled, folders: dict[Path, str | None]) -> None:
    above = {os.path.realpath(each) for each in {found.root, *(f.parent for f in folders)}}
    # A link from one class into another would give that one's images a second label.
    barred = above | {os.path.realpath(folder) for folder in folders}
    depth = len(found.root.parts)
    for folder, split in folders.items():
        if os.path.realpath(folder) not in above:
            for file in listing.list_files(folder, barred):
                found.rows.append(Row("/".join(file.parts[depth:]), folder.name, split))


def _warn_of_shared_subfolders(found: Labelled, folders: list[Path]) -> None:
    """Splits under names that we do not know still give themselves away by their content."""
    if not 2 <= len(folders) <= 10:
        return
    shared = set.intersection(*(set(_subfolders(folder)) for folder in folders))
    shared = {name for name in shared - _NOT_CLASSES if not names.split_of(name)}
    if len(shared) > 1:
        found.warnings.append(
            f"The classes are {console.some([repr(folder.name) for folder in folders])}, yet each "
            f"has the subfolders {console.some(list(map(repr, sorted(shared))))}. If those are the "
            "classes and the others are splits, name the splits train, val and test, or give one "
            "of them as the folder."
        )
