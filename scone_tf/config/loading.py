"""Builds a `Recipe` from bindings, and refuses those that would silently do nothing."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gin
import numpy as np

from scone_tf.config import code
from scone_tf.config.finding import find_config
from scone_tf.config.parsing import IMPORT, Binding, Reference, read_file, read_text, references
from scone_tf.core import parts
from scone_tf.core.errors import InputError, suggestion
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.data.augmentation import Augmentation
from scone_tf.data.episode_config import EpisodeConfig
from scone_tf.devices.hardware import Hardware
from scone_tf.learners.episodic import EpisodicLearner
from scone_tf.storage.run_dir import CODE_OF
from scone_tf.training.difficulty import DifficultySampling
from scone_tf.training.recipe import Finetuning, Pretraining, Recipe
from scone_tf.training.run import Configured

SETTINGS = (
    Recipe, Pretraining, Finetuning, DifficultySampling, Preprocessing, Augmentation, EpisodeConfig,
    Hardware,
)  # fmt: skip
_MODULE = "scone_tf"  # In gin, so that a program's own configurables may have our names.
_configurables: dict[type, Any] = {}
_registered: dict[str, type] = {}


@dataclasses.dataclass(frozen=True)
class Tested:
    """What `evaluate` needs of a recipe."""

    learner: EpisodicLearner


def _register() -> None:
    """Registers wrappers, so that the classes themselves stay free of gin's bindings."""
    for cls in (*SETTINGS, Tested, *parts.REGISTRY.values()):
        if _registered.get(cls.__name__) is not cls:
            with gin.config.interactive_mode():  # A notebook may have defined the class again.
                _configurables[cls] = gin.external_configurable(cls, module=_MODULE)
            _registered[cls.__name__] = cls


def _bind(binding: Binding, macros: set[str]) -> None:
    classes = {cls.__name__: cls for cls in (*SETTINGS, *parts.REGISTRY.values())}
    known = [f"{name}.{arg}" for name, cls in classes.items() for arg in parts.setting_names(cls)]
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
    name = _qualified(binding.name) if "." in unscoped else binding.name
    gin.parse_config(f"{name} = {_plain(binding.value, binding.place)!r}")


def _qualified(name: str) -> str:
    scope, slash, bare = name.rpartition("/")
    return f"{scope}{slash}{_MODULE}.{bare}"


def _plain(value: Any, place: str) -> Any:
    """A value whose `repr` gin can parse, and whose references name our configurables."""
    if isinstance(value, Reference) and value.text[0] == "@":
        return Reference("@" + _qualified(value.text[1:]))
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{place}: {value} is not a finite number.")
    if isinstance(value, dict):
        return {_plain(key, place): _plain(item, place) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_plain(item, place) for item in value)
    return value


@contextlib.contextmanager
def _empty_gin() -> Iterator[None]:
    """Sets the calling program's own bindings aside. Gin has no public way to do that."""
    state = gin.config
    stores: list[Any] = [state._CONFIG, state._OPERATIVE_CONFIG, state._SINGLETONS, state._IMPORTS]
    saved, was_locked = [store.copy() for store in stores], gin.config_is_locked()
    gin.clear_config()
    try:
        with gin.config_scope(None):
            yield
    finally:
        gin.clear_config()
        for store, content in zip(stores, saved, strict=True):
            store.update(content)
        state._set_config_is_locked(was_locked)


def refuse_unused(
    bindings: Mapping[str, Binding], operative: Mapping[str, Any], replaceable: set[str]
) -> list[str]:
    """Gin accepts any macro and any scope, so a misspelt one would silently do nothing.

    Returns:
        The user's bindings that are spelt right, but that a part has made useless.
    """
    unused = []
    for binding in bindings.values():
        uses = [name for name in operative if binding.name in (name, name.rpartition("/")[2])]
        effective = [name for name in uses if name == binding.name or name not in bindings]
        if binding.is_ours or effective:
            continue
        if binding.name in replaceable:
            unused.append(binding.name)
            continue
        if uses:
            remedy = f" The recipe binds {' and '.join(uses)}; set that."
        else:
            remedy = suggestion(binding.name, operative) or " Remove it."
        raise InputError(f"{binding.place}: this recipe does not use {binding.name!r}.{remedy}")
    return unused


