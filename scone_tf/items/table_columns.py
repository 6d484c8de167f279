"""Works out which of a table's columns hold the paths, the labels and the splits."""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from scone_tf.core.errors import InputError
from scone_tf.items.table_paths import Finder, Match
from scone_tf.items.table_text import IMAGE_NAME, Content, Line, Lines
from scone_tf.system import console

_LABEL_HEADINGS: tuple[str, ...] = (
    "label",
    "labels",
    "class",
    "classname",
    "category",
    "target",
    "species",
)
_TOOLS_LABEL_HEADINGS = ("choice",)  # Label Studio's.
_LABEL_STUDIO_HEADINGS = ("annotationid", "annotator", "createdat", "updatedat", "id", "leadtime")
_SPLIT_HEADINGS = ("split", "set", "subset", "partition")
GUESS_HEADINGS = re.compile(r"predicted|nearest|label\d+")  # Of the model's answers in our tables.
_PATH_HEADING = re.compile("path|file|image|img|photo|picture")
_PATH_COLUMNS = 100
_MAX_TITLE_LINES = 1000
_TICK_WORDS = dict.fromkeys(("true", "yes", "x"), True) | dict.fromkeys(("", "false", "no"), False)


class Paths(NamedTuple):
    """A way to divide a table into cells, and the columns that then hold the paths.

    Attributes:
        column: That of the files' names, or of their whole paths.
        folders: The columns that come before it in a path.
        exists: Whether a path names a file.
    """

    lines: Lines
    column: int
    folders: tuple[int, ...] = ()
    exists: Callable[[str], bool] = lambda _: False

    @property
    def parts(self) -> tuple[int, ...]:
        return (*self.folders, self.column)

    def cell(self, line: Line) -> str:
        if not self.folders:
            return line.cell(self.column)
        return "/".join(filter(None, (line.cell(i).rstrip("/\\") for i in self.parts)))

    def names_an_image(self, line: Line) -> bool:
        cell = self.cell(line)
        return bool(IMAGE_NAME.search(cell)) or self.exists(cell)


@dataclasses.dataclass(frozen=True)
class Columns:
    """Where a table has its labels and its splits.

    Attributes:
        labels: One column of names, or a column of 0 and 1 for each class.
        note: How the labels were chosen, if their heading does not make that plain.
    """

    labels: list[int]
    split: int | None = None
    note: str | None = None


