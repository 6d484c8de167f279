"""The registry of backbones, heads, conditionings and learners.

Registering a class makes it a gin configurable, and lets a saved model name it. Loading a model
builds registered classes from plain data, and so runs no code that came with the file.
"""

import importlib
import inspect
import os
import sys
from typing import Any, TypeVar

from scone_tf.core.errors import BadSetting, InputError, suggestion

T = TypeVar("T", bound=type)
REGISTRY: dict[str, type] = {}


def register(cls: T) -> T:
    """Registers a class that keeps each constructor argument as an attribute of the same name."""
    REGISTRY[cls.__name__] = cls
    return cls


def import_extension(name: str, place: str) -> None:
    """Imports a user's module that registers parts, also from the working folder."""
    sys.path.append(os.getcwd())
    try:
        importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"{place}: {error}. Install it, or add it to $PYTHONPATH.") from None
    finally:
        sys.path.pop()


def describe(part: Any) -> Any:
    """Returns the JSON form of a part and of the parts inside it, without their weights."""
    kind = type(part).__name__
    if kind in REGISTRY:
        names = inspect.signature(REGISTRY[kind]).parameters
        return {"kind": kind, **{name: describe(getattr(part, name)) for name in names}}
    if isinstance(part, list | tuple):
        return [describe(item) for item in part]
    return part


def build(description: Any) -> Any:
    """The inverse of `describe`."""
    if isinstance(description, list):
        return tuple(build(item) for item in description)
    if not isinstance(description, dict):
        return description
    options = {name: build(value) for name, value in description.items()}
    kind = options.pop("kind")
    if kind not in REGISTRY:
        for name in filter(None, os.environ.get("SCONE_PARTS", "").split(",")):
            import_extension(name.strip(), "$SCONE_PARTS")
    if kind not in REGISTRY:
        raise BadSetting(
            f"It uses {kind!r}, which this scone_tf does not have. Upgrade it, or set "
            f"$SCONE_PARTS to the module that registers that part.{suggestion(str(kind), REGISTRY)}"
        )
    return REGISTRY[kind](**options)


def copy(part: Any) -> Any:
    """A new part with the same settings and no weights."""
    return build(describe(part))
