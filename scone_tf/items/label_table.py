"""Reads a table of image paths and labels, as spreadsheets and labelling tools save it."""

import dataclasses
import functools
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from scone_tf.core.errors import InputError
from scone_tf.items import names, table_columns, table_text
from scone_tf.items.listing import Rejection
from scone_tf.items.table_columns import Columns, Paths
from scone_tf.items.table_text import Line
from scone_tf.system import console, spreadsheet
from scone_tf.system.console import log

_LONG_TABLE = 100_000  # Lines, which take about a second.
NO_LABEL = "has no label"
_NO_CLASS = "unknown"  # What `predict` answers.
_UNLABELLED_HEADING = "unlabeled"  # Roboflow's column for the images without a class.
_SEVERAL_CHOICES = '{"choices":'  # How Label Studio's cell starts if it has more than one.


@dataclasses.dataclass(frozen=True)
class LabelTable:
    """A table's file, and how to read it. It can stand wherever the file's path can.

    Attributes:
        path: CSV or other delimited text, JSON Lines, or a JSON list.
        encoding: By default a byte-order mark decides, then UTF-8, then Windows-1252.
        label_column: The labels' heading or number, if that is not plain.
    """

    path: Path
    encoding: str | None = None
    label_column: str | None = None

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return os.fspath(self.path)


class Row(NamedTuple):
    path: str
    label: str
    split: str | None


@dataclasses.dataclass
class Labelled:
    """Labelled files, with paths relative to `root`, and what a user should be told of them.

    Attributes:
        cells: Of each row, the further columns that `read` was asked to keep, by heading.
        is_predicted: Whether the table is one that `predict` wrote.
    """

    root: Path
    rows: list[Row] = dataclasses.field(default_factory=list)
    rejected: list[Rejection] = dataclasses.field(default_factory=list)
    cells: dict[Row, dict[str, str]] = dataclasses.field(default_factory=dict)
    is_predicted: bool = False
    notes: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)

    def extend(self, other: "Labelled", split: str | None = None) -> None:
        """Adds what `other` has. Those of its rows that have no split get `split`."""
        place, root = (Path(os.path.abspath(each)) for each in (other.root, self.root))
        if place.is_relative_to(root):
            place = place.relative_to(root)
        prefix = str(place) if place.parts else ""
        for row in other.rows:
            if prefix or split:
                row = Row(os.path.join(prefix, row.path), row.label, row.split or split)
            self.rows.append(row)
        self.rejected += other.rejected
        self.notes += other.notes
        self.warnings += other.warnings

    def drop_unknown(self) -> None:
        rows = [row for row in self.rows if row.label != _NO_CLASS]
        if dropped := len(self.rows) - len(rows):
            self.notes.append(f"Rows with the label {_NO_CLASS!r} are left out ({dropped:,}).")
        self.rows = rows

    def tell(self) -> None:
        for note in self.notes:
            log.info("%s", note)
        for warning in self.warnings:
            log.warning("%s", warning)


def read(table: LabelTable, root: Path | None = None, keep: Sequence[str] = ()) -> Labelled:
    """Reads the usable rows, each once, and the others' reasons.

    Args:
        root: The images' folder. By default it is the table's, or else the current one, to which
            the paths in `predict`'s output are relative.
        keep: The headings of further columns whose cells are wanted.
    """
    path = Path(table.path)
    text, encoding = table_text.decode(path, table.encoding)
    count = text.count("\n")
    if count > _LONG_TABLE:
        log.info("Reading the %s lines of %s.", f"{count:,}", path.name)
    paths = table_columns.find_paths(path, text, [root] if root else [path.parent, Path()])
    columns = table_columns.find_columns(path, paths, table.label_column)
    reader = _RowReader(path, paths, columns, keep)
    with console.progress("Reading", count, "line", leave=False, delay=2) as bar:
        for line in table_columns.body(paths, columns.header):
            reader.add(line)
            if line.number > bar.n + 10_000:
                bar.update(line.number - bar.n)
    found = reader.finish()
    labels = sorted({row.label for row in found.rows})
    classes = console.some(list(map(repr, labels)), 30)
    if table.encoding or encoding.startswith("utf"):
        found.notes.append(f"The classes in {path.name} are {classes or 'none'}.")
    else:
        found.warnings.append(
            f"{path.name} is not in UTF-8, so it was read as {encoding}. Its classes are "
            f"{classes}. If those look wrong, set --encoding (say, to cp1250, cp1251, gbk or "
            "shift_jis), or save the table as CSV in UTF-8."
        )
    found.warnings += names.doubts(labels)
    return found


