"""Logs and progress bars for standard error, and plain tables."""

import logging
import sys
import unicodedata
from collections.abc import Sequence
from typing import Any

import tqdm

log = logging.getLogger("scone_tf")


def printable(text: str) -> str:
    """Escapes the characters in a user's name that a terminal would act on or choke on."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") else char
        for char in text
    )


class _BarSafeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        lines = map(printable, (prefix + record.getMessage()).split("\n"))
        tqdm.tqdm.write("\n".join(lines), file=sys.stderr)


class _LoggedBar(tqdm.tqdm):
    """Writes a line per update, since a log file cannot redraw one."""

    leave: bool

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None and self.n != getattr(self, "_shown", None):
            self._shown = self.n
            print(self, file=sys.stderr, flush=True)
        return False

    def clear(self, nolock: bool = False) -> None:
        pass

    def close(self) -> None:
        if not self.disable and self.leave:
            self.display()
        self.leave = False
        super().close()


def show_logs() -> None:
    """Turns on logs and progress bars, which a library leaves to its caller."""
    log.handlers = [_BarSafeHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False


def progress(description: str, total: int | None, unit: str, **options: Any) -> tqdm.tqdm:
    """A bar with the time left. A log file gets a line of it every half minute."""
    on_terminal = sys.stderr.isatty()
    options.setdefault("disable", not log.isEnabledFor(logging.INFO))
    if not on_terminal and not options.get("leave", True):
        options["delay"] = 30
    return (tqdm.tqdm if on_terminal else _LoggedBar)(
        desc=printable(description),
        total=total,
        unit=unit,
        dynamic_ncols=True,
        smoothing=0.05,
        mininterval=0.2 if on_terminal else 30,
        maxinterval=30,
        **options,
    )


def table(header: Sequence[str], rows: Sequence[Sequence[Any]], text_columns: int = 1) -> str:
    """Aligns a table: the first `text_columns` to the left, the others to the right."""
    import tabulate  # Late, since most commands print no table.

    headings, *cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    sides = ["left" if column < text_columns else "right" for column in range(len(header))]
    return tabulate.tabulate(cells, headings, disable_numparse=bool(cells), colalign=sides)


def some(items: Sequence[str], limit: int = 5) -> str:
    """Lists the first few items and counts the rest."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest
