"""Works out which of a table's columns hold the paths, the labels and the splits."""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from scone_tf.core.errors import InputError
from scone_tf.items import table_text
from scone_tf.items.table_paths import Finder, Match
from scone_tf.items.table_text import IMAGE_NAME, Line
from scone_tf.system import console

_LABEL_HEADINGS = ("label", "labels", "class", "classname", "category", "target", "species")
_TOOLS_LABEL_HEADINGS = ("choice",)  # Label Studio's.
_LABEL_STUDIO_HEADINGS = ("annotationid", "annotator", "createdat", "updatedat", "id", "leadtime")
_SPLIT_HEADINGS = ("split", "set", "subset", "partition")
_PATH_HEADING = re.compile("path|file|image|img|photo|picture")
_PATH_COLUMNS = 100
_MAX_TITLE_LINES = 1000
_TICK_WORDS = dict.fromkeys(("true", "yes", "x"), True) | dict.fromkeys(("", "false", "no"), False)


class Paths(NamedTuple):
    """The way to read a table that finds the most files."""

    lines: Iterable[Line]
    column: int
    finder: Finder
    match: Match

    def names_an_image(self, line: Line) -> bool:
        cell = line.cell(self.column)
        return bool(IMAGE_NAME.search(cell) or self.finder.find(cell, self.match)[0])


@dataclasses.dataclass(frozen=True)
class Columns:
    """What a table's columns mean.

    Attributes:
        header: Empty if there is none.
        labels: One column of names, or a column of 0 and 1 for each class.
        split: The column of splits, if there is one.
        note: How the labels were chosen, if their heading does not make that plain.
    """

    header: Line
    labels: list[int]
    split: int | None
    note: str | None = None

    def headed(self, heading: str) -> int | None:
        return _headed(self.header, (_plain(heading),))