class _RowReader:
    """Sorts a table's lines into rows and rejections."""

    def __init__(self, path: Path, paths: Paths, columns: Columns, keep: Sequence[str]) -> None:
        self._path, self._paths, self._columns = path, paths, columns
        self._found = Labelled(paths.finder.root, notes=[columns.note] if columns.note else [])
        self._rows: dict[Row, None] = {}
        self._repeats: list[int] = []
        self._searched: dict[str, str] = {}  # The cell of each file that only a search found.
        self._contested: dict[str, str] = {}  # A second such cell.
        self._has_labels = False
        self._kept = {name: i for name in keep if (i := columns.headed(name)) is not None}
        self._found.is_predicted = None not in (columns.headed("score"), columns.headed("distance"))
        self._width = max(len(columns.header.cells), max(columns.labels) + 1, paths.column + 1)
        # Rows then share one string for each class and split.
        self._label = functools.cache(_clean_label)
        self._split_of = functools.cache(names.split_of)

    def add(self, line: Line) -> None:
        if table_text.swallows_lines(line):
            raise InputError(f"{self._where(line)} opens a quote that it never closes.")
        name, labels = line.cell(self._paths.column), self._labels(line)
        self._has_labels |= bool(labels)
        found, is_whole = self._paths.finder.find(name, self._paths.match)
        if fault := (found and self._odd_tick(line)) or self._fault(name, found, labels):
            self._found.rejected.append(Rejection(self._where(line), fault))
            return
        if self._columns.header.cells and any(line.cells[self._width :]):
            raise InputError(
                f"{self._where(line)} has more cells than the header. Put quotes around a label "
                "or path that contains the separator."
            )
        if not is_whole and self._searched.setdefault(found[0], name) != name:
            self._contested[found[0]] = name
        row = Row(found[0], labels[0], self._split(line))
        if row in self._rows:
            self._repeats.append(line.number)
        elif self._kept:
            self._found.cells[row] = {
                name: _clean_label(line.cell(i)) for name, i in self._kept.items()
            }
        self._rows[row] = None

    def finish(self) -> Labelled:
        found, name = self._found, self._path.name
        if not self._has_labels:
            heading = self._columns.header.cell(self._columns.labels[0])
            raise InputError(f"The column {heading!r} of {self._path} is empty. Fill it in.")
        found.rows = [row for row in self._rows if row.path not in self._contested]
        for file, cell in self._contested.items():
            reason = f"both {self._searched[file]!r} and {cell!r} could be {file!r}"
            found.rejected.append(Rejection(name, reason))
        for file, cell in list(self._searched.items())[:1]:
            found.notes.append(f"Matching paths by their ends, as in {cell!r} for {file!r}.")
        if self._repeats:
            found.warnings.append(
                f"Rows of {name} that repeat an earlier one count once ({len(self._repeats):,}): "
                f"see {_lines(self._repeats)}."
            )
        return found

    def _where(self, line: Line) -> str:
        return f"{self._path.name}, line {line.number}"

    def _labels(self, line: Line) -> list[str]:
        header, columns = self._columns.header, self._columns.labels
        if len(columns) == 1:
            cell = line.cell(columns[0])
            return [self._label(cell)] if cell else []
        ticked = (header.cell(i) for i in columns if table_columns.is_ticked(line.cell(i)))
        return [self._label(cell) for cell in ticked if cell.lower() != _UNLABELLED_HEADING]

    def _odd_tick(self, line: Line) -> str | None:
        if len(self._columns.labels) > 1:
            for column in self._columns.labels:
                if table_columns.is_ticked(line.cell(column)) is None:
                    heading = self._columns.header.cell(column)
                    return f"{line.cell(column)!r} under {heading!r} is neither 0 nor 1"
        return None

    def _fault(self, name: str, found: Sequence[str], labels: Sequence[str]) -> str | None:
        if not found:
            return f"there is no file {name!r}"
        if len(found) > 1:
            return f"{name!r} could be {found[0]!r} or {found[1]!r}; give its whole path"
        if not labels:
            return f"{name!r} {NO_LABEL}"
        if len(labels) > 1 or labels[0].startswith(_SEVERAL_CHOICES):
            return f"{name!r} has several labels, and an image has one class"
        return None

    def _split(self, line: Line) -> str | None:
        if self._columns.split is None:
            return None
        cell = line.cell(self._columns.split)
        if split := self._split_of(cell):
            return split
        raise InputError(f"{self._where(line)} has the split {cell!r}. Use train, val or test.")


def _clean_label(cell: str) -> str:
    return unicodedata.normalize("NFC", spreadsheet.from_text(cell)).replace("\xa0", " ")


def _lines(numbers: Sequence[int]) -> str:
    first = ", ".join(map(str, numbers[:5]))
    return (
        f"line {first}" if len(numbers) == 1 else f"lines {first}" + " and on" * (len(numbers) > 5)
    )
