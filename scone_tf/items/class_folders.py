"""Reads the classes and splits of a folder of images from its layout."""

import collections
import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scone_tf.core.errors import InputError
from scone_tf.items import detections, label_table, labels, listing, names, sorted_folder
from scone_tf.items.item import PERSON, UNKNOWN, Item, Items, Rejection
from scone_tf.items.label_table import LabelTable
from scone_tf.system import console

# The tables that Roboflow, Hugging Face and Tiny ImageNet put beside images, and their labels.
_TABLES = {
    "_classes.csv": None,
    "_annotations.coco.json": None,
    "_annotations.csv": None,
    "metadata.csv": None,
    "metadata.jsonl": None,
    "val_annotations.txt": "2",
}
_ANNOTATIONS = {"annotations", "labels"}
_NOT_CLASSES = {"images", "imgs", "img", "masks", *_ANNOTATIONS}
_NOT_CLASSES |= {"jpegimages", "imagesets", "segmentationclass", "segmentationobject"}  # VOC's.


def read(source: LabelTable, classes: Sequence[Any] = ()) -> Items:
    """The files of class folders, or of split folders of those."""
    layout, root = _Layout(source, classes), source.path
    _refuse_annotations(root)
    splits = split_folders(root)
    for name in _entries(root) if splits else ():
        if name not in splits:
            layout.reject(root / name, "it is not in a train, val or test folder")
    for name, split in splits.items():
        layout.add_level(_unwrapped(root / name), split, source.class_level or 1)
    if not splits:
        layout.add_level(root, None, source.class_level or 1)
    found = layout.finish()
    if splits and not found.items:
        raise InputError(
            f"The folders {console.some(list(map(repr, splits)))} in {root} are splits, but hold "
            "no class folders with images. Put each class's images in a folder of its own, or "
            "give a table of their labels."
        )
    return found


def _refuse_annotations(root: Path) -> None:
    """Names the format if `root` holds images and files of boxes, and no class folders."""
    inner = _subfolders(root)
    places = [root / name for name in inner if name.lower() in _ANNOTATIONS]
    others = [name for name in inner if name.lower() not in _NOT_CLASSES]
    if places:
        others = [name for name in others if not names.split_of(name)]
    if others or _table_in(root):
        return
    for place in places or [root]:
        found = [place / x for x in _entries(place) if x.lower().endswith((".json", ".xml"))]
        if readable := next(filter(detections.holds_boxes, found[:20]), None):
            raise InputError(
                f"The labels of {root} are in {readable}. Give that file in its place."
            )
        if found and (places or len(found) > 1):
            kind = "Pascal VOC or CVAT" if found[0].suffix.lower() == ".xml" else "LabelMe"
            raise InputError(
                f"{root} has no class folders, but annotations such as {found[0]}, as {kind} "
                "writes them. Export them as COCO, YOLO or CSV, and give that."
            )


def _entries(folder: Path) -> list[str]:
    return sorted(name for name in os.listdir(folder) if not listing.is_litter(name))


def _subfolders(folder: Path) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            maybe = [entry for entry in entries if entry.is_symlink() or entry.is_dir()]
    except OSError:
        return []
    found = (entry.name for entry in maybe if os.path.isdir(entry))
    kept = (name for name in found if not listing.is_program_folder(name, folder.name))
    return sorted(name for name in kept if not listing.is_litter(name))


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


