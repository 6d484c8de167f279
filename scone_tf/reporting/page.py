"""A report as one HTML page, which needs no other file and runs no script."""

import base64
import html
import itertools
from collections.abc import Mapping, Sequence

from scone_tf.reporting.items import Cell, Item, Number, Table
from scone_tf.system import console

_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; --line: #8885; --soft: light-dark(#595959, #b3b3b3) }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1200px; margin: auto; padding: 16px }
h1 { font-size: 25px } h2 { font-size: 19px; margin: 36px 0 4px }
h1, h2, li, p { overflow-wrap: anywhere } p { color: var(--soft); margin: 8px 0; max-width: 52em }
nav ul { columns: 22em; padding-left: 18px } div { overflow-x: auto }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: 4px 10px; text-align: left; border-bottom: 1px solid var(--line) }
th { vertical-align: bottom; border-bottom-width: 2px } tr:hover td { background: #8882 }
.number { text-align: right } td.number { white-space: nowrap }
img { display: block; margin: 14px 0; max-width: 100%; background: white }
</style>
"""


def _text(text: str) -> str:
    return html.escape(console.printable(text))


def _table(table: Table) -> str:
    def line(tag: str, cells: Sequence[Cell]) -> str:
        made = []
        for column, cell in enumerate(cells):
            kind = ' class="number"' if table.holds_numbers(column) else ""
            bold = isinstance(cell, Number) and cell.bold
            made.append(f"<{tag}{kind}>{'<b>' * bold}{_text(str(cell))}{'</b>' * bold}</{tag}>")
        return f"<tr>{''.join(made)}</tr>\n"

    rows = "".join(line("td", row) for row in table.rows)
    return f"<div><table><thead>{line('th', table.header)}</thead>{rows}</table></div>"


def page(title: str, items: Sequence[Item], pictures: Mapping[str, bytes]) -> str:
    """`pictures` holds each plot's PNG. Neighbours with one title share a section."""
    links, body = [], []
    for number, (heading, group) in enumerate(itertools.groupby(items, lambda item: item.title)):
        links.append(f'<li><a href="#s{number}">{_text(heading)}</a></li>')
        body.append(f'<h2 id="s{number}">{_text(heading)}</h2>')
        noted = None
        for item in group:
            body += [f"<p>{_text(item.note)}</p>"] * (item.note != noted)
            noted = item.note
            if isinstance(item, Table):
                body.append(_table(item))
            else:
                data = base64.b64encode(pictures[item.name]).decode()
                size = f'width="{item.figure.get_figwidth() * 100:.0f}"'
                body.append(
                    f'<img alt="{_text(heading)}" {size} src="data:image/png;base64,{data}">'
                )
    top = f"<title>{_text(title)}</title></head><body><h1>{_text(title)}</h1>"
    navigation = f"<nav><ul>{''.join(links)}</ul></nav>"
    return "\n".join([_HEAD + top, navigation, *body, "</body></html>\n"])
