"""The errors that commands report without a traceback, and checks of settings."""

import difflib
import math
from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """A mistake in flags, configuration or data. Its message names the cause and the remedy.

        try:
            load_model("no/such/run")
        except InputError as error:
            print(error)

    It is a `ValueError`. A command prints the message and exits with status 2.
    """


class BadSetting(InputError):
    """A value out of its range. Whoever read it from a file adds the file's name."""


class WorkerLost(RuntimeError):
    """Another process of the same job has ended or cannot be reached."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """Returns " Did you mean ...?" if a known word is close to `word`, else nothing."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def check_choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    choices = list(choices)
    if value not in choices:
        raise BadSetting(f"`{name}` is {value!r}. Use one of {', '.join(map(repr, choices))}.")


def check_integer(name: str, value: Any, minimum: int = 1, maximum: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not minimum <= value <= maximum:
        raise BadSetting(f"`{name}` is {value!r}. Use a whole number {_range(minimum, maximum)}.")


def check_number(name: str, value: Any, minimum: float = 0, maximum: float = math.inf) -> None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and minimum <= value <= maximum):
        raise BadSetting(f"`{name}` is {value!r}. Use a number {_range(minimum, maximum)}.")


def _range(minimum: float, maximum: float) -> str:
    return f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
