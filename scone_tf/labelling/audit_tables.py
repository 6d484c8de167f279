"""An audit's two tables: the model's labels, and the sample that a person fills in."""

import collections
import dataclasses
import hashlib
import math
import os
import re
from collections.abc import Hashable, Mapping
from pathlib import Path, PureWindowsPath

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.items import labels, reader
from scone_tf.items.item import NO_CLASS, PERSON, Item
from scone_tf.items.label_table import LabelTable
from scone_tf.items.table_columns import plain
from scone_tf.labelling import audit, output
from scone_tf.system import spreadsheet

Answers = dict[int, Hashable]

_SCORE_HEADINGS = ("score", "confidence", "conf", "probability")
_CANNOT_TELL = ("?", "skip", "skipped", "unsure")
# Each row of a sample says which sample it is of, so that no sorting or saving can lose that.
# The first letter is the format's version, and keeps a spreadsheet from seeing a number.
_CHECK = "check"
_CHECK_CELL = re.compile(
    r"a([0-9a-f]{12})-(\d{1,20})-([1-9]\d{0,11})-([1-9]\d{0,11})", re.IGNORECASE
)


@dataclasses.dataclass(frozen=True)
class Pile:
    """The rows of a table that the model labelled, in an order that does not depend on the table's.

    Attributes:
        scores: float [items]; NaN for none.
        known: How many other rows a person gave each class.
        fingerprint: Changes with any label or score.
    """

    table: LabelTable
    items: list[Item]
    scores: np.ndarray
    known: Mapping[Hashable, int]
    fingerprint: str

    @property
    def classes(self) -> list[str]:
        found = {*(item.label for item in self.items), *self.known}
        return sorted(str(name) for name in found if name is not NO_CLASS)

    def evaluate(self, sample: audit.Sample, answers: Answers, target: float) -> audit.Audit:
        """Rows without an answer are skipped, but a last round without any was not begun."""
        answered = [number for number, row in enumerate(sample.rows) if row in answers]
        begun = dataclasses.replace(sample, rounds=1).reaching(answered[-1] + 1)
        given = {row: answers.get(row, audit.SKIPPED) for row in begun.rows}
        predicted = [item.label for item in self.items]
        found = audit.evaluate(
            begun, given, predicted, self.scores, known=self.known, target=target
        )
        assert found, "Every row has an answer."
        return found


def read_pile(table: LabelTable) -> Pile:
    """In a table that does not say who labelled what, all labels are the model's."""
    found = reader.rows(table)
    reader.settle(found)
    found.tell()
    labelled = [item for item in found if item.label is not None]
    labelled.sort(key=lambda item: (item.path, item.box or ()))
    headings = {plain(heading): heading for item in labelled[:1] for heading in item.columns}
    guesses = [item for item in labelled if item.labelled_by != PERSON]
    known = collections.Counter(item.label for item in labelled if item.labelled_by == PERSON)
    if not guesses and "labelledby" not in headings:
        guesses, known = labelled, collections.Counter()
    if not guesses:
        raise InputError(
            f"No row of {table} has a model's label, so there is nothing to check. Such a row has "
            "`model` under labelled_by, unless the table lacks that column."
        )
    heading = next((headings[name] for name in _SCORE_HEADINGS if name in headings), "")
    scores = np.array([_score(item, heading, table) for item in guesses])
    digest = hashlib.sha256(np.round(scores, 6).astype("<f8").tobytes())
    for item in labelled:
        digest.update(ascii((item.path, str(item.box), str(item.label))).encode())
    return Pile(table, guesses, scores, known, digest.hexdigest()[:12])


def _score(item: Item, heading: str, table: LabelTable) -> float:
    cell = item.columns.get(heading, "")
    if not cell or cell in spreadsheet.MISSING:
        return math.nan
    try:
        score = float(cell.replace(",", ".").removesuffix("%"))
    except ValueError:
        raise InputError(
            f"In {table}, the {heading} of {item.name} is {cell!r}. Give a number, or nothing."
        ) from None
    if not math.isfinite(score):
        return math.nan
    return score / 100 if cell.endswith("%") else score


def write_sample(path: Path | None, pile: Pile, sample: audit.Sample, answers: Answers) -> None:
    """Writes the rows to check, with no trace of the model's labels."""
    form = output.choose_format(path, None)
    with output.table(
        path, form, [_CHECK], classes=pile.classes, omit=("predicted", "group", "taken_at")
    ) as write:
        for number, row in enumerate(sample.rows, 1):
            drawn, answer = pile.items[row], answers.get(row)
            label = _CANNOT_TELL[0] if answer is audit.SKIPPED else answer
            author = None if answer in (None, audit.SKIPPED) else PERSON
            item = Item(_as_in_table(drawn), label, author, drawn.box, digest=drawn.digest)
            write(item, {_CHECK: f"a{pile.fingerprint}-{sample.seed}-{sample.count}-{number}"})


def _as_in_table(item: Item) -> str:
    """Its path, without the table's `root` if we are there, since our writer then adds that."""
    path, here = item.path or "", os.getcwd()
    return path.removeprefix(here + os.sep) if item.columns.get("root") == here else path


def read_answers(table: LabelTable, pile: Pile) -> tuple[audit.Sample, Answers]:
    """The sample that a table holds, and its filled-in labels by row of the pile."""
    classes = pile.classes
    cannot_tell = [word for word in _CANNOT_TELL if word not in classes]
    found = reader.rows(table, classes=[*classes, *cannot_tell])
    found.tell()
    checks = [_check_of(item, table) for item in found]
    samples = {check[:3] for check in checks}
    if len(samples) != 1:
        raise InputError(f"{table} does not hold the rows of one sample. Give just one.")
    ((fingerprint, seed, count),) = samples
    if fingerprint != pile.fingerprint:
        raise InputError(
            f"{table} was drawn from another table than {pile.table}, or that has changed since. "
            "Give the table as it was then, or draw a new sample."
        )
    sample = audit.draw(len(pile.items), count, seed).reaching(max(check[3] for check in checks))

    answers: Answers = {}
    spellings: dict[str, str] = {}
    for item, (*_, number) in zip(found, checks, strict=True):
        row = sample.rows[min(number, len(sample)) - 1]
        if number > len(sample) or _file_name(item) != _file_name(pile.items[row]):
            raise InputError(
                f"In {table}, {item.name} stands beside another row's `{_CHECK}`. Sort all columns "
                "together, or draw the sample again with the same flags."
            )
        answer = item.label
        if answer in cannot_tell:
            answer = audit.SKIPPED
        elif isinstance(answer, str) and answer not in classes and len(answer) > 1:
            answer = spellings.setdefault(labels.loose(answer), answer)
        if answer is not None and answers.setdefault(row, answer) != answer:
            raise InputError(f"{table} has two answers for {item.name}. Keep one.")
    return sample, answers


def _check_of(item: Item, table: LabelTable) -> tuple[str, int, int, int]:
    """The table's fingerprint, the seed, the first round's size, and the row's number."""
    cell = next((cell for name, cell in item.columns.items() if plain(name) == _CHECK), "")
    match = _CHECK_CELL.fullmatch(cell)
    if not match:
        raise InputError(
            f"In {table}, {item.name} has no `{_CHECK}` as `scone audit --count` writes it. Only "
            "rows that were drawn at random prove anything. Draw a sample, and fill in its labels."
        )
    return match[1].lower(), int(match[2]), int(match[3]), int(match[4])


def _file_name(item: Item) -> str:
    return PureWindowsPath(item.path or "").name  # It knows both kinds of slash.
