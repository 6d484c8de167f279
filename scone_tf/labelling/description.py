"""The part of a saved classifier that holds no arrays. It needs no TensorFlow."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scone_tf.core.box import Box
from scone_tf.core.errors import InputError, check_choice
from scone_tf.items.item import ACCEPTED, NO_CLASS, PERSON, Item
from scone_tf.labelling.report import Report
from scone_tf.system import files, tensor_file

FORMAT = 3


def classes_in(path: Path) -> list[Any]:
    """The classes of a saved classifier of any format."""
    _, content = read(path)
    with files.fields_of(path):
        return [name for name, _ in content["report"]["shots"]]


def persons_labels(path: Path) -> set[tuple]:
    """What replacing a saved classifier of the present format would lose."""
    _, content = read(path)
    with files.fields_of(path):
        items = items_from_json(content["examples"] + content["of_no_class"], None)
    return {(item.id, item.label) for item in items if item.labelled_by == PERSON}


def read(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays and the description, as they are stored."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give one that `save` or `predict --save` wrote.")
    return tensor_file.read(path, "classifier", FORMAT)


def shareable_path(path: str | None, file: Path) -> str | None:
    """An example's path from the folder of the classifier's `file`, if it lies in the same project.

    People share classifiers, and any other path would tell of their user name and their disks.
    """
    if path is None:
        return None
    folder = Path(os.path.abspath(file.parent))
    project = Path.cwd() if folder.is_relative_to(Path.cwd()) else folder
    is_inside = Path(os.path.abspath(path)).is_relative_to(project)
    return Path(os.path.relpath(path, folder)).as_posix() if is_inside else None


def items_to_json(items: Sequence[Item], file: Path | None) -> list[dict[str, Any]]:
    """Leaves out the user's own columns. Without a `file`, the paths stay as they are."""
    return [
        {
            "label": None if item.label is NO_CLASS else item.label,
            "labelled_by": item.labelled_by,
            "path": shareable_path(item.path, file) if file else item.path,
            "digest": item.digest,
            "box": item.box,
            "group": item.group,
            "taken_at": item.taken_at,
        }
        for item in items
    ]


def items_from_json(rows: Sequence[dict[str, Any]], file: Path | None) -> list[Item]:
    items = []
    for row in rows:
        if not all(isinstance(row[x], str | None) for x in ("path", "digest", "group", "taken_at")):
            raise ValueError("an example's path, digest, group or time is no text")
        check_choice("labelled_by", row["labelled_by"], (PERSON, ACCEPTED))
        path = row["path"]
        fields = {
            "label": NO_CLASS if row["label"] is None else row["label"],
            "path": os.path.normpath(file.parent / path) if file and path else path,
            "box": Box(*map(float, row["box"])) if row["box"] else None,
        }
        items.append(Item(**row | fields))
    return items


def report_to_json(report: Report, file: Path | None) -> dict[str, Any]:
    def shown(path: str) -> str:
        return (shareable_path(path, file) or os.path.basename(path)) if file else path

    copies = [(shown(first), shown(copy)) for first, copy in report.near_copies]
    return dataclasses.asdict(dataclasses.replace(report, near_copies=copies))
