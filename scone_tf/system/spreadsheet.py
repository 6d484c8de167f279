"""Lines of CSV in which a user's text stays text."""

import re
import unicodedata

# Where the decimal mark is a comma, spreadsheets split a CSV at semicolons. Some split at tabs.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def as_text(name: str, guard: str = "'") -> str:
    """Keeps a spreadsheet from taking a name for a formula."""
    start = unicodedata.normalize("NFKC", name)  # Excel also accepts full-width signs.
    risky = start.startswith(("\t", "\r", "\n")) or start.lstrip().startswith(tuple("=+-@"))
    return guard + name if risky else name


def from_text(cell: str) -> str:
    """The name that `as_text` turned into this cell."""
    return cell[1:] if cell and as_text(cell[1:]) == cell else cell


def csv_line(cells: list[str]) -> str:
    return ",".join(map(_quoted, cells)) + "\n"


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell
