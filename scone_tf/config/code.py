"""A fingerprint of the code behind a user's part, so that a run notices when it is edited."""

import ast
import hashlib
import inspect
import sysconfig
import textwrap
import types
from collections.abc import Iterator
from typing import Any

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def fingerprint(cls: type) -> str:
    """Covers the class, and the user's functions, classes and constants that it reaches.

    Comments, docstrings, layout and unrelated code in the same file do not count.
    """
    package, pieces = cls.__module__.partition(".")[0], set()
    seen: set[int] = set()
    waiting: list[tuple[str, Any]] = [(cls.__name__, cls)]
    while waiting:
        name, value = waiting.pop()
        value = _unwrapped(value)
        if _is_plain_data(value):
            pieces.add(f"{name} = {value!r}")
        elif id(value) not in seen and _is_the_users(value, package):
            seen.add(id(value))
            if inspect.isclass(value):
                pieces.add(f"class {name}({[base.__name__ for base in value.__bases__]})")
                waiting += [(base.__name__, base) for base in value.__bases__]
                waiting += [(f"{name}.{key}", each) for key, each in _members(value)]
            else:
                pieces.add(_text(value))
                waiting += _globals_used(value, package)
    return hashlib.sha256("\n".join(sorted(pieces)).encode()).hexdigest()[:12]


def _unwrapped(value: Any) -> Any:
    """The function inside a property, a class method or a decorator such as `tf.function`."""
    value = value.fget if isinstance(value, property) else value
    value = value.__func__ if isinstance(value, classmethod | staticmethod) else value
    return inspect.unwrap(value) if callable(value) and not inspect.isclass(value) else value


def _is_plain_data(value: Any) -> bool:
    if isinstance(value, tuple):  # Lists and dicts may be caches or counters, which change.
        return all(map(_is_plain_data, value))
    return isinstance(value, bool | int | float | str | None)


def _is_the_users(value: Any, package: str) -> bool:
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return False
    return _is_users_module(inspect.getmodule(value), package)


def _is_users_module(module: types.ModuleType | None, package: str) -> bool:
    if module is None or module.__name__.partition(".")[0] == package:
        return True
    file = getattr(module, "__file__", None)
    return (
        bool(file)
        and not module.__name__.startswith("scone_tf.")
        and not str(file).startswith(_LIBRARIES)
    )


def _members(cls: type) -> Iterator[tuple[str, Any]]:
    for name, value in vars(cls).items():
        if callable(value) or not name.startswith("__"):
            yield name, value


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _globals_used(function: types.FunctionType, package: str) -> list[tuple[str, Any]]:
    names = {name for code in _codes(function.__code__) for name in code.co_names}
    scopes, found = [function.__globals__], []
    for scope in scopes:
        for name in names & scope.keys():
            value = scope[name]
            if not inspect.ismodule(value):
                found.append((name, value))
            elif _is_users_module(value, package) and not any(vars(value) is s for s in scopes):
                scopes.append(vars(value))
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    return found + [(f"{function.__qualname__}#{i}", value) for i, value in enumerate(defaults)]


def _text(function: types.FunctionType) -> str:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):  # It was typed at a prompt, or is a lambda inside a statement.
        return repr(
            [
                (code.co_code, code.co_names, [c for c in code.co_consts if _is_plain_data(c)])
                for code in _codes(function.__code__)
            ]
        )
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return ast.unparse(tree)
