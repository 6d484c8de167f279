"""Tables as Markdown and CSV, in each of which a user's text stays text."""

import re
from collections.abc import Sequence

from scone_tf.reporting.items import Cell, Item, Number, Table
from scone_tf.system import console
from scone_tf.system.spreadsheet import as_text, csv_line


def _markdown(text: str) -> str:
    # An underscore inside a word means nothing, and source names are full of them.
    return re.sub(r"[\\`*\[\]<>|&$~#]|\b_|_\b", r"\\\g<0>", console.printable(text))


def _cell(cell: Cell) -> str:
    text = _markdown(str(cell))
    return f"**{text}**" if isinstance(cell, Number) and cell.bold else text


def markdown(title: str, items: Sequence[Item]) -> str:
    blocks = [f"# {_markdown(title)}"]
    for item in items:
        blocks += [f"## {_markdown(item.title)}", _markdown(item.note)]
        if isinstance(item, Table):
            rule = ["--:" if item.holds_numbers(i) else "---" for i in range(len(item.header))]
            header, *rows = (map(_cell, row) for row in item.lines)
            blocks.append("\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *rows)))
        else:
            blocks.append(f"![{_markdown(item.title)}](figures/{item.name}.png)")
    return "\n\n".join(blocks) + "\n"


def csv(table: Table) -> str:
    """Intervals and ranks get columns of their own, so that every cell is one number."""
    columns = []
    for name, cells in zip(table.header, zip(*table.rows, strict=True), strict=True):
        for field, suffix in (("value", ""), ("interval", " ci95"), ("rank", " rank")):
            values = [getattr(cell, field, None) for cell in cells]
            if not suffix or any(value is not None for value in values):
                texts = [
                    as_text(console.printable(cell)) if isinstance(cell, str) and not suffix
                    else "" if value is None else f"{value:.6g}"
                    for cell, value in zip(cells, values, strict=True)
                ]  # fmt: skip
                columns.append([as_text(console.printable(name)) + suffix, *texts])
    return "".join(csv_line(list(line)) for line in zip(*columns, strict=True))
