"""Reads a study's TOML file."""

import dataclasses
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from scone_tf.core.errors import InputError, check_choice, suggestion
from scone_tf.evaluation.results import PUBLISHED
from scone_tf.system import files

FORMAT = 1
_MAX_BYTES = 1 << 20
KEYS: dict[str, Any] = {
    "title": str, "published": str, "seeds": [int], "methods": [dict],
    "configs": [str], "bindings": [str], "grid": dict, "pretrained": str, "name": str,
    "finetuned": str, "judge": str, "each": dict, "best_of": str, "shown": bool, "tuned": bool,
    "repeated": bool, "reference": str, "downloads": [str],
}  # fmt: skip


@dataclasses.dataclass(frozen=True, eq=False)
class Method:
    """One column of a study's tables. docs/studies.md describes the fields.

    Attributes:
        group: The name in the file, which the methods made by one `each` share.
    """

    name: str
    group: str
    configs: Sequence[str] = ()
    bindings: Sequence[str] = ()
    grid: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    pretrained: str | None = None
    finetuned: str | None = None
    judge: str | None = None
    best_of: str | None = None
    shown: bool = True
    tuned: bool = True
    repeated: bool = True

    @property
    def parents(self) -> list[str]:
        return [name for name in (self.pretrained, self.finetuned, self.judge) if name]


@dataclasses.dataclass(frozen=True)
class Study:
    """Methods come after those that they build on. Gin files are looked for in `folder` first."""

    title: str
    folder: Path
    methods: Sequence[Method]
    configs: Sequence[str]
    bindings: Sequence[str] = ()
    grid: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    seeds: Sequence[int] = (0,)
    reference: str | None = None
    published: str | None = None
    downloads: Sequence[str] = ()

    def method(self, name: str) -> Method:
        return next(method for method in self.methods if method.name == name)

    def rivals(self, method: Method) -> list[Method]:
        """The methods that its `best_of` chooses among."""
        return [each for each in self.methods if each.group == method.best_of]


def slug(name: str) -> str:
    """A name as part of a folder's."""
    return re.sub(r"[^\w.]+", "_", name.lower()).strip("_.")


def _checked(table: dict[str, Any], allowed: set[str], where: str) -> dict[str, Any]:
    for key, value in table.items():
        if key not in allowed:
            raise InputError(f"{where} has no key {key!r}.{suggestion(key, allowed)}")
        kind = KEYS[key]
        if isinstance(kind, list):
            fits = type(value) is list and all(type(item) is kind[0] for item in value)
        else:
            fits = type(value) is kind
        if not fits or (kind is dict and not all(type(v) is list for v in value.values())):
            raise InputError(f"{where}: `{key}` cannot be {value!r}. See docs/studies.md.")
    return dict(table)


def _methods(table: dict[str, Any], where: str) -> list[Method]:
    fields = {field.name for field in dataclasses.fields(Method)} - {"group"}
    table = _checked(table, fields | {"each"}, where)
    name, each = table.pop("name"), table.pop("each", None)
    if each is None:
        return [Method(name, name, **table)]
    if len(each) != 1 or "{}" not in name:
        raise InputError(f"{where}: `each` takes one setting, and `name` needs {{}} for its value.")
    ((setting, values),) = each.items()
    bindings = table.pop("bindings", [])

    def method(value: Any) -> Method:
        named = {
            key: text.replace("{}", str(value))
            for key, text in (table | {"name": name}).items()
            if key in ("name", "pretrained", "finetuned", "judge")
        }
        return Method(**table | named, group=name, bindings=[*bindings, f"{setting}={value!r}"])

    return [method(value) for value in values]


def _check_references(methods: Sequence[Method], path: Path) -> None:
    for position, method in enumerate(methods):
        earlier, where = methods[:position], f"{path}: {method.name!r}"
        if slug(method.name) in {"", *(slug(other.name) for other in earlier)}:
            raise InputError(f"{where} does not tell the method from the others. Rename it.")
        if method.pretrained and method.finetuned:
            raise InputError(f"{where} has both `pretrained` and `finetuned`. Keep one.")
        trained = [other for other in earlier if not other.best_of]
        wanted = [(name, {other.name for other in trained}) for name in method.parents]
        wanted += [(method.best_of, {other.group for other in trained})] if method.best_of else []
        for name, known in wanted:
            if name not in known:
                hint = suggestion(name, known) or " Move it below that method."
                raise InputError(f"{where} builds on {name!r}, which no earlier method is.{hint}")


def read(path: Path) -> Study:
    data = files.read_bytes(path, _MAX_BYTES)
    try:
        content = tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot parse {path} as TOML: {error}. Correct it.") from None
    files.check_format(path, content.pop("format", FORMAT), FORMAT)
    content = _checked(content, {f.name for f in dataclasses.fields(Study)} - {"folder"}, str(path))
    with files.fields_of(path):
        tables = enumerate(content.pop("methods"), 1)
        methods = [m for n, table in tables for m in _methods(table, f"{path}, method {n}")]
        study = Study(content.pop("title"), path.parent, methods, content.pop("configs"), **content)
        check_choice("published", study.published, (None, *PUBLISHED))
        check_choice("reference", study.reference, (None, *(m.name for m in methods if m.shown)))
    _check_references(methods, path)
    if not any(method.shown for method in methods) or min(study.seeds, default=-1) < 0:
        raise InputError(f"{path} needs a method that is shown, and seeds from 0 up. Add them.")
    return study
