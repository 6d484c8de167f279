"""Finds the examples and the queries among a user's files."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from absl import flags

from scone_tf.core.errors import InputError
from scone_tf.images import file_kinds
from scone_tf.items import class_folders as layouts
from scone_tf.items import label_table, listing
from scone_tf.items.label_table import Labelled, LabelTable
from scone_tf.items.table_text import IMAGE_NAME
from scone_tf.system import console

_LAYOUT = (
    "Put each class's images in a folder of its own, as in examples/cat/1.jpg, or give a table of "
    "paths and labels."
)


class TableRow(NamedTuple):
    """A labelled file. `cells` has those of `labelled_by`, `predicted` and `score` that exist."""

    path: Path
    label: str
    cells: dict[str, str]


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "encoding", None, "The encoding of a table of labels, such as cp1251 or gbk.",
        flag_values=values,
    )  # fmt: skip
    flags.DEFINE_string(
        "label_column", None, "The heading or number of a table's column of labels.",
        flag_values=values,
    )  # fmt: skip


def support_of(values: flags.FlagValues) -> Path | LabelTable | None:
    """What --support names, with the flags that say how to read a table."""
    if not values.support:
        return None
    path = Path(values.support).expanduser()
    if values.encoding or values.label_column:
        return LabelTable(path, values.encoding, values.label_column)
    return path


def class_folders(root: str | os.PathLike, least_classes: int = 2) -> dict[str, list[Path]]:
    """The files of each class, as `examples` finds them. It logs nothing."""
    found = _labelled(root, least_classes)
    classes: dict[str, list[Path]] = {}
    for row in found.rows:
        classes.setdefault(row.label, []).append(found.root / row.path)
    return dict(sorted(classes.items()))


def examples(root: str | os.PathLike, least_classes: int) -> tuple[list[Path], list[str]]:
    """The files of a folder of class folders or of a table, and each one's class."""
    found = _labelled(root, least_classes)
    found.tell()
    return [found.root / row.path for row in found.rows], [row.label for row in found.rows]


def is_table(path: str | os.PathLike) -> bool:
    return Path(path).expanduser().is_file()


def table_rows(path: str | os.PathLike) -> list[TableRow]:
    """The rows of a table that have a file and a label, which may be 'unknown'."""
    found = _read_table(_checked(path), keep=("labelled_by", "predicted", "score"))
    found.tell()
    return [
        TableRow(found.root / row.path, row.label, found.cells.get(row, {})) for row in found.rows
    ]


def _checked(root: str | os.PathLike) -> LabelTable:
    """The folder or table that a user named, with the settings for reading a table."""
    path = Path(root).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. {_LAYOUT}")
    _refuse_archive(path)
    if IMAGE_NAME.search(path.name) and not path.is_dir():
        raise InputError(f"{path} is a file of one image. {_LAYOUT}")
    return (
        dataclasses.replace(root, path=path) if isinstance(root, LabelTable) else LabelTable(path)
    )


def _labelled(root: str | os.PathLike, least_classes: int) -> Labelled:
    given = _checked(root)
    if not given.path.is_dir():
        return _from_table(given, least_classes)
    if given.label_column:
        raise InputError(f"--label_column is for a table, but {given} is a folder.")
    return _from_folders(given.path, given.encoding, least_classes)


def _from_folders(root: Path, encoding: str | None, least_classes: int) -> Labelled:
    found, empty = layouts.read(root, encoding)
    count = len({row.label for row in found.rows}) + len(empty)
    if count < least_classes:
        raise InputError(
            f"{root} needs at least {least_classes} class folders, but has {count}. {_LAYOUT}"
        )
    if empty:
        raise InputError(
            f"Class folders in {root} are empty: {console.some(list(map(repr, empty)))}. Add "
            "images, or remove them."
        )
    if len({row.split for row in found.rows}) > 1:
        splits = list(layouts.split_folders(root))
        found.warnings.append(
            f"The folders {console.some(list(map(repr, splits)))} in {root} are splits, not "
            "classes, so the images of all of them are examples. To keep the others for testing, "
            "give only the training folder."
        )
    if found.rejected:
        found.warnings.append(f"Files outside the class folders are left out: {_some(found)}.")
    return found


def _read_table(table: LabelTable, keep: Sequence[str] = ()) -> Labelled:
    found = label_table.read(table, keep=keep)
    faults = [each for each in found.rejected if not each.reason.endswith(label_table.NO_LABEL)]
    if unlabelled := len(found.rejected) - len(faults):
        found.notes.append(f"Rows without a label are no examples ({unlabelled:,}).")
    found.rejected = faults
    if faults:
        found.warnings.append(f"Rows are left out ({len(faults):,}): {_some(found)}.")
    return found


def _from_table(table: LabelTable, least_classes: int) -> Labelled:
    found = _read_table(table)
    found.drop_unknown()
    if (count := len({row.label for row in found.rows})) < least_classes:
        problem = f"{table} needs labelled images of {least_classes} classes, but has {count}."
        raise InputError(" ".join([problem, *found.notes, *found.warnings]))
    return found


def _some(found: Labelled) -> str:
    listed = [f"{origin} ({reason})" for origin, reason in found.rejected]
    return console.printable(console.some(listed))


def _refuse_archive(path: Path) -> None:
    if file_kinds.is_archive(path):
        raise InputError(f"{path} is an archive. Unpack it, and name the folder.")


def queries(path: Path, ignored: Iterable[Path] = ()) -> list[str]:
    """A file, or all files below a folder but the `ignored` ones, in sorted order."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give an image, or a folder of images.")
    _refuse_archive(path)
    skipped = {file.name: file.resolve() for file in ignored}
    found = sorted(
        str(file)
        for file in (listing.list_files(path) if path.is_dir() else [path])
        if file.name not in skipped or file.resolve() != skipped[file.name]
    )
    if not found:
        raise InputError(f"{path} holds no files. Put the images to label there.")
    return found
