"""Turns SIGINT and SIGTERM into an exception that arrives only where work can be saved."""

import contextlib
import signal
from collections.abc import Iterator
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_pending: list[int] = []
_depth = 0


class Interrupted(KeyboardInterrupt):
    """A request to stop. Commands exit with 128 + `number`."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


def _handle(number: int, _frame: Any) -> None:
    if not _depth:
        raise Interrupted(number)
    _pending.append(number)


@contextlib.contextmanager
def handled() -> Iterator[None]:
    """Installs the handlers. For commands only: a library leaves signals to its caller."""
    previous = [signal.signal(number, _handle) for number in _SIGNALS]
    try:
        yield
    finally:
        for number, handler in zip(_SIGNALS, previous, strict=True):
            signal.signal(number, handler)


def pending() -> int:
    """The number of the signal that `deferred` is holding back, or 0."""
    return _pending[0] if _pending else 0


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Holds signals back until the block ends."""
    global _depth
    _depth += 1
    try:
        yield
    finally:
        _depth -= 1
        number = 0 if _depth else pending()
        if not _depth:
            _pending.clear()
    if number:
        raise Interrupted(number)
