"""Streams a pile through a classifier. A person's labels stay, and each image gets its group."""

import collections
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.images.notes import Summary
from scone_tf.items.item import MODEL, NO_CLASS, PERSON, Item
from scone_tf.labelling import groups, output
from scone_tf.labelling.prediction import Prediction, Predictor, Result
from scone_tf.system import console, spreadsheet
from scone_tf.system.console import log

_LISTED_CLASSES = 30


def place_of(item: Item) -> tuple | None:
    """Equal for the same part of the same file, whatever that holds now."""
    return (os.path.abspath(item.path), item.box) if item.path else None


def with_facts(pile: Sequence[Item], rows: Sequence[Item]) -> list[Item]:
    """Gives the pile's items what the `rows` of the same files say, but for the model's guesses."""
    if not rows:
        return list(pile)
    known = {place_of(row): row for row in rows}
    empty = {heading: "" for row in rows for heading in row.columns}
    joined = []
    for item in pile:
        row = known.get(place_of(item), item)
        changes: dict[str, Any] = {"columns": empty | dict(row.columns) | dict(item.columns)}
        changes["group"] = item.group or row.group
        if row.labelled_by == PERSON:
            changes |= {"label": row.label, "labelled_by": PERSON}
        joined.append(dataclasses.replace(item, **changes))
    return joined


def label(
    predictor: Predictor, pile: Sequence[Item], top_k: int
) -> Iterator[tuple[Item, Prediction]]:
    """Yields each item with its final label, and the model's result. It reports the unreadable."""
    known = {item.id: item for item in predictor.labelled if item.id}
    notes, readable = Summary(), 0
    with console.progress("Labelling", len(pile), "image") as bar:
        for (item, prediction, _), group in _with_groups(predictor, pile, top_k):
            bar.update()
            if prediction.error:
                log.warning("Skipped %s: %s.", console.printable(item.name), prediction.error)
                yield item, prediction
                continue
            readable += 1
            notes.add(item.name, prediction.notes)
            given = item if item.labelled_by == PERSON else known.get(str(item.id))
            if given:
                name, labelled_by = given.label, given.labelled_by
            else:
                name, labelled_by = prediction.label, None if prediction.label is None else MODEL
            yield (
                dataclasses.replace(item, label=name, labelled_by=labelled_by, group=group),
                prediction,
            )
    notes.close()
    if not readable:
        raise InputError("No query is a readable image. Check --query.")


def _with_groups(
    predictor: Predictor, pile: Sequence[Item], top_k: int
) -> Iterator[tuple[Result, str]]:
    bursts = groups.Bursts(predictor.report.copy_distance)
    for batch in predictor.predict_batches(pile, top_k):
        names = bursts.names([each.item for each in batch], [each.vector for each in batch])
        yield from zip(batch, names, strict=True)


def summary(
    labelled: Sequence[Item], total: int, classes: Sequence[Any], output: Path | None
) -> str:
    """What became of a pile of `total` images, of which those in `labelled` were readable."""
    counts = collections.Counter(item.label for item in labelled)
    blank = counts.pop(None, 0)
    where = f" in {output}" if output else ""
    sentences = [f"Labelled {len(labelled) - blank:,}{where}."]
    if kept := sum(item.labelled_by == PERSON for item in labelled):
        sentences.append(f"Kept your own label for {kept:,}.")
    if blank:
        sentences.append(f"Left {blank:,} without a label, as blank.")
    if len(labelled) < total:
        sentences.append(f"Skipped {total - len(labelled):,} as unreadable.")
    if total > 1:
        counts = collections.Counter(dict.fromkeys(classes, 0) | counts)
        listed = [f"{name} {count:,}" for name, count in counts.most_common()]
        sentences.append(f"\nBy label: {console.some(listed, _LISTED_CLASSES)}.")
    return " ".join(sentences).replace(" \n", "\n")


@dataclasses.dataclass
class _Group:
    first: str
    images: int = 0
    counts: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    persons: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    scores: dict[Any, float] = dataclasses.field(default_factory=dict)


class GroupTable:
    """Counts each group's images by their label, and gives the group one label.

    That is the commonest of a person's labels in it, or else the model's label with the greatest
    sum of scores.
    """

    def __init__(self, classes: Sequence[Any]) -> None:
        self._labels = dict.fromkeys(classes)
        self._groups: dict[str, _Group] = {}

    def add(self, item: Item, prediction: Prediction) -> None:
        group = self._groups.setdefault(str(item.group), _Group(str(item.path)))
        group.images += 1
        if item.label is None:
            return
        self._labels.setdefault(item.label)
        group.counts[item.label] += 1
        if item.labelled_by == PERSON:
            group.persons[item.label] += 1
        else:
            score = float(np.nan_to_num(prediction.score))
            group.scores[item.label] = group.scores.get(item.label, 0) + score

    def write(self, path: Path) -> None:
        names = ["no_class" if name is NO_CLASS else f"count_{name}" for name in self._labels]
        with output.whole_file(path) as partial, open(partial, "wb") as file:
            for cells in [
                ["group", "label", "labelled_by", "images", "first_image", *names],
                *self._rows(),
            ]:
                line = spreadsheet.csv_line([spreadsheet.as_text(str(cell)) for cell in cells])
                file.write(line.encode(errors="backslashreplace"))

    def _rows(self) -> Iterator[list[Any]]:
        for name, group in self._groups.items():
            verdict = ["", ""]
            if group.persons:
                verdict = [group.persons.most_common(1)[0][0], PERSON]
            elif group.scores:
                verdict = [max(group.scores, key=group.scores.__getitem__), MODEL]
            counts = [group.counts[each] for each in self._labels]
            yield [name, *verdict, group.images, group.first, *counts]
