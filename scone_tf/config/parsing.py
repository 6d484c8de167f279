"""Reads gin text into bindings that know their file and line, without binding them."""

import dataclasses
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gin import config_parser

from scone_tf.config.finding import config_folder, find_config
from scone_tf.core import parts
from scone_tf.core.errors import InputError
from scone_tf.system import files

_MAX_BYTES = 1 << 20
IMPORT = "import "


@dataclasses.dataclass(frozen=True)
class Reference:
    """A macro (%name) or a configurable (@name) in a value that has not been bound yet."""

    text: str

    def __repr__(self) -> str:
        return self.text


class _AsText(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Reference:
        return Reference(f"@{scoped_configurable_name}{'()' if evaluate else ''}")

    def macro(self, macro_name: str) -> Reference:
        return Reference(f"%{macro_name}")


@dataclasses.dataclass(frozen=True)
class Binding:
    name: str  # 'macro', 'Class.argument', 'scope/Class.argument' or 'import module'.
    value: Any
    place: str
    is_ours: bool


def read_text(text: str, place: str, file: Path | None = None, depth: int = 0) -> Iterator[Binding]:
    """Parses gin text, following includes. Gin itself would resolve them by the working folder."""
    try:
        statements = list(config_parser.ConfigParser(io.StringIO(text, None), _AsText()))
    except Exception as error:  # Gin lets the tokenizer's and the evaluator's errors through.
        number = getattr(error, "lineno", None)
        line = f", line {number}" if file and number else ""
        cause = getattr(error, "msg", None) or str(error).splitlines()[0]
        raise InputError(
            f"Cannot parse {place}{line}: {cause} Write name = value, with quotes around text."
        ) from None
    ours = file is not None and file.resolve().is_relative_to(config_folder().resolve())
    for statement in statements:
        here = f"{place}, line {statement.location.line_num}" if file else place
        if isinstance(statement, config_parser.IncludeStatement):
            if depth > 20:
                raise InputError(f"{here}: the includes form a circle. Remove one.")
            included = find_config(statement.filename, file.parent if file else Path())
            yield from read_file(included, depth + 1)
        elif isinstance(statement, config_parser.ImportStatement):
            parts.import_extension(statement.module, here)
            yield Binding(IMPORT + statement.module, None, here, True)
        elif isinstance(statement, config_parser.BindingStatement):
            scope = f"{statement.scope}/" if statement.scope else ""
            argument = f".{statement.arg_name}" if statement.arg_name else ""
            yield Binding(scope + statement.selector + argument, statement.value, here, ours)


def read_file(path: Path, depth: int = 0) -> Iterator[Binding]:
    text = files.read_bytes(path, _MAX_BYTES).decode("utf-8-sig", "replace")
    return read_text(text, str(path), path, depth)


def references(value: Any) -> Iterator[str]:
    if isinstance(value, Reference):
        yield value.text
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references(item)
