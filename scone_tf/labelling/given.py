"""The labels that a user gives in a folder or a table, and which of them are a person's.

One of our own tables mostly holds the model's guesses. A row of it is a person's if it says so, or
if its label is no longer the one that was predicted.
"""

import collections
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path

from scone_tf.core.errors import InputError
from scone_tf.items import label_table
from scone_tf.labelling import folders
from scone_tf.labelling.prediction import UNKNOWN
from scone_tf.labelling.rows import MODEL
from scone_tf.system.console import log

STAND_INS = 5


@dataclasses.dataclass(frozen=True)
class Given:
    """Examples, whether a person labelled each, and the files that a person put in no class."""

    paths: list[Path]
    names: list[str]
    by_person: list[bool]
    of_no_class: list[Path] = dataclasses.field(default_factory=list)


def _is_persons(label: str, cells: Mapping[str, str]) -> bool:
    said_by = cells.get("labelled_by", "").casefold()
    return said_by != MODEL or label != cells.get("predicted", label)


def _score(row: folders.TableRow) -> float:
    try:
        return float(row.cells.get("score", "").replace(",", "."))
    except ValueError:
        return 0.0


def read(support: str | os.PathLike, *, alone: bool, least_classes: int = 2) -> Given:
    """Reads the examples of a folder or a table.

    Args:
        alone: Whether they must make a classifier by themselves. Then the model's surest rows
            stand in where a class has fewer than `STAND_INS` rows of a person's.
        least_classes: How many classes they then need.
    """
    if not folders.is_table(support):
        paths, names = folders.examples(support, least_classes if alone else 1)
        return Given(paths, names, [True] * len(paths))
    persons, guesses, of_no_class = [], [], []
    for row in folders.table_rows(support):
        if not _is_persons(row.label, row.cells):
            guesses.append(row)
        elif row.label == UNKNOWN:
            of_no_class.append(row.path)
        else:
            persons.append(row)
    stand_ins, shots = [], collections.Counter(row.label for row in persons)
    for row in sorted(guesses, key=_score, reverse=True) if alone else []:
        if row.label != UNKNOWN and shots[row.label] < STAND_INS:
            shots[row.label] += 1
            stand_ins.append(row)
    if alone and len(shots) < least_classes:
        raise InputError(
            f"{os.fspath(support)} needs labelled images of {least_classes} classes, but has "
            f"{len(shots)}. Fill in more labels."
        )
    if guesses:
        log.info(
            "A person labelled %s rows of %s, and the model %s. To confirm a row, set its "
            "labelled_by to person.",
            f"{len(persons) + len(of_no_class):,}", os.fspath(support), f"{len(guesses):,}",
        )  # fmt: skip
    if stand_ins:
        log.warning(
            "The model's %s surest rows stand in for classes with fewer than %d examples of yours, "
            "which flatters the accuracy. To build on your earlier examples, add --classifier.",
            f"{len(stand_ins):,}", STAND_INS,
        )  # fmt: skip
    rows = persons + stand_ins
    by_person = [position < len(persons) for position in range(len(rows))]
    return Given([row.path for row in rows], [row.label for row in rows], by_person, of_no_class)


def has_labels_missing_from(old: Path, new: Path) -> bool:
    """Whether replacing the table `old` by `new` would lose a label that a person gave."""
    labels = _persons_labels(old)
    return bool(labels and labels - _persons_labels(new))


def _persons_labels(path: Path) -> set[tuple[Path, str]]:
    try:
        found = label_table.read(label_table.LabelTable(path), keep=("labelled_by", "predicted"))
    except InputError:
        return set()
    return {
        (found.root / row.path, row.label)
        for row in found.rows
        if _is_persons(row.label, found.cells.get(row, {}))
    }