@functools.lru_cache(64)
def is_ticked(cell: str) -> bool | None:
    """Whether a cell says 1 or 0, however that is spelled. None if it says something else."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _TICK_WORDS.get(cell.lower())


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _headed(header: Line, headings: Sequence[str]) -> int | None:
    return next((i for i, cell in enumerate(header.cells) if _plain(cell) in headings), None)


def find_paths(path: Path, text: str, roots: Sequence[Path]) -> Paths:
    """Tries each separator, column and root. Parts of paths count only if no whole path does."""
    finders = [Finder(root, path.name, searches=root is roots[0]) for root in roots]
    samples = [(lines, lines.sample()) for lines in table_text.readings(path, text)]
    columns = [
        (lines, column, [line.cell(column) for line in sample])
        for lines, sample in samples
        for column in range(
            min(max((len(line.cells) for line in sample), default=0), _PATH_COLUMNS)
        )
    ]
    # A column of row numbers must not pass for the names of 1.jpg and 2.jpg.
    with_endings = [each for each in columns if any(map(IMAGE_NAME.search, each[2]))]
    for candidates, match in itertools.product((with_endings, columns), Match):
        best, most = None, (0, False, False)
        for finder in finders:
            for lines, column, cells in candidates:
                found = {file for cell in set(cells) for file in finder.find(cell, match)[0][:1]}
                if with_endings and candidates is columns:
                    found &= set(cells)
                heading = _plain(cells[0])
                merit = (len(found), bool(_PATH_HEADING.search(heading)), bool(heading))
                if found and merit > most:
                    best, most = Paths(lines, column, finder, match), merit
        if best:
            return best
    named = (cell for _, _, cells in with_endings for cell in cells if IMAGE_NAME.search(cell))
    example = min(itertools.islice(named, 1), default=None)
    missing = (
        f" There is no {example[:200]!r}, nor a file of that name below it." if example else ""
    )
    raise InputError(
        f"No column of {path} names files in {roots[0]}.{missing} Give each image's path and "
        "label, separated by commas, semicolons or tabs. Put the table in the images' folder, "
        "or give data_prep that folder as --data_root."
    )


def body(paths: Paths, header: Line) -> Iterator[Line]:
    """The lines below the header, without its repeats."""
    below = (line for line in paths.lines if line.number > header.number)
    return (line for line in below if line.cells != header.cells)


def find_columns(path: Path, paths: Paths, wanted: str | None) -> Columns:
    header = _find_header(paths, wanted)
    split = _headed(header, _SPLIT_HEADINGS)
    headings = {i: _plain(cell) for i, cell in enumerate(header.cells) if i != paths.column}
    named: set[int] = set()
    for accepted in [(_plain(wanted),)] if wanted else [_LABEL_HEADINGS, _TOOLS_LABEL_HEADINGS]:
        named = named or {i for i, heading in headings.items() if heading in accepted}
    if wanted and not named and re.fullmatch("[1-9][0-9]{0,3}", wanted):
        named = {int(wanted) - 1} - {paths.column}
    if len(named) == 1:
        return Columns(header, list(named), None if split in named else split)

    filled, worded = _survey(paths, header)
    filled -= {paths.column, split}
    if "annotationid" in headings.values():
        filled -= {i for i, heading in headings.items() if heading in _LABEL_STUDIO_HEADINGS}
    columns = sorted((named & filled or named) if named or wanted else filled)
    if len(columns) == 1:
        note = f"Taking the labels from the column {header.cell(columns[0])!r}."
        return Columns(header, columns, split, note if header.cells and not named else None)
    if not filled:
        raise InputError(f"{path} has paths but no labels. Add a column `label`.")
    if not header.cells:
        raise InputError(
            f"{path} has no header to show which column is `label`. Add one, or set "
            "--label_column to the column's number."
        )
    ticked = [i for i in columns if i not in worded and header.cell(i)]
    if not named and len(ticked) > 1 and _tick_one_each(paths, header, ticked):
        return Columns(header, ticked, split, "Taking each column of 0 and 1 for a class.")
    choices = console.some([repr(header.cell(i)) for i in sorted(filled)], 12)
    problem = f"has no single column {wanted!r}" if wanted else "has several possible label columns"
    raise InputError(f"{path} {problem}. Set --label_column to one of {choices}.")


def _find_header(paths: Paths, wanted: str | None) -> Line:
    """Titles may stand above the header, and units below it."""
    top = itertools.islice(paths.lines, _MAX_TITLE_LINES)
    above = itertools.takewhile(lambda line: not paths.names_an_image(line), top)
    wide = [line for line in above if sum(map(bool, line.cells)) > 1]
    known = (*_LABEL_HEADINGS, *_TOOLS_LABEL_HEADINGS, _plain(wanted or "label"))
    for line in wide:
        if _headed(line, known) is not None:
            return line
    # Rows whose files are missing look like a header too, if their names have no endings.
    for line in reversed(wide):
        if re.fullmatch(r"id|\D*(path|file|image)\D*", _plain(line.cell(paths.column))):
            return line
    return wide[-1] if wide else Line(0, [])


def _survey(paths: Paths, header: Line) -> tuple[set[int], set[int]]:
    """The columns that hold anything, and those that often hold more than 0 and 1."""
    filled, others = collections.Counter[int](), collections.Counter[int]()
    for line in filter(paths.names_an_image, body(paths, header)):
        for column, cell in enumerate(line.cells):
            if cell:
                filled[column] += 1
                others[column] += is_ticked(cell) is None
    # One slip in a column of ticks costs its row, not the table.
    return set(filled), {i for i in filled if others[i] > min(1, filled[i] / 3) + filled[i] // 100}


def _tick_one_each(paths: Paths, header: Line, columns: Sequence[int]) -> bool:
    """Whether the columns are classes: they are all but the paths, or most rows tick just one."""
    if len(columns) == sum(map(bool, header.cells)) - 1:
        return True
    lines = itertools.islice(body(paths, header), 1000)
    ticks = [sum(bool(is_ticked(line.cell(i))) for i in columns) for line in lines]
    return ticks.count(1) >= 0.9 * len(ticks)