def _as_text(value: Any, operative: Mapping[str, Any]) -> str:
    """A value with its macro resolved and tuples as lists, so that equal settings read alike."""
    while isinstance(value, Reference) and value.text[0] == "%":
        value = operative[value.text[1:]]
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e9:
        value = int(value)
    return repr(list(value) if isinstance(value, tuple) else value)


def read_all(files: Sequence[str], bindings: Sequence[str]) -> tuple[list[Binding], list[Binding]]:
    return (
        [binding for name in files for binding in read_file(find_config(name))],
        [b for text in bindings for b in read_text(text, f"--gin_bindings={text!r}")],
    )


@_empty_gin()
def construct(cls: type, final: Mapping[str, Binding], **arguments: Any) -> tuple[Any, str, dict]:
    """Returns the object, and the configuration that it has read, as text and by name.

    Args:
        arguments: Values for `cls`, which may be references.
    """
    _register()
    for binding in final.values():
        _bind(binding, {name for name in final if "." not in name})
    for name, value in arguments.items():
        gin.parse_config(f"{_MODULE}.{cls.__name__}.{name} = {_plain(value, name)!r}")
    try:
        built = _configurables[cls]()
    except InputError as error:
        raise InputError(str(error).partition("\n  In call to")[0]) from None
    except RecursionError:
        raise InputError("A macro or a setting refers to itself. Give it a value.") from None
    except TypeError as error:
        raise InputError(
            f"The configuration is incomplete: {str(error).splitlines()[0]}. Give a whole recipe, "
            "such as gin/scone_small.gin, as the first --gin_config."
        ) from None
    text = gin.operative_config_str(max_line_length=100)
    # Gin keeps the module in a name that the calling program has too.
    text = re.sub(rf"\b{_MODULE}\.(?=({'|'.join(_registered)})\b)", "", text)
    return built, text, {b.name: b.value for b in read_text(text, "the configuration")}


def last_of_each(bindings: Sequence[Binding]) -> dict[str, Binding]:
    return {binding.name: binding for binding in bindings if not binding.name.startswith(IMPORT)}


def load(
    files: Sequence[str], bindings: Sequence[str] = (), overrides: Mapping[str, Any] | None = None
) -> Configured:
    """Builds the recipe that gin files, then bindings, then `Recipe` overrides describe."""
    parsed, given = read_all(files, bindings)
    ours = [i for i, b in enumerate(parsed) if b.is_ours and not b.name.startswith(IMPORT)]
    # A part of ours may replace the very head or learner that a user's recipe has set up.
    replaceable = {
        b.name for b in parsed[: max(ours, default=0)] if "." in b.name and "/" not in b.name
    }
    parsed += given
    parsed += [Binding(f"Recipe.{k}", v, f"--{k}", True) for k, v in (overrides or {}).items()]
    final = last_of_each(parsed)
    size = final.get("image_size")
    if size and not size.is_ours and "Recipe.init_from" in final:
        # The user's own size is meant even for weights that come with another.
        own_size = Binding("Recipe.init_image_size", Reference("%image_size"), size.place, True)
        final.setdefault(own_size.name, own_size)

    recipe, text, operative = construct(Recipe, final)
    replaceable |= {name[1:] for binding in parsed for name in references(binding.value)}
    unused = refuse_unused(final, operative, replaceable)
    settings = {name: _as_text(value, operative) for name, value in operative.items()}
    for stage in (recipe.pretraining, recipe.finetuning):
        if stage.schedule == "cosine":  # More steps must not silently stretch it.
            settings[f"{type(stage).__name__}.cosine_steps"] = str(stage.cosine_length)
    foreign = {cls for cls in _classes([recipe.learner, recipe.backbone]) if not parts.is_ours(cls)}
    settings |= {CODE_OF + cls.__name__: code.fingerprint(cls) for cls in foreign}
    imports = [binding.name for binding in parsed if binding.name.startswith(IMPORT)]
    imports += sorted(IMPORT + cls.__module__ for cls in foreign if cls.__module__ != "__main__")
    text = "".join(f"{line}\n" for line in dict.fromkeys(imports)) + text
    return Configured(recipe, text, settings, unused)


def _classes(values: Any) -> set[type]:
    """The classes of the parts among `values`, and of the parts inside those."""
    found = set()
    for value in values:
        if isinstance(value, parts.Part):
            found |= {type(value), *_classes(parts.settings(value).values())}
        elif isinstance(value, list | tuple):
            found |= _classes(value)
    return found
