"""The registry of backbones, heads, conditionings and learners.

Registering a class makes it a gin configurable, and lets a saved model name it. Loading a model
builds registered classes from plain data, and so runs no code that came with the file.
"""

import inspect
from typing import Any, TypeVar

from scone_tf.errors import InputError, suggestion

T = TypeVar("T", bound=type)
REGISTRY: dict[str, type] = {}


def register(cls: T) -> T:
    """Registers a class that keeps each constructor argument as an attribute of the same name."""
    REGISTRY[cls.__name__] = cls
    return cls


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
        raise InputError(
            f"The model uses {kind!r}, which this scone_tf does not have. Upgrade it, or import "
            f"the module that registers that part.{suggestion(str(kind), REGISTRY)}"
        )
    return REGISTRY[kind](**options)


def copy(part: Any) -> Any:
    """A new part with the same settings and no weights."""
    return build(describe(part))