@functools.lru_cache(64)
def is_ticked(cell: str) -> bool | None:
    """Whether a cell says 1 or 0, however that is spelled. None if it says something else."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _TICK_WORDS.get(cell.lower())


def plain(heading: str) -> str:
    """A heading without case and punctuation."""
    return re.sub(r"[\W_]", "", heading.casefold())


def _headed(header: Line, headings: Sequence[str]) -> int | None:
    return next((i for i, cell in enumerate(header.cells) if plain(cell) in headings), None)


def _columns(readings: Iterable[Lines]) -> Iterator[tuple[Lines, list[Line], int]]:
    """Each column of each reading, with a sample of the lines."""
    for lines in readings:
        sample = lines.sample()
        width = max((len(line.cells) for line in sample), default=0)
        yield from ((lines, sample, column) for column in range(min(width, _PATH_COLUMNS)))


def by_heading(readings: Iterable[Lines]) -> Paths | None:
    """The column headed `path`, or else the one with the most names of images. It opens no file."""
    best, most = None, (False, 0, 0)
    for lines, sample, column in _columns(readings):
        headers = (line for line in sample if plain(line.cell(column)) == "path")
        width = len(next(headers, Line(0, [])).cells)
        named = sum(bool(IMAGE_NAME.search(line.cell(column))) for line in sample)
        if (merit := (width > 1, named, width)) > most:
            best, most = Paths(lines, column), merit
    return best


def find_paths(
    content: Content, roots: Sequence[Path], loosest: Match = Match.NAME
) -> tuple[Paths, Finder, Match]:
    """Tries each separator, column and root. Parts of paths count only if no whole path does."""
    finders = [Finder(root, content.path.name, searches=root is roots[0]) for root in roots]
    columns = [
        (lines, sample, column, [line.cell(column) for line in sample])
        for lines, sample, column in _columns(content.readings)
    ]
    # A column of row numbers must not pass for the names of 1.jpg and 2.jpg.
    with_endings = [each for each in columns if any(map(IMAGE_NAME.search, each[3]))]
    matches = [match for match in Match if match <= loosest]
    for candidates, match in itertools.product((with_endings, columns), matches):
        best, most = None, (0, False, False)
        for finder, (lines, sample, column, cells) in itertools.product(finders, candidates):
            found = {file for cell in set(cells) for file in finder.find(cell, match).files[:1]}
            if with_endings and candidates is columns:
                found &= set(cells)
            heading = plain(cells[0])
            merit = (len(found), bool(_PATH_HEADING.search(heading)), bool(heading))
            if found and merit > most:
                best, most = (Paths(lines, column), sample, finder), merit
        if best:
            paths, sample, finder = best
            if folders := _folder_columns(paths, sample, finder, most[0]):
                match = Match.WHOLE
            exists = functools.partial(_exists, finder, match)
            return paths._replace(folders=folders, exists=exists), finder, match
    named = (cell for *_, cells in with_endings for cell in cells if IMAGE_NAME.search(cell))
    example = min(itertools.islice(named, 1), default=None)
    missing = f" There is no {example[:200]!r} there." if example else ""
    raise InputError(
        f"No column of {content.path} names files in {roots[0]}.{missing} Give each image's path "
        "and label, separated by commas, semicolons or tabs. Put the table in the images' folder, "
        "or give data_prep that folder as --data_root."
    )


def _exists(finder: Finder, match: Match, cell: str) -> bool:
    return bool(finder.find(cell, match).files)


def _folder_columns(
    paths: Paths, sample: list[Line], finder: Finder, alone: int
) -> tuple[int, ...]:
    """The one or two columns that hold the files' folders, if there are such.

    Args:
        alone: How many of the sample's files the names find without them.
    """
    width = min(max(len(line.cells) for line in sample), _PATH_COLUMNS)
    others = [column for column in range(width) if column != paths.column]
    cells = {column: {line.cell(column) for line in sample} - {"", "."} for column in others}
    firsts = [column for column in others if any(map(finder.has_folder, cells[column]))]
    choices: list[tuple[int, ...]] = [(first,) for first in firsts]
    choices += [(first, second) for first in firsts for second in others if second != first]
    best: tuple[int, ...] = ()
    most = 0
    for folders in choices:
        joined = {paths._replace(folders=folders).cell(x) for x in sample if x.cell(folders[-1])}
        count = sum(_exists(finder, Match.WHOLE, cell) for cell in joined)
        # Files often lie in folders named after their first labels, which a table may correct.
        is_label = any(plain(cell) in _LABEL_HEADINGS for i in folders for cell in cells[i])
        is_needed = count > alone if is_label or width == 2 else 2 * count >= alone
        if is_needed and count > most:
            best, most = folders, count
    return best


def body(paths: Paths, header: Line) -> Iterator[Line]:
    """The lines below the header, without its repeats."""
    below = (line for line in paths.lines if line.number > header.number)
    return (line for line in below if line.cells != header.cells)


def find_columns(
    path: Path, paths: Paths, header: Line, wanted: str | None, of_boxes: Sequence[int]
) -> Columns:
    split = _headed(header, _SPLIT_HEADINGS)
    headings = {i: plain(cell) for i, cell in enumerate(header.cells) if i != paths.column}
    is_label_studios = "annotationid" in headings.values()
    preferred = [_LABEL_HEADINGS, _TOOLS_LABEL_HEADINGS]
    if "labelledby" in headings.values():  # The user's own columns follow ours.
        preferred.insert(0, ("label",))
    if is_label_studios:  # Its export has the imported columns too, which `choice` corrects.
        preferred.insert(0, _TOOLS_LABEL_HEADINGS)
    named: set[int] = set()
    for accepted in [(plain(wanted),)] if wanted else preferred:
        named = named or {i for i, heading in headings.items() if heading in accepted}
    if wanted and not named and re.fullmatch("[1-9][0-9]{0,3}", wanted):
        named = {int(wanted) - 1} - {paths.column}
    if len(named) == 1:
        (column,) = named
        note = None
        if is_label_studios and not wanted and _headed(header, _LABEL_HEADINGS) is not None:
            if headings[column] not in _TOOLS_LABEL_HEADINGS:
                column = _column_of_choices(paths, header, column)
            note = (
                f"Taking the labels from the column {header.cell(column)!r}. If Label Studio put "
                "your choices into another, name that with --label_column."
            )
        return Columns([column], None if split == column else split, note)

    filled, worded = _survey(paths, header)
    filled -= {paths.column, split, *of_boxes}
    filled = filled - set(paths.folders) or filled
    if is_label_studios:
        filled -= {i for i, heading in headings.items() if heading in _LABEL_STUDIO_HEADINGS}
    columns = sorted((named & filled or named) if named or wanted else filled)
    if len(columns) == 1:
        note = f"Taking the labels from the column {header.cell(columns[0])!r}."
        return Columns(columns, split, note if header.cells and not named else None)
    if not filled:
        raise InputError(f"{path} has paths but no labels. Add a column `label`.")
    if not header.cells:
        raise InputError(
            f"{path} has no header to show which column is `label`. Add one, or set "
            "--label_column to the column's number."
        )
    ticked = [i for i in columns if i not in worded and header.cell(i)]
    if not named and len(ticked) > 1 and _tick_one_each(paths, header, ticked):
        return Columns(ticked, split, "Taking each column of 0 and 1 for a class.")
    choices = console.some([repr(header.cell(i)) for i in sorted(filled)], 12)
    problem = f"has no single column {wanted!r}" if wanted else "has several possible label columns"
    raise InputError(f"{path} {problem}. Set --label_column to one of {choices}.")


def _column_of_choices(paths: Paths, header: Line, imported: int) -> int:
    """Label Studio's column under a name of the user's: the only other one that has the classes."""
    lines = list(itertools.islice(body(paths, header), 1000))
    classes = {line.cell(imported) for line in lines} - {""}
    rivals = [
        i
        for i, heading in enumerate(map(plain, header.cells))
        if i != imported
        and heading not in _LABEL_STUDIO_HEADINGS
        and not GUESS_HEADINGS.fullmatch(heading)
        and any(line.cell(i) in classes for line in lines)
    ]
    return rivals[0] if len(rivals) == 1 else imported


def find_header(paths: Paths, wanted: str | None) -> Line:
    """Titles may stand above the header, and units below it."""
    top = itertools.islice(paths.lines, _MAX_TITLE_LINES)
    above = list(itertools.takewhile(lambda line: not paths.names_an_image(line), top))
    wide = [line for line in above if sum(map(bool, line.cells)) > 1]
    known = (*_LABEL_HEADINGS, *_TOOLS_LABEL_HEADINGS, plain(wanted or "label"))
    for line in wide:
        if _headed(line, known) is not None:
            return line
    # Rows whose files are missing look like a header too, if their names have no endings.
    for line in reversed(wide or above):
        if re.fullmatch(r"id|\D*(path|file|image)\D*", plain(line.cell(paths.column))):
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
