"""The one writer of items: a row for each, as CSV, JSON Lines or a workbook."""

import contextlib
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from scone_tf.items import digests, label_table, labels
from scone_tf.items.item import ACCEPTED, MODEL, NO_CLASS, UNKNOWN, Item
from scone_tf.system import console, spreadsheet

Write = Callable[[Item, Mapping[str, Any]], None]
_SHEET_ROWS = 1 << 20  # All that Excel opens.


class Layout:
    """The columns of a table of ours.

    Args:
        headings: Of the caller's further cells.
        classes: All classes, since one of them may be called 'unknown'.
        columns: The user's own columns. By default they are those of the first item.
        root: The folder where relative paths start, if that is not the table's.
        omit: Headings of ours to leave out.
    """

    def __init__(
        self,
        headings: Sequence[str],
        classes: Sequence[Any],
        columns: Sequence[str] | None,
        root: str | None,
        omit: Sequence[str] = (),
    ) -> None:
        self._no_class, self._root = labels.no_class_word(classes), root
        ours = ["path", "label", *headings, "labelled_by", "predicted"]
        ours += ["group", "taken_at", "box", "digest"]
        if root:
            ours.append("root")
        if self._no_class != UNKNOWN:
            ours.append("no_class")
        self._ours = [heading for heading in dict.fromkeys(ours) if heading not in omit]
        self._users = None if columns is None else self._renamed(columns)

    def _renamed(self, columns: Sequence[str]) -> dict[str, str]:
        """The heading under which each of the user's columns is written."""
        named = {x: f"given_{x}" if label_table.is_our_heading(x) else x for x in columns}
        return {column: heading for column, heading in named.items() if heading not in self._ours}

    def row(self, item: Item, further: Mapping[str, Any]) -> dict[str, Any]:
        if self._users is None:
            self._users = self._renamed(list(item.columns))
        cells = {
            **further,
            "path": item.path,
            "label": item.label,
            "labelled_by": item.labelled_by,
            "group": item.group,
            "taken_at": item.taken_at,
            "box": item.box,
            "digest": digests.to_cell(item.digest),
            "root": None if os.path.isabs(item.path or "") else self._root,
            "no_class": self._no_class,
        }
        if item.labelled_by in (MODEL, ACCEPTED):  # A label that differs is read as a person's.
            cells["predicted"] = item.label
        row = {heading: self._plain(cells.get(heading)) for heading in self._ours}
        return row | {heading: item.columns.get(x) for x, heading in self._users.items()}

    def _plain(self, value: Any) -> Any:
        if value is NO_CLASS:
            return self._no_class
        if isinstance(value, float):
            return None if math.isnan(value) else round(value, 6)
        return value


def text_rows(write_line: Callable[[str], object], form: str, layout: Layout) -> Write:
    """Writes lines of 'csv' or 'jsonl'."""
    has_header = False

    def write(item: Item, further: Mapping[str, Any]) -> None:
        nonlocal has_header
        row = layout.row(item, further)
        if form == "jsonl":
            write_line(json.dumps(row, default=lambda number: number.item()) + "\n")
            return
        if not has_header:
            write_line(spreadsheet.csv_line(list(map(spreadsheet.as_text, row))))
            has_header = True
        write_line(spreadsheet.csv_line([_csv_cell(*pair) for pair in row.items()]))

    return write


def _csv_cell(heading: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float) and heading not in ("label", "predicted"):
        return f"{value:.6f}"
    return spreadsheet.as_text(str(value), "./" if heading == "path" else "'")


@contextlib.contextmanager
def workbook(path: Path, layout: Layout) -> Iterator[Write]:
    """Writes an .xlsx file. All but the scores are text cells, which no spreadsheet rewrites."""
    import openpyxl  # Late, since most commands write no workbook.
    from openpyxl.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    count = 0

    def cell(value: Any) -> Any:
        if isinstance(value, float):
            return value
        text = None if value is None else console.printable(str(value))
        made = WriteOnlyCell(book.worksheets[-1], text)
        made.number_format = "@"  # What is typed here later stays text too.
        if text is not None:
            made.data_type = "s"  # Not a formula, whatever it starts with.
        return made

    def write(item: Item, further: Mapping[str, Any]) -> None:
        nonlocal count
        row = layout.row(item, further)
        if count % (_SHEET_ROWS - 1) == 0:
            sheet = book.create_sheet("labels")
            sheet.freeze_panes = "A2"
            sheet.column_dimensions["A"].width = 48
            sheet.append(list(map(cell, row)))
        book.worksheets[-1].append(list(map(cell, row.values())))
        count += 1

    try:
        yield write
    finally:
        if count:
            book.save(path)
