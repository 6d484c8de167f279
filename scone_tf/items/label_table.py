"""Reads a table of image paths and labels, as spreadsheets and labelling tools save it."""

import dataclasses
import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from scone_tf.core.errors import InputError
from scone_tf.items import boxes, digests, labels, names, table_columns, table_paths, table_text
from scone_tf.items.boxes import BoxColumns
from scone_tf.items.item import MODEL, NO_CLASS, PERSON, UNKNOWN, Item, Items, Rejection
from scone_tf.items.table_columns import Columns, Paths
from scone_tf.items.table_text import Line
from scone_tf.system import console, spreadsheet

MIN_CONFIDENCE = 0.2  # What MegaDetector's authors advise for its version 5.
# The headings of our own tables, without case and punctuation.
_OURS = re.compile(
    r"path|(label|score)\d*|distance|nearest|labelledby|predicted|warning|group|takenat|box|digest"
    r"|root|noclass|reason|sameas|top|calibrated|format|vouched"
)
_CONFIDENCES = ("conf", "confidence", "score")  # Of a detector.
_SHAPES = re.compile(r"""[\[{].*["'](x|points|\w+labels)["']: """)
_SEVERAL_CHOICES = '{"choices":'  # How Label Studio's cell starts if it has more than one.


@dataclasses.dataclass(frozen=True)
class LabelTable:
    """A table or a folder of labelled images, and how to read it. It can stand for the path.

    Attributes:
        path: Delimited text, a workbook, JSON, YOLO's YAML file, or a folder.
        encoding: By default a byte-order mark decides, then UTF-8, then Windows-1252.
        label_column: The labels' heading or number, if that is not plain.
        class_level: How deep in a folder the class folders lie. By default they are at its top.
        min_confidence: A detector's boxes below this are left out.
    """

    path: Path
    encoding: str | None = None
    label_column: str | None = None
    class_level: int | None = None
    min_confidence: float = MIN_CONFIDENCE

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return os.fspath(self.path)


def read(
    table: LabelTable,
    root: Path | None = None,
    classes: Sequence[Any] = (),
    labelled: bool = True,
    *,
    uses_guesses: bool = True,
    pile: Sequence[str] = (),
) -> Items:
    """An item for each row whose file is found, and the other rows' reasons.

    Args:
        root: The images' folder. By default it is the table's, or else the current one.
        classes: Those of the classifier that the table is for.
        labelled: Whether the labels are wanted. If not, the table need have none.
        uses_guesses: If not, the files of the model's rows are not read to check their digests.
        pile: Files among which to look for a labelled one that was renamed.
    """
    content = table_text.load(Path(table.path), table.encoding)
    paths = table_columns.by_heading(content.readings)
    header = table_columns.find_header(paths, None) if paths else Line(0, [])
    headings = set(map(table_columns.plain, header.cells))
    roots = [root] if root else [content.path.parent, Path()]
    files: table_paths.Files
    if paths and {"labelledby", "digest"} <= headings:
        files = table_paths.ByDigest(roots, pile)
    elif _is_ours(headings) and not root:
        # Its paths start from the folder where the command ran, and the table does not name that.
        nearby = [*roots, Path(os.path.normpath(roots[0] / os.pardir))]
        paths, finder, match = table_columns.find_paths(content, nearby, table_paths.Match.WHOLE)
        files = table_paths.ByPath(finder, match, rivals=roots)
    else:
        paths, finder, match = table_columns.find_paths(content, roots)
        files = table_paths.ByPath(finder, match)
    return _Rows(table, content, paths, classes, labelled).read(files, uses_guesses)


def read_unresolved(table: LabelTable, classes: Sequence[Any] = ()) -> Items:
    """An item for each row, with all its further cells. No image's file is looked for."""
    content = table_text.load(Path(table.path), table.encoding)
    paths = table_columns.by_heading(content.readings)
    if paths is None:
        raise InputError(f"{table} has no column of image paths. Head that column `path`.")
    files = table_paths.AsWritten()
    return _Rows(table, content, paths, classes, labelled=True, unresolved=True).read(files)


