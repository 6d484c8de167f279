"""A hash of the source of a user's parts, so that runs and caches notice when it is edited."""

import ast
import hashlib
import importlib.util
import inspect
import symtable
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from scone_tf.core import parts

_DEFINITIONS = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
# Also where `pip install --target` has put them. Every learner derives from their classes.
_NEVER_THE_USERS = ("scone_tf", "keras", "tensorflow", "numpy")


def fingerprint(*values: Any) -> str:
    """Covers the files that define these classes or objects, and the user's files they import.

    Comments, docstrings and layout do not count. It is '' if all the code is ours or a library's.
    """
    classes = {value if inspect.isclass(value) else type(value) for value in values}
    texts: set[str] = set()
    seen: set[str] = set()
    for cls in {base for each in classes for base in each.__mro__}:
        module = sys.modules.get(cls.__module__)
        if parts.is_ours(cls) or (_is_library(module) and not issubclass(cls, parts.Part)):
            continue
        if module is None or not (source := _source(module)):
            texts.update(_bytecode(cls))
        elif module.__name__ == "__main__":
            # A script also holds the call that starts the run, whose steps may grow.
            texts.update(_texts(module, _needed_by(cls, ast.parse(source)), seen))
        else:
            texts.update(_texts(module, ast.parse(source), seen))
    return hashlib.sha256("\n".join(sorted(texts)).encode()).hexdigest()[:12] if texts else ""


def _is_library(module: ModuleType | None) -> bool:
    if module is None:
        return False
    package = module.__name__.partition(".")[0]
    folders = Path(getattr(module, "__file__", None) or "").parts
    is_installed = "site-packages" in folders or "dist-packages" in folders
    return is_installed or package in _NEVER_THE_USERS or package in sys.stdlib_module_names


def _source(module: ModuleType) -> str:
    """The module's file, or in a notebook the cells that have run."""
    file = getattr(module, "__file__", None) or ""
    if file.endswith(".py") and Path(file).is_file():
        return importlib.util.decode_source(Path(file).read_bytes())
    return "\n".join(filter(_parses, getattr(module, "_ih", ())))


def _parses(cell: str) -> bool:
    try:
        ast.parse(cell)
    except SyntaxError:
        return False
    return True


def _bytecode(cls: type) -> Iterator[str]:
    """For a class that was typed at Python's prompt, which keeps no source."""
    yield cls.__qualname__
    for method in filter(inspect.isfunction, vars(cls).values()):
        code = method.__code__
        constants = [each for each in code.co_consts if not inspect.iscode(each)]
        yield repr((code.co_name, code.co_code, code.co_names, constants))


def _texts(module: ModuleType, tree: ast.Module, seen: set[str]) -> Iterator[str]:
    """The code in `tree`, and that of the user's modules that it imports."""
    for node in ast.walk(tree):
        if isinstance(node, _DEFINITIONS) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    yield ast.unparse(tree)
    package = module.__name__.partition(".")[0]
    for name in _imported_names(module, tree):
        other = sys.modules.get(name)
        is_users = name.partition(".")[0] == package or not _is_library(other)
        if other and is_users and name not in seen:
            seen.add(name)
            yield from _texts(other, ast.parse(_source(other)), seen)


def _imported_names(module: ModuleType, tree: ast.Module) -> Iterator[str]:
    for node in tree.body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            parent = importlib.util.resolve_name(relative, module.__package__)
            yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))


def _needed_by(cls: type, tree: ast.Module) -> ast.Module:
    """The statements that last define the class, and the names that it uses, and so on."""
    defining = {name: statement for statement in tree.body for name in _bound_names(statement)}
    needed: dict[str, ast.stmt] = {}
    waiting = [cls.__qualname__.partition(".")[0]]
    while waiting:
        name = waiting.pop()
        if name in defining and name not in needed:
            needed[name] = defining[name]
            waiting += _free_names(defining[name])
    return ast.Module([needed[name] for name in sorted(needed)], [])


def _bound_names(statement: ast.stmt) -> set[str]:
    symbols = _symbols(statement).get_symbols()
    return {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}


def _free_names(statement: ast.stmt) -> list[str]:
    tables, names = [_symbols(statement)], []
    for table in tables:
        tables += table.get_children()
        names += [each.get_name() for each in table.get_symbols() if each.is_global()]
    return names


def _symbols(statement: ast.stmt) -> symtable.SymbolTable:
    return symtable.symtable(ast.unparse(statement), "<statement>", "exec")
