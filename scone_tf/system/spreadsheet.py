"""Lines of CSV in which a user's text stays text."""

import csv
import io
import unicodedata


def as_text(name: str, guard: str = "'") -> str:
    """Keeps a spreadsheet from taking a name for a formula."""
    start = unicodedata.normalize("NFKC", name)  # Excel also accepts full-width signs.
    risky = start.startswith(("\t", "\r", "\n")) or start.lstrip().startswith(tuple("=+-@"))
    return guard + name if risky else name


def csv_line(cells: list[str]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)  # Its own line ending makes it quote both of its characters.
    return line.getvalue().removesuffix("\r\n") + "\n"