def is_our_heading(heading: str) -> bool:
    return bool(_OURS.fullmatch(table_columns.plain(heading)))


def _is_ours(headings: set[str]) -> bool:
    """Whether `predict` or `suggest`, of any release, wrote a table with these headings."""
    signs = [{"score", "distance"}, {"labelledby", "predicted"}, {"predicted", "sameas"}]
    signs += ({"labelledby", "score"}, {"labelledby", "digest"}, {"predicted", "score"})
    return any(sign <= headings for sign in signs)


class _Rows:
    """Turns a table's lines into items."""

    def __init__(
        self,
        table: LabelTable,
        content: table_text.Content,
        paths: Paths,
        classes: Sequence[Any],
        labelled: bool,
        unresolved: bool = False,
    ) -> None:
        self._table, self._content, self._paths = table, content, paths
        self._name, self._labelled, self._unresolved = content.path.name, labelled, unresolved
        self._header = table_columns.find_header(paths, table.label_column)
        self._headings = [table_columns.plain(cell) for cell in self._header.cells]
        self._at = {heading: i for i, heading in reversed(list(enumerate(self._headings)))}
        self._is_ours = _is_ours(set(self._headings))
        self._boxes = BoxColumns.find(self._headings, paths.lines.sample())
        self._columns = Columns([])
        if labelled:
            others = []
            if self._boxes:
                others = [self._at[heading] for heading in _CONFIDENCES if heading in self._at]
                others += [*self._boxes.columns, *self._boxes.size]
            self._columns = table_columns.find_columns(
                content.path, paths, self._header, table.label_column, others
            )
        self._carried = self._carried_columns(unresolved)
        self._clean = functools.cache(self._clean_label)  # Rows then share each class's string.
        self._split_of = functools.cache(names.split_of)
        self._has_classes = bool(classes)
        self._guesses = self._all_guesses()
        self._spellings = self._find_spellings(classes)
        self._classes = {*classes, NO_CLASS, None}
        self._has_labels = False
        self._odd_authors: set[str] = set()

    def _cell(self, line: Line, heading: str) -> str:
        return line.cell(self._at[heading]) if heading in self._at else ""

    def _body(self) -> Iterator[Line]:
        return table_columns.body(self._paths, self._header)

    def _carried_columns(self, with_ours: bool) -> dict[str, int]:
        """The user's own columns, which travel with the items."""
        used = {self._paths.column, *self._columns.labels, self._at.get("group")}
        return {
            cell: i
            for i, (cell, heading) in enumerate(
                zip(self._header.cells, self._headings, strict=True)
            )
            if cell
            and i not in used
            and heading != "annotationid"  # It would make our table pass for Label Studio's.
            and (with_ours or not (self._is_ours and _OURS.fullmatch(heading)))
        }

    def _all_guesses(self) -> set[str]:
        if "predicted" not in self._at or not self._labelled:
            return set()
        return {self._clean(self._cell(line, "predicted")) for line in self._body()} - {""}

    def _find_spellings(self, classes: Sequence[Any]) -> labels.Spellings:
        word = None
        if self._is_ours and "noclass" not in self._at:
            word = labels.no_class_word(classes)
        quoted = self._content.quoted(spreadsheet.MISSING)
        if not classes:
            marks = {word, labels.NO_CLASS_WORD, *(spreadsheet.MISSING - quoted)}
            classes = sorted(self._guesses - marks)
        return labels.Spellings(classes, word, quoted)

    def _clean_label(self, cell: str) -> str:
        if isinstance(self._paths.lines, table_text.Delimited):
            cell = spreadsheet.from_text(cell)
        return labels.cleaned(cell)

    def read(self, files: table_paths.Files, uses_guesses: bool = True) -> Items:
        found, unsure = Items(), 0
        with console.progress("Reading", None, "row", leave=False, delay=2) as bar:
            for line in self._body():
                bar.update()
                if table_text.swallows_lines(line):
                    raise InputError(f"{self._where(line)} opens a quote that it never closes.")
                if self._is_unsure_box(line):
                    unsure += 1
                    continue
                try:
                    found.items.append(self._item(line, files, uses_guesses))
                except InputError:
                    raise
                except ValueError as error:
                    found.rejected.append(Rejection(self._where(line), str(error)))
        files.finish(found, self._name)
        if unsure:
            found.notes.append(unsure_note(unsure, self._table))
        self._explain(found)
        return found

    def _where(self, line: Line) -> str:
        return f"{self._name}, line {line.number}"

    def _item(self, line: Line, files: table_paths.Files, uses_guesses: bool) -> Item:
        """Raises a `ValueError` for a row that is to be left out."""
        name, folder = self._paths.cell(line), self._cell(line, "root") if self._is_ours else ""
        cells, author = self._label_cells(line)
        self._has_labels |= any(cells)
        label = self._spellings.label(cells[0]) if cells else None
        author = None if label is None else author or self._labelled_by(line, label)
        if not name:
            raise ValueError("it names no file")
        digest = digests.from_cell(self._cell(line, "digest"))
        counts = author is not None and (author != MODEL or uses_guesses)
        path = files.find(name, folder, digest, is_labelled=counts)
        self._check(line, name, cells)
        return Item(
            path,
            label,
            author,
            box=self._boxes.box(line, path) if self._boxes else None,
            group=self._clean(self._cell(line, "group")) or None,
            digest=digest if self._unresolved else None,
            split=self._split(line),
            taken_at=self._cell(line, "takenat") or None,
            columns={heading: self._text(line.cell(i)) for heading, i in self._carried.items()},
        )

    def _text(self, cell: str) -> str:
        return spreadsheet.from_text(cell) if self._is_ours else cell

    def _check(self, line: Line, name: str, cells: Sequence[str]) -> None:
        if cells and _SHAPES.match(cells[0]):
            raise InputError(
                f"{self._where(line)} has shapes for a label, as Label Studio writes them. Export "
                "the boxes as COCO or YOLO, and give that."
            )
        width = max(
            len(self._header.cells), self._paths.column + 1, *(i + 1 for i in self._columns.labels)
        )
        if self._header.cells and any(line.cells[width:]):
            raise InputError(
                f"{self._where(line)} has more cells than the header. Put quotes around a label "
                "or path that contains the separator."
            )
        for column in self._columns.labels if len(self._columns.labels) > 1 else ():
            if table_columns.is_ticked(line.cell(column)) is None:
                heading = self._header.cell(column)
                raise ValueError(f"{line.cell(column)!r} under {heading!r} is neither 0 nor 1")
        if len(cells) > 1 or (cells and cells[0].startswith(_SEVERAL_CHOICES)):
            listed = ", ".join(cells).removeprefix(_SEVERAL_CHOICES).strip("[]} ")
            raise ValueError(f"{name!r} has several labels, {listed}, and an image has one class")

    def _label_cells(self, line: Line) -> tuple[list[str], str | None]:
        """A row's labels, and who gave them if their column says so."""
        columns = self._columns.labels
        if len(columns) != 1:
            ticked = (
                self._header.cell(i) for i in columns if table_columns.is_ticked(line.cell(i))
            )
            return [self._clean(x) for x in ticked if not labels.UNLABELLED.fullmatch(x)], PERSON
        cell = self._clean(line.cell(columns[0]))
        if not self._is_ours or columns[0] == self._at.get("label", columns[0]):
            return [cell], None
        if table_columns.GUESS_HEADINGS.fullmatch(
            table_columns.plain(self._header.cell(columns[0]))
        ):
            return [cell], MODEL
        if self._spellings.label(cell) is not None:
            return [cell], PERSON  # A column that a person or Label Studio added to our table.
        return [self._clean(self._cell(line, "label"))], None

    def _labelled_by(self, line: Line, label: Any) -> str:
        said = self._cell(line, "labelledby")
        guess = self._spellings.label(self._clean(self._cell(line, "predicted")))
        if self._is_ours:
            is_scored = bool(self._cell(line, "score") or self._cell(line, "distance"))
        else:
            is_scored = self._confidence(line) is not None
        author = labels.labelled_by(
            said,
            is_changed=guess is not None and guess != label,
            is_scored=is_scored,
            is_predicted=guess == label,
        )
        if author == MODEL and said.casefold() not in (MODEL, ""):
            self._odd_authors.add(said)
        return author

    def _confidence(self, line: Line) -> float | None:
        """A detector's confidence in the row's box."""
        if not self._boxes or self._is_ours or self._at.keys().isdisjoint(_CONFIDENCES):
            return None
        cell = next(filter(None, (self._cell(line, heading) for heading in _CONFIDENCES)), "")
        try:
            return boxes.number(cell.removesuffix("%")) / (100 if cell.endswith("%") else 1)
        except ValueError:
            return None

    def _is_unsure_box(self, line: Line) -> bool:
        confidence = self._confidence(line)
        return confidence is not None and confidence < self._table.min_confidence

    def _split(self, line: Line) -> str | None:
        if self._columns.split is None:
            return None
        cell = line.cell(self._columns.split)
        split = self._split_of(cell)
        if split is None and not self._is_ours:
            raise InputError(f"{self._where(line)} has the split {cell!r}. Use train, val or test.")
        return split

    def _explain(self, found: Items) -> None:
        name, columns = self._name, self._columns
        if self._boxes and not self._is_ours:
            headings = ", ".join(self._header.cell(i) for i in self._boxes.columns)
            units = "pixels" if self._boxes.in_pixels else "fractions of the picture"
            found.notes.append(f"Cutting out the boxes under {headings}, which are in {units}.")
        if self._paths.folders:
            joined = [self._header.cell(i) or f"column {i + 1}" for i in self._paths.parts]
            found.notes.append(f"Joining the paths from {' and '.join(joined)}.")
        if not self._table.encoding and not self._content.encoding.startswith("utf"):
            found.warnings.append(
                f"{name} is not in UTF-8, so it was read as {self._content.encoding}. If its "
                "classes look wrong, set --encoding (say, to cp1250, cp1251, gbk or shift_jis), or "
                "save the table as CSV in UTF-8."
            )
        if not self._labelled:
            authors = (self._cell(x, "labelledby") for x in self._body()) if self._is_ours else ()
            found.notes += notes_on_unused(
                sum(x.casefold() == PERSON for x in authors), self._table
            )
            return
        if not self._has_labels and not self._is_ours:
            heading = self._header.cell(columns.labels[0])
            raise InputError(f"The column {heading!r} of {self._table} is empty. Fill it in.")
        found.notes += [columns.note] if columns.note else []
        strange = {x for x in self._guesses if self._spellings.label(x) not in self._classes}
        self._spellings.explain(found, name, strange - {UNKNOWN} if self._has_classes else set())
        if self._odd_authors:
            found.warnings.append(
                f"Rows of {name} whose labelled_by is {console.some(sorted(self._odd_authors))} "
                "count as the model's. To confirm a row, set it to person."
            )
        has_guesses = any(item.labelled_by == MODEL for item in found)
        if "predicted" not in self._at and self._is_ours and has_guesses:
            found.warnings.append(
                f"{name} has no column `predicted`, so a corrected label cannot be told from a "
                "guess. Write person under `labelled_by` in the rows that are yours."
            )


def notes_on_unused(count: int, table: LabelTable) -> list[str]:
    """A line on the labels of a person's in a file of queries, if it has any."""
    text = (
        f"The labels that a person gave in {table} ({count:,}) count only if it is --support too."
    )
    return [text] if count else []


def unsure_note(count: int, table: LabelTable) -> str:
    return (
        f"Boxes with a confidence below {table.min_confidence} are left out ({count:,}). "
        "--min_confidence sets that."
    )
