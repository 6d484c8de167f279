"""Changes a trained model's learner by gin, for `evaluate`."""

from collections.abc import Container, Sequence
from typing import Any

from scone_tf.config.finding import config_folder
from scone_tf.config.loading import Tested, construct, last_of_each, read_all, refuse_unused
from scone_tf.config.parsing import Binding, Reference, read_file, references
from scone_tf.core import parts
from scone_tf.learners.episodic import EpisodicLearner
from scone_tf.system.console import log

# The macros through which `parts/base.gin` lets a part swap one learner for another.
_LEARNER_MACROS = ("statistics", "train_only", "weight_decay", "film_penalty", "penalised_rows")


def load_learner(
    model: EpisodicLearner, files: Sequence[str], bindings: Sequence[str]
) -> EpisodicLearner:
    """A learner without weights: the model's own, as gin parts and then bindings change it."""
    parsed, given = read_all(files, bindings)
    shared = read_file(config_folder() / "parts/base.gin")
    final = last_of_each([*shared, *_bindings_of(model), *parsed, *given])
    # Our parts also hold settings for training, whose macros only a whole recipe defines.
    final = {name: b for name, b in final.items() if not (b.is_ours and _lacks_a_macro(b, final))}
    if (asked := final.get("ShotConditioning.eval_smoothing")) and not asked.is_ours:
        # Or the candidate that validation has chosen would replace it.
        final.pop("ShotConditioning.eval_candidates", None)
    tested, _, operative = construct(Tested, final, learner=final["Recipe.learner"].value)
    operative["Recipe.learner"] = None
    for name in refuse_unused(final, operative, {binding.name for binding in parsed}):
        log.warning("`%s` has no effect on a test.", name)
    return tested.learner


def _lacks_a_macro(binding: Binding, defined: Container[str]) -> bool:
    return any(name[0] == "%" and name[1:] not in defined for name in references(binding.value))


def _bindings_of(model: EpisodicLearner) -> list[Binding]:
    """The bindings that would make the model's learner again."""
    values: dict[str, Any] = {"max_shot": model.conditioning.max_shot}
    values["Recipe.learner"] = _as_reference(parts.describe(model), values)
    for name in _LEARNER_MACROS:
        values[name] = parts.describe(getattr(model, name))
        if (setting := f"{type(model).__name__}.{name}") in values:
            values[setting] = Reference(f"%{name}")
    return [Binding(name, value, "the model", True) for name, value in values.items()]


def _as_reference(description: Any, bindings: dict[str, Any]) -> Any:
    """Adds the bindings that make a described part, and returns the value that stands for it."""
    if not isinstance(description, dict):
        return description
    kind, settings = description["kind"], {k: v for k, v in description.items() if k != "kind"}
    values = {f"{kind}.{name}": _as_reference(x, bindings) for name, x in settings.items()}
    # A head may have a conditioning of the learner's kind, but with other settings.
    differs = any(bindings.get(name, value) != value for name, value in values.items())
    scope = f"other{len(bindings)}/" if differs else ""
    bindings |= {scope + name: value for name, value in values.items()}
    return Reference(f"@{scope}{kind}()")
