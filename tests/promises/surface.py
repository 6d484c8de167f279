"""Lists the public surface, one promise a line.

After a deliberate addition: python -m tests.promises.surface
"""

import dataclasses
import enum
import inspect
from pathlib import Path

from absl import flags

import scone_tf
from data_prep import sources
from scone_tf import __main__ as scone
from scone_tf import backbones, config, data, extending, heads, layers, learners
from scone_tf.config import loading, parsing
from scone_tf.core import parts
from scone_tf.inference.prediction import Prediction
from scone_tf.inference.trust import Report
from scone_tf.studies import definition

PROMISED = Path(__file__).with_name("promised.txt")
_HEAD = ("create_weights", "new_weight", "adapt", "classify")
_LEARNER = ("attach", "adapt_encoder", "embed", "adapt", "classify")


def _parameters(name, function, by_position=True):
    yield name
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = f"{position}:" if by_position and each.kind is each.POSITIONAL_OR_KEYWORD else ""
        if each.name != "self":
            yield f"{name} {place}{each.replace(annotation=each.empty)}"


def _python():
    for module in (scone_tf, data, extending, layers, heads, backbones, learners):
        for name in module.__all__:
            value, full = getattr(module, name), f"python {module.__name__}.{name}"
            if inspect.isclass(value) and issubclass(value, Exception):
                yield f"{full} is a ValueError: {issubclass(value, ValueError)}"
            elif inspect.isclass(value) and issubclass(value, enum.Enum):
                yield from (full, *(f"{full}.{member.name}" for member in value))
            else:
                yield from _parameters(full, value)
    for name, member in vars(scone_tf.FewShotClassifier).items():
        full = f"python scone_tf.FewShotClassifier.{name}"
        if not name.startswith("_"):
            bound = getattr(scone_tf.FewShotClassifier, name)
            yield from [full] if isinstance(member, property) else _parameters(full, bound)
    for name in _HEAD:
        yield from _parameters(
            f"python scone_tf.extending.Head.{name}", getattr(extending.Head, name)
        )
    for name in _LEARNER:
        full = f"python scone_tf.extending.EpisodicLearner.{name}"
        yield from _parameters(full, getattr(extending.EpisodicLearner, name))
    for result in (Prediction, Report):
        yield from (f"field {result.__name__}.{field.name}" for field in dataclasses.fields(result))


def _commands():
    for name in scone.COMMANDS:
        values = flags.FlagValues()
        scone.command_module(name).define_flags(values)
        for flag in map(values.__getitem__, values):
            yield f"flag {name} --{flag.name}={flag.default!r}"
            for choice in getattr(flag.parser, "enum_values", ()):
                yield f"flag {name} --{flag.name} takes {choice}"
    yield from (f"source {name}" for name in sources.NAMES)


def _gin():
    for cls in (*loading.SETTINGS, *parts.REGISTRY.values()):
        if cls.__module__.startswith("scone_tf."):
            yield from _parameters(f"gin {cls.__name__}", cls, by_position=False)
    folder = config.config_folder()
    for path in folder.rglob("*.*"):
        yield f"file gin/{path.relative_to(folder)}"
        if path.suffix == ".gin":
            yield from (f"macro {b.name}" for b in parsing.read_file(path) if "." not in b.name)
    yield from (f"study {key}" for key in definition.KEYS)


def surface():
    return {*_python(), *_commands(), *_gin()}


def promised():
    return set(PROMISED.read_text().splitlines())


if __name__ == "__main__":
    PROMISED.touch()
    PROMISED.write_text("".join(f"{line}\n" for line in sorted(surface() | promised())))
