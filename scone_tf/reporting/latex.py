"""Tables as LaTeX that fits a page, in which a user's text stays text."""

import itertools
import math
import textwrap
from collections.abc import Iterator, Sequence

from scone_tf.reporting.items import Cell, Number, Table
from scone_tf.system import console

# What a page of LaTeX's article class holds in \footnotesize, when shrunk by a seventh at most.
_LINE_CHARACTERS = 100
_PAGE_LINES = 48
_COLUMN_GAP = 2
_NARROWEST_HEADING = 10
_ESCAPES = {
    **{char: f"\\{char}" for char in "#$%&_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # After \\, they would start its options.
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}",
    "±": r"$\pm$", "−": "$-$", "ρ": r"$\rho$",
    "†": r"\dag{}", "‡": r"\ddag{}", "§": r"\S{}",
}  # fmt: skip


def latex(table: Table) -> str:
    """One float for each page. Columns that do not fit go into further panels below."""
    panels = [
        _panel(table, columns, rows)
        for columns in _column_groups(table)
        for rows in _row_groups(table)
    ]
    title = _escaped(table.title if table.title.endswith("?") else f"{table.title}.")
    floats = []
    for number, page in enumerate(_pages(panels)):
        if number == 0:
            caption = [
                rf"\caption{{{title} {_escaped(table.note)}}}",
                rf"\label{{tab:{table.name}}}",
            ]
        else:
            caption = [rf"\caption{{{title} Continued from Table~\ref{{tab:{table.name}}}.}}"]
        body = [r"\centering", *caption, r"\footnotesize", r"\setlength{\tabcolsep}{4pt}"]
        for panel in page:
            body += _tabular(panel)
        floats += [r"\begin{table}[htbp]", *(f"  {line}" for line in body), r"\end{table}"]
    return "\n".join([r"% Needs \usepackage{booktabs,graphicx}.", *floats]) + "\n"


def _panel(table: Table, columns: Sequence[int], rows: Sequence[int]) -> Table:
    """A part of the table, without the rows whose figures are all in other panels."""
    filled = [row for row in rows if any(isinstance(table.rows[row][c], Number) for c in columns)]
    return table.part(columns, filled or rows)


def _escaped(text: str) -> str:
    return "".join(_ESCAPES.get(char, char) for char in console.printable(text))


def _cell(cell: Cell) -> str:
    if not isinstance(cell, Number):
        return _escaped(cell)
    value, space, rest = _escaped(str(cell)).replace(r" $\pm$ ", r"\,$\pm$\,").partition(r"\,")
    return (rf"\textbf{{{value}}}" if cell.bold else value) + space + rest


def _body_width(table: Table, column: int) -> int:
    return max(len(str(row[column])) for row in table.rows)


def _heading_lines(table: Table, column: int) -> list[str]:
    width = max(_body_width(table, column), _NARROWEST_HEADING)
    return textwrap.wrap(table.header[column], width, break_long_words=False) or [""]


def _width(table: Table, column: int) -> int:
    return max(_body_width(table, column), *map(len, _heading_lines(table, column))) + _COLUMN_GAP


def _height(table: Table) -> int:
    """In lines, with two for the rules."""
    heading = max(len(_heading_lines(table, column)) for column in range(len(table.header)))
    return heading + len(table.rows) + 2


def _column_groups(table: Table) -> list[list[int]]:
    """The fewest groups of about equal size that fit a line. Each repeats the rows' labels."""
    columns = range(len(table.header))
    labels = list(itertools.takewhile(lambda column: not table.holds_numbers(column), columns))
    figures = columns[len(labels) :]
    for count in range(1, len(figures) + 1):
        groups = [[*labels, *part] for part in _split(figures, count)]
        if all(sum(_width(table, c) for c in group) <= _LINE_CHARACTERS for group in groups):
            return groups
    # The labels alone fill the line, so splitting would gain nothing.
    return [list(columns)]


def _row_groups(table: Table) -> list[Sequence[int]]:
    room = max(_PAGE_LINES - (_height(table) - len(table.rows)), 1)
    return _split(range(len(table.rows)), math.ceil(len(table.rows) / room))


def _split(items: Sequence[int], count: int) -> list[Sequence[int]]:
    size = math.ceil(len(items) / count)
    return [items[start : start + size] for start in range(0, len(items), size)]


def _pages(panels: Sequence[Table]) -> Iterator[list[Table]]:
    page: list[Table] = []
    for panel in panels:
        if page and sum(map(_height, [*page, panel])) > _PAGE_LINES:
            yield page
            page = []
        page.append(panel)
    yield page


def _tabular(table: Table) -> list[str]:
    sides = ["r" if table.holds_numbers(column) else "l" for column in range(len(table.header))]
    headings = []
    for column, side in enumerate(sides):
        lines = r"\\".join(map(_escaped, _heading_lines(table, column)))
        stacked = rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{lines}\end{{tabular}}"
        headings.append(stacked if len(_heading_lines(table, column)) > 1 else lines)
    header, *rows = (
        "  " + " & ".join(cells) + r" \\"
        for cells in (headings, *(map(_cell, row) for row in table.rows))
    )
    return [
        r"\par\medskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # It only shrinks.
        rf"\begin{{tabular}}{{{''.join(sides)}}}",
        *(r"  \toprule", header, r"  \midrule", *rows, r"  \bottomrule"),
        r"\end{tabular}}",
    ]