class _Layout:
    """Gathers the class folders below a root, and then their files."""

    def __init__(self, source: LabelTable, classes: Sequence[Any]) -> None:
        self._source, self._root, self._classes = source, source.path, classes
        self._found, self._skipped = Items(), list[Path]()
        self._folders: dict[Path, str | None] = {}  # The split of each class folder.
        self._sorted = functools.cache(_sorted_folder)

    def reject(self, path: Path, reason: str) -> None:
        self._found.rejected.append(Rejection(str(path.relative_to(self._root)), reason))

    def add_level(self, parent: Path, split: str | None, level: int) -> None:
        """Adds the class folders that lie `level` deep in `parent`, or the table in their place."""
        inner = _subfolders(parent)
        has_no_classes = all(name.lower() in _NOT_CLASSES for name in inner)
        if has_no_classes and (name := _table_in(parent)):
            self._add_table(parent / name, split)
            return
        is_doubled = inner == [parent.name] and split == "test"
        if split and (has_no_classes or is_doubled):
            self.reject(parent, "its images have neither class folders nor a table of labels")
            return
        for name in sorted(set(os.listdir(parent)) - set(inner) - {sorted_folder.RECORD}):
            path = parent / name
            if path.is_dir() and listing.is_program_folder(name, parent.name):
                self._skipped.append(path)
            elif not listing.is_litter(name):
                self.reject(path, "it is not in a class folder")
            elif path.is_dir() and not listing.is_system_folder(name):  # `.22 rifle`.
                self.reject(
                    path, "it is named like a hidden folder or a backup; rename it to use it"
                )
        for name in inner:
            if labels.UNLABELLED.fullmatch(name):
                self._found.notes.append(f"{parent / name} is no class, so it is left out.")
            elif level > 1:
                self.add_level(parent / name, split, level - 1)
            else:
                self._folders[parent / name] = split

    def _add_table(self, path: Path, split: str | None) -> None:
        table = dataclasses.replace(self._source, path=path, label_column=_TABLES[path.name])
        read_table = detections.read if detections.holds_boxes(path) else label_table.read
        found = read_table(table, path.parent, self._classes)
        if split:
            found.items = [dataclasses.replace(x, split=x.split or split) for x in found]
        self._found.extend(found)

    def finish(self) -> Items:
        found, folders = self._found, self._folders
        above = {os.path.realpath(each) for each in {self._root, *(f.parent for f in folders)}}
        # A link from one class into another would give that one's images a second label.
        barred = above | {os.path.realpath(folder) for folder in folders}
        known = {str(name): name for name in self._classes}
        spelling = names.one_spelling((folder.name for folder in folders), known)
        empty, nested = [], collections.defaultdict(set)
        for folder, split in folders.items():
            if os.path.realpath(folder) in above:
                continue
            files = listing.list_files(folder, barred, self._skipped)
            name, record = spelling[folder.name], self._sorted(folder.parent)
            if not record and any(file.name == sorted_folder.RECORD for file in files):
                raise InputError(
                    f"{folder} holds sorted images, so it is no class. Move it out of "
                    f"{self._root}, or give it as the folder of examples."
                )
            for file in files:
                nested[folder].add(file.parts[len(folder.parts)] if file.parent != folder else None)
                if record:
                    record.add(found, file, folder.name, split)
                else:
                    found.items.append(Item(str(file), known.get(name, name), PERSON, split=split))
            if not files and not record:
                empty.append(repr(str(folder.relative_to(self._root))))
        found.notes += listing.notes_on(self._skipped)
        if empty:
            found.warnings.append(f"Empty class folders are left out: {console.some(empty)}.")
        doubtful = {x.name for x in nested if labels.may_mean_no_label(x.name)} - {UNKNOWN, *known}
        if doubtful:
            found.warnings.append(
                f"{console.some(sorted(map(repr, doubtful)))} is read as a class. If that folder's "
                "images have no label, rename it to _unlabeled."
            )
        self._advise_on_level(nested)
        return found

    def _advise_on_level(self, nested: dict[Path, set[str | None]]) -> None:
        """Says so if the classes may lie deeper. `nested` has None for a file in no subfolder."""
        counts = collections.Counter(name for inner in nested.values() for name in inner)
        is_all_deeper = counts.pop(None, 0) == 0
        inner = sorted(
            x for x in counts if x and x.lower() not in _NOT_CLASSES and not names.split_of(x)
        )
        shared = [name for name in inner if counts[name] > 1]
        classes = console.some(sorted({repr(folder.name) for folder in nested}))
        remedy = (
            f"If those are the classes, add --class_level={(self._source.class_level or 1) + 1}."
        )
        if len(shared) > 1:
            self._found.warnings.append(
                f"The classes are {classes}, yet the subfolders "
                f"{console.some(list(map(repr, shared)))} recur in several of them. {remedy}"
            )
        elif is_all_deeper and len(inner) > 1:
            self._found.notes.append(
                f"All images lie in subfolders of the classes {classes}, such as "
                f"{console.some(list(map(repr, inner)))}. {remedy}"
            )


def _sorted_folder(folder: Path) -> sorted_folder.SortedFolder | None:
    has_record = (folder / sorted_folder.RECORD).is_file()
    return sorted_folder.SortedFolder(folder) if has_record else None
