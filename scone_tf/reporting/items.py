"""What a report is made of: tables and figures, apart from any file format."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True)
class Number:
    """A table's figure, with its 95% half-width and its rank where it has them."""

    value: float
    interval: float | None = None
    rank: float | None = None
    bold: bool = False
    form: str = ".2f"

    def __str__(self) -> str:
        text = format(self.value, self.form)
        if text.startswith("-"):
            text = "−" + text[1:] if float(text) else format(abs(self.value), self.form)
        text += "" if self.interval is None else f" ± {self.interval:{self.form.lstrip('+')}}"
        return text + ("" if self.rank is None else f" ({self.rank:g})")


Cell: TypeAlias = Number | str


@dataclasses.dataclass(frozen=True)
class Table:
    """`name` is ours, and names the file. All other text may be the user's."""

    name: str
    title: str
    note: str
    header: list[str]
    rows: list[list[Cell]]

    @property
    def lines(self) -> list[list[Cell]]:
        return [list(self.header), *self.rows]

    def holds_numbers(self, column: int) -> bool:
        return any(isinstance(row[column], Number) for row in self.rows)

    def part(self, columns: Sequence[int], rows: Sequence[int]) -> "Table":
        return dataclasses.replace(
            self,
            header=[self.header[column] for column in columns],
            rows=[[self.rows[row][column] for column in columns] for row in rows],
        )

    def without_empty_columns(self) -> "Table":
        columns = range(len(self.header))
        filled = [column for column in columns if any(row[column] for row in self.rows)]
        return self.part(filled, range(len(self.rows)))

    def marked(self, marks: Mapping[str, str]) -> "Table":
        """With a mark after each label that `marks` has one for."""
        header = [label + marks.get(label, "") for label in self.header]
        rows = [
            [cell + marks.get(cell, "") if isinstance(cell, str) else cell for cell in row]
            for row in self.rows
        ]
        return dataclasses.replace(self, header=header, rows=rows)

    def with_column(self, heading: str, text: str) -> "Table":
        """With one more column, which has the same text in every row."""
        rows = [[*row, text] for row in self.rows]
        return dataclasses.replace(self, header=[*self.header, heading], rows=rows)

    def upright(self, corner: str) -> "Table":
        """Transposed if it is wider than tall, with `corner` over what were the columns."""
        if len(self.header) <= max(len(self.rows) + 1, 7):
            return self
        header, *rows = zip([corner, *self.header[1:]], *self.rows, strict=True)
        return dataclasses.replace(self, header=list(map(str, header)), rows=list(map(list, rows)))


@dataclasses.dataclass(frozen=True)
class Plot:
    name: str
    title: str
    note: str
    figure: Figure


Item: TypeAlias = Table | Plot
