"""Reads a CSV of image paths and labels, as spreadsheets save it."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from scone_tf.core.errors import InputError
from scone_tf.system import console, files
from scone_tf.system.console import log

from .plan import Rejection
from .splits import ALIASES

_DELIMITERS = ",;\t|"
_LABEL_HEADINGS = ("label", "labels", "class", "classname", "category", "target", "species")
_SPLIT_HEADINGS = ("split", "set", "subset", "partition")
_IMAGE_NAME = re.compile(r"\.(jpe?g|png|gif|bmp|tiff?|webp|hei[cf]|avif|p[bgp]m)$", re.IGNORECASE)
_SAMPLE_ROWS = 1000
_PATH_COLUMNS = 100  # Each cell that is searched for paths costs several looks at the disk.


class Row(NamedTuple):
    path: str
    label: str
    split: str | None


class _Line(NamedTuple):
    number: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read(path: Path, root: Path, label_column: str | None) -> tuple[list[Row], list[Rejection]]:
    """Returns the usable rows, with paths relative to `root`, and the others with their reasons."""
    lines, paths = _split_into_cells(path, root)
    first = next(i for i, line in enumerate(lines) if _names_an_image(root, line.cell(paths)))
    # Titles may stand above the header, and units below it.
    above = [line for line in lines[:first] if sum(map(bool, line.cells)) > 1]
    known = {*_LABEL_HEADINGS, _plain(label_column or "label")}
    header = next((line for line in above if known & set(map(_plain, line.cells))), None)
    header = header or (above[-1] if above else _Line(0, []))
    body = [line for line in lines if line.number > header.number and line.cells != header.cells]
    headings = list(map(_plain, header.cells))
    split = next((i for i, heading in enumerate(headings) if heading in _SPLIT_HEADINGS), None)
    labels = _label_column(path, header, lines[first:], {paths, split}, label_column)
    width = max(len(header.cells), labels + 1, paths + 1) if header.cells else None
    rows, rejected = [], []
    for line in body:
        where, name = f"{path.name}, line {line.number}", line.cell(paths)
        label = unicodedata.normalize("NFC", line.cell(labels))
        if (found := _find(root, name)) is None:
            rejected.append(Rejection(where, f"there is no file {name!r}"))
        elif not label:
            rejected.append(Rejection(where, f"{name!r} has no label"))
        elif width and any(line.cells[width:]):
            raise InputError(
                f"{where} has more cells than the header. Put quotes around a label or path that "
                "contains the separator."
            )
        elif split is None:
            rows.append(Row(found, label, None))
        elif line.cell(split).lower() in ALIASES:
            rows.append(Row(found, label, ALIASES[line.cell(split).lower()]))
        else:
            raise InputError(f"{where} has the split {line.cell(split)!r}. Use train, val or test.")
    _warn_of_lookalikes(sorted({row.label for row in rows}))
    return rows, rejected


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _find(root: Path, name: str) -> str | None:
    """The file that a cell names, also with Windows's separators or macOS's accents."""
    for slashed in (name, name.replace("\\", "/")):
        for spelling in (slashed, *(unicodedata.normalize(f, slashed) for f in ("NFC", "NFD"))):
            on_disk = os.fsdecode(spelling.encode())  # Names are UTF-8, whatever the locale.
            if os.path.isfile(os.path.join(root, on_disk)):
                return str(Path(on_disk))
    return None


def _names_an_image(root: Path, cell: str) -> bool:
    return bool(_IMAGE_NAME.search(cell) or _find(root, cell))


def _split_into_cells(path: Path, root: Path) -> tuple[list[_Line], int]:
    """Returns the lines and the column of paths, for the separator that finds the most files."""
    data = files.read_bytes(path)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook or an archive. Save the sheet as CSV.")
    text = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise InputError(f"{path} is not text in a known encoding. Save it as CSV in UTF-8.")
    best: tuple[int, list[_Line], int] = (0, [], 0)
    for delimiter in _DELIMITERS:
        lines = _parse(path, str(text), delimiter)
        sample = lines[:: len(lines) // _SAMPLE_ROWS + 1]
        width = max((len(line.cells) for line in sample), default=0)
        for column in range(min(width, _PATH_COLUMNS)):
            found = sum(bool(cell and _find(root, cell)) for cell in _column(sample, column))
            if found > best[0]:
                best = found, lines, column
    if not best[0]:
        raise InputError(
            f"No column of {path} names files in {root}. Give each image's path and label, "
            "separated by commas, semicolons or tabs, with paths relative to --data_root."
        )
    for line in best[1]:
        if any(_IMAGE_NAME.search(part) for part in _swallowed(line)):
            raise InputError(f"{path.name}, line {line.number} opens a quote that it never closes.")
    return best[1], best[2]


def _column(lines: Sequence[_Line], column: int) -> list[str]:
    return [line.cell(column) for line in lines]


def _swallowed(line: _Line) -> list[str]:
    """The pieces of any further lines that ended up inside a cell."""
    rests = (cell.partition("\n")[2] for cell in line.cells)
    return [piece for rest in rests if rest for piece in re.split(f"[{_DELIMITERS}\n]", rest)]


def _parse(path: Path, text: str, delimiter: str) -> list[_Line]:
    stream = io.StringIO(text, newline=None)
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
    lines, number = [], 1
    try:
        for cells in reader:
            stripped = [cell.strip().strip("\ufeff\u200b\x1a") for cell in cells]
            if any(stripped):
                lines.append(_Line(number, stripped))
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path.name}, line {number}: {error}. Check its quotes.") from None
    return lines


def _label_column(
    path: Path, header: _Line, body: Sequence[_Line], taken: set[int | None], wanted: str | None
) -> int:
    headings = list(map(_plain, header.cells))
    filled = {i for line in body for i, cell in enumerate(line.cells) if cell} - taken
    accepted = (_plain(wanted),) if wanted else _LABEL_HEADINGS
    named = {i for i, heading in enumerate(headings) if heading in accepted} - taken
    if named and not named & filled:
        raise InputError(f"The column {header.cell(min(named))!r} of {path} is empty. Fill it in.")
    columns = named & filled if named or wanted else filled
    if len(columns) == 1:
        if header.cells and not named:
            log.info("Taking the labels from the column %r.", header.cell(min(columns)))
        return min(columns)
    if not filled:
        raise InputError(f"{path} has paths but no labels. Add a column `label`.")
    if not header.cells:
        raise InputError(f"{path} has no header to show which column is `label`. Add one.")
    names = console.some([repr(header.cell(i)) for i in sorted(filled)], 12)
    problem = f"has no single column {wanted!r}" if wanted else "has several possible label columns"
    raise InputError(f"{path} {problem}. Set --label_column to one of {names}.")


def _warn_of_lookalikes(labels: Sequence[str]) -> None:
    spellings: dict[str, list[str]] = {}
    for label in labels:
        key = re.sub(r"[\s_'’‘\-–—]|\.$", "", unicodedata.normalize("NFKC", label).casefold())
        spellings.setdefault(key, []).append(repr(label))
    if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        log.warning(
            "Labels that differ only in case, spacing or punctuation become separate classes: %s.",
            console.some(alike),
        )
