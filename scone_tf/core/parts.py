"""The registry of backbones, heads, conditionings and learners.

Registering a class makes it a gin configurable, and lets a saved model name it. Loading a model
builds registered classes from plain data, and so runs no code that came with the file.
"""

import enum
import importlib
import inspect
import os
import sys
from typing import Any

from scone_tf.core.errors import BadSetting, InputError, suggestion

REGISTRY: dict[str, type] = {}


class Part:
    """An object that keeps each constructor argument as an attribute of the same name.

    Attributes:
        has_only_its_own_settings: Its `**options` are not for its parent's settings.
    """

    has_only_its_own_settings = False


class Described:
    """A setting that is no plain data, but has a form as such which its part takes too."""

    def as_data(self) -> Any:
        raise NotImplementedError


def _home(cls: type) -> str:
    """The same for a class that a notebook has defined again, or that a script also imports."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return os.path.realpath(file) if file else cls.__module__


def is_ours(cls: type) -> bool:
    return cls.__module__.startswith("scone_tf.")


def declares(part: Part, attribute: str) -> bool:
    """Whether the part's own class sets a flag. A subclass may replace what it was true of."""
    return bool(vars(type(part)).get(attribute))


def add(cls: type) -> None:
    taken = REGISTRY.get(cls.__name__)
    if taken and _home(taken) != _home(cls):
        raise InputError(
            f"{cls.__module__} registers {cls.__name__}, but {taken.__module__} already has a part "
            "of that name. Saved models know parts by their names, so rename yours."
        )
    REGISTRY[cls.__name__] = cls


def import_extension(name: str, place: str) -> None:
    """Imports a user's module that registers parts, also from the working folder."""
    sys.path.append(os.getcwd())
    try:
        importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"{place}: {error}. Install it, or add it to $PYTHONPATH.") from None
    finally:
        sys.path.pop()


def import_extensions() -> None:
    """Imports the modules that $SCONE_PARTS names."""
    for name in filter(None, os.environ.get("SCONE_PARTS", "").split(",")):
        import_extension(name.strip(), "$SCONE_PARTS")


def setting_names(cls: type) -> list[str]:
    """The constructor's arguments, and those that it passes on to its parent as `**settings`."""
    names: list[str] = []
    for owner in cls.__mro__:
        if owner is Part:
            break
        if "__init__" not in vars(owner):
            continue
        arguments = list(inspect.signature(vars(owner)["__init__"]).parameters.values())[1:]
        names += [a.name for a in arguments if a.kind in (a.POSITIONAL_OR_KEYWORD, a.KEYWORD_ONLY)]
        passes_on = any(argument.kind is argument.VAR_KEYWORD for argument in arguments)
        if not passes_on or vars(owner).get("has_only_its_own_settings"):
            break
    return list(dict.fromkeys(names))


def settings(part: Part) -> dict[str, Any]:
    names = setting_names(type(part))
    if missing := [name for name in names if not hasattr(part, name)]:
        raise InputError(
            f"{type(part).__name__} does not keep its argument `{missing[0]}`. Set "
            f"`self.{missing[0]}` in its constructor, so that it can be copied and saved."
        )
    return {name: getattr(part, name) for name in names}


def describe(value: Any) -> Any:
    """Returns the JSON form of a part and of the parts inside it, without their weights."""
    if isinstance(value, Part):
        kind = type(value).__name__
        if kind not in REGISTRY or _home(REGISTRY[kind]) != _home(type(value)):
            raise InputError(
                f"{kind} is not registered, so no file can name it. Put @register, from "
                "scone_tf.extending, above the class."
            )
        return {"kind": kind, **{name: describe(each) for name, each in settings(value).items()}}
    if isinstance(value, Described):
        return value.as_data()
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    return value.value if isinstance(value, enum.Enum) else value


def build(description: Any) -> Any:
    """The inverse of `describe`."""
    if isinstance(description, list):
        return tuple(build(item) for item in description)
    if not isinstance(description, dict):
        return description
    options = {name: build(value) for name, value in description.items()}
    kind = options.pop("kind")
    if kind not in REGISTRY:
        import_extensions()
    if kind not in REGISTRY:
        raise BadSetting(
            f"It uses {kind!r}, which this scone_tf does not have. Upgrade it, or set "
            f"$SCONE_PARTS to the module that registers that part.{suggestion(str(kind), REGISTRY)}"
        )
    return REGISTRY[kind](**options)


def copy(value: Any) -> Any:
    """A new part with the same settings and no weights. It need not be registered."""
    if isinstance(value, Part):
        return type(value)(**{name: copy(each) for name, each in settings(value).items()})
    if isinstance(value, list | tuple):
        return tuple(copy(item) for item in value)
    return value
