"""Lines of CSV in which a user's text stays text."""

import csv
import io
import re
import unicodedata

# Where the decimal mark is a comma, spreadsheets split a CSV at semicolons. Some split at tabs.
_OTHER_SEPARATORS = re.compile(r"[;\t]")
# What R, pandas, databases and spreadsheets write, without quotes, where a value is missing.
MISSING = frozenset(
    ("NA", "<NA>", "N/A", "n/a", "NaN", "nan", "NULL", "\\N", "#N/A", "#NV", "#REF!", "#VALUE!")
) | {"#NULL!", "#NAME?", "#DIV/0!", "#NUM!"}


def as_text(name: str, guard: str = "'") -> str:
    """Keeps a spreadsheet from taking a name for a formula."""
    start = unicodedata.normalize("NFKC", name)  # Excel also accepts full-width signs.
    risky = start.startswith(("\t", "\r", "\n")) or start.lstrip().startswith(tuple("=+-@"))
    return guard + name if risky else name


def from_text(cell: str) -> str:
    """The name that `as_text` turned into this cell."""
    return cell[1:] if cell.startswith("'") and as_text(cell[1:]) == cell else cell


def csv_line(cells: list[str]) -> str:
    needs_quotes = any(cell in MISSING or _OTHER_SEPARATORS.search(cell) for cell in cells)
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL if needs_quotes else csv.QUOTE_MINIMAL).writerow(cells)
    return line.getvalue().removesuffix("\r\n") + "\n"
