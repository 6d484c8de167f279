"""Builds a `Recipe` from bindings, and refuses those that would silently do nothing."""

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

import gin

from scone_tf import learners  # noqa: F401  (Importing the learners registers every part.)
from scone_tf.config.finding import find_config
from scone_tf.config.parsing import Binding, Reference, read_file, read_text, references
from scone_tf.core import parts
from scone_tf.core.errors import InputError, suggestion
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.data.augmentation import Augmentation
from scone_tf.data.episode_config import EpisodeConfig
from scone_tf.devices.hardware import Hardware
from scone_tf.training.difficulty import DifficultySampling
from scone_tf.training.recipe import Finetuning, Pretraining, Recipe
from scone_tf.training.run import Configured

SETTINGS = (
    Recipe, Pretraining, Finetuning, DifficultySampling, Preprocessing, Augmentation, EpisodeConfig,
    Hardware,
)  # fmt: skip
_configurables: dict[str, Any] = {}


def _register() -> None:
    """Registers wrappers, so that the classes themselves stay free of gin's bindings."""
    for cls in (*SETTINGS, *parts.REGISTRY.values()):
        if cls.__name__ not in _configurables:
            _configurables[cls.__name__] = gin.external_configurable(cls, module="scone_tf")


def _bind(binding: Binding, macros: set[str]) -> None:
    classes = {cls.__name__: cls for cls in (*SETTINGS, *parts.REGISTRY.values())}
    known = [
        f"{name}.{arg}"
        for name, cls in classes.items()
        for arg in inspect.signature(cls).parameters
    ]
    unscoped = binding.name.rpartition("/")[2]
    if "." in unscoped and unscoped not in known:
        hint = suggestion(unscoped, [*known, *macros])
        raise InputError(
            f"{binding.place}: there is no setting {unscoped!r}.{hint}"
            " A run's config.gin lists the settings."
        )
    for name in references(binding.value):
        choices = macros if name[0] == "%" else classes
        if (bare := name[1:].removesuffix("()").rpartition("/")[2]) not in choices:
            raise InputError(f"{binding.place}: {name} is not defined.{suggestion(bare, choices)}")
    gin.parse_config(f"{binding.name} = {binding.value!r}")


def _refuse_unused(
    bindings: Mapping[str, Binding], operative: Mapping[str, Any], voidable: set[str]
) -> list[str]:
    """Gin accepts any macro and any scope, so a misspelt one would silently do nothing.

    Returns:
        The user's bindings that are spelt right, but that a part has made void.
    """
    void = []
    for binding in bindings.values():
        uses = [name for name in operative if binding.name in (name, name.rpartition("/")[2])]
        effective = [name for name in uses if name == binding.name or name not in bindings]
        if binding.is_ours or effective:
            continue
        if binding.name in voidable:
            void.append(binding.name)
            continue
        if uses:
            remedy = f" The recipe binds {' and '.join(uses)}; set that."
        else:
            remedy = suggestion(binding.name, operative) or " Remove it."
        raise InputError(f"{binding.place}: this recipe does not use {binding.name!r}.{remedy}")
    return void


def _as_text(value: Any, operative: Mapping[str, Any]) -> str:
    """A value with its macro resolved and tuples as lists, so that equal settings read alike."""
    while isinstance(value, Reference) and value.text[0] == "%":
        value = operative[value.text[1:]]
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e9:
        value = int(value)
    return repr(list(value) if isinstance(value, tuple) else value)


def load(
    files: Sequence[str], bindings: Sequence[str] = (), overrides: Mapping[str, Any] | None = None
) -> Configured:
    """Builds the recipe that gin files, then bindings, then `Recipe` overrides describe."""
    parsed = [binding for name in files for binding in read_file(find_config(name))]
    last_of_ours = max((i for i, binding in enumerate(parsed) if binding.is_ours), default=0)
    # A part of ours may replace the very head or learner that a user's recipe has set up.
    voidable = {b.name for b in parsed[:last_of_ours] if "." in b.name and "/" not in b.name}
    parsed += [b for text in bindings for b in read_text(text, f"--gin_bindings={text!r}")]
    parsed += [Binding(f"Recipe.{k}", v, f"--{k}", True) for k, v in (overrides or {}).items()]
    final = {binding.name: binding for binding in parsed}
    size = final.get("image_size")
    if size and not size.is_ours and "Recipe.init_from" in final:
        # The user's own size is meant even for weights that come with another.
        own_size = Binding("Recipe.init_image_size", Reference("%image_size"), size.place, True)
        final.setdefault(own_size.name, own_size)

    gin.clear_config()
    _register()
    for binding in final.values():
        _bind(binding, {name for name in final if "." not in name})
    try:
        recipe = _configurables["Recipe"]()
    except InputError as error:
        raise InputError(str(error).partition("\n  In call to")[0]) from None
    except RecursionError:
        raise InputError("A macro or a setting refers to itself. Give it a value.") from None
    except TypeError as error:
        raise InputError(
            f"The configuration is incomplete: {str(error).splitlines()[0]}. Give a whole recipe, "
            "such as gin/scone_small.gin, as the first --gin_config."
        ) from None

    imports = "".join(f"import {name}\n" for name in _extension_modules())
    text = imports + gin.operative_config_str(max_line_length=100)
    operative = {binding.name: binding.value for binding in read_text(text, "the configuration")}
    voidable |= {name[1:] for binding in parsed for name in references(binding.value)}
    void = _refuse_unused(final, operative, voidable)
    settings = {name: _as_text(value, operative) for name, value in operative.items()}
    return Configured(recipe, text, settings, void)


def _extension_modules() -> list[str]:
    """The modules outside this package that have registered parts."""
    modules = {cls.__module__ for cls in parts.REGISTRY.values()}
    return sorted(name for name in modules if not re.match(r"(scone_tf|__main__|tests)\b", name))
