"""A classifier's settings, from which its flags and their checks come. It needs no TensorFlow."""

import dataclasses
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from absl import flags

from scone_tf.core import reading as reading_flags
from scone_tf.core import wording
from scone_tf.core.errors import BadSetting, InputError, check_choice, check_number
from scone_tf.core.parts import Part
from scone_tf.core.reading import Reading
from scone_tf.encoding import DEFAULT_MODEL, MODEL_WITH_NAMES
from scone_tf.labelling import naming
from scone_tf.system import files

HEADS = ("auto", "means", "logistic", "model", "alpha_tim", "tim", "bd_cspn", "laplacian_shot")
TUNERS = ("dipa", "tsa", "url", "ln_tune", "pmf")
# The names of the settings, by what they decide.
OF_FEATURES = ("model", "head", "pooling")
OF_NAMES = ("classes", "phrase")
OF_TUNING = ("tune", "tune_minutes")
OF_UNKNOWN = ("unknown", "max_distance")
_SAVED_MODEL = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}


def _option(default: Any, text: str, choices: tuple[str, ...] = ()) -> Any:
    return dataclasses.field(default=default, metadata={"help": text, "choices": choices})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `FewShotClassifier` that affect results."""

    model: Any = _option(  # noqa: RUF009
        DEFAULT_MODEL, "fast, accurate, public weights, a run folder or a model file."
    )
    head: Any = _option(  # noqa: RUF009
        "auto",
        "auto weighs several views of a public ViT's blocks, by the shots and the examples. For "
        "other public weights it is means (whitened class means), and otherwise the model's own. "
        "alpha_tim, tim, bd_cspn and laplacian_shot classify all queries together.",
        HEADS,
    )
    pooling: str = _option(
        "auto",
        "auto uses more of a public ViT than its class token; model does not.",
        ("auto", "model"),
    )
    precision: str = _option(
        "auto",
        "auto takes int8 for the default head on a CPU, where it is faster. bfloat16 is "
        "faster than float32 on the CPUs that have it, and the others use float32.",
        ("auto", "float32", "bfloat16", "int8"),
    )
    classes: Any = _option(None, naming.HELP)  # noqa: RUF009
    phrase: str = _option(
        wording.DEFAULT_PHRASE,
        "What the images show, with {} for the class, as in 'a satellite photo of {}'. It takes "
        "--model=accurate.",
    )
    unknown: bool = _option(False, "Answer 'unknown' for images far from all classes.")
    max_distance: float | None = _option(
        None, "Implies --unknown, with this limit and not the examples' own."
    )
    tune: bool | str = _option(
        False, "Also tune the model on the examples, and keep that if held-out examples favour it."
    )
    tune_minutes: float = _option(5.0, "The time for --tune.")
    reading: Reading | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.model, str | os.PathLike | Part) or not self.model:
            raise BadSetting(
                f"`model` is {self.model!r}. Give a learner, a path, or an address like "
                f"{DEFAULT_MODEL}."
            )
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            is_own_head = field.name == "head" and isinstance(value, Part)
            if field.metadata.get("choices") and not is_own_head:
                check_choice(field.name, value, field.metadata["choices"])
        if not isinstance(self.reading, Reading | None):
            raise BadSetting(f"`reading` is {self.reading!r}. Give a `scone_tf.data.Reading`.")
        check_choice("unknown", self.unknown, (False, True))
        if self.max_distance is not None:
            check_number("max_distance", self.max_distance, 0, 2)
        check_choice("tune", self.tune, (False, True, *TUNERS))
        check_number("tune_minutes", self.tune_minutes, 1e-6)
        wording.check_phrase(self.phrase)
        object.__setattr__(self, "classes", naming.listed(self.classes) or None)
        if self.needs_names and self.model == DEFAULT_MODEL:
            object.__setattr__(self, "model", MODEL_WITH_NAMES)

    @property
    def needs_names(self) -> bool:
        """Whether a setting has been given that only a model with a text tower can use."""
        return bool(self.classes) or self.phrase != wording.DEFAULT_PHRASE

    def all_classes(self, taught: Iterable[Any]) -> list[Any]:
        """The classes that have examples and those that are only listed, in their order."""
        return list(naming.described(self.classes or (), taught))

    def sentences(self, classes: Sequence[Any]) -> list[str]:
        return naming.sentences(classes, self.classes or (), self.phrase)

    @property
    def rejects(self) -> bool:
        """Whether the classifier may answer that an image is of no class."""
        return self.unknown or self.max_distance is not None

    def limit(self, suggested: float) -> float:
        """The distance beyond which an image is of no class, if the examples suggest this one."""
        if self.max_distance is not None:
            return self.max_distance
        return suggested if self.unknown else math.inf

    def to_json(self) -> dict[str, Any]:
        """None stands for a learner or a head that is an object. A classifier's file holds both."""
        return vars(self) | {
            "model": None if isinstance(self.model, Part) else os.fspath(self.model),
            "head": None if isinstance(self.head, Part) else self.head,
            "reading": dataclasses.asdict(self.reading) if self.reading else None,
        }

    @classmethod
    def from_json(cls, content: dict[str, Any], learner: Any, head: Any) -> Self:
        objects = {
            "model": content["model"] or learner,
            "head": content["head"] or head,
            "reading": Reading.upgrade(content["reading"]) if content["reading"] else None,
        }
        return cls(**content | objects)


def define_flags(values: flags.FlagValues, names: Iterable[str]) -> None:
    """Defines the flags of these settings, and those for reading images."""
    fields = {field.name: field for field in dataclasses.fields(Options)}
    for name in names:
        default, (text, choices) = getattr(Options, name), fields[name].metadata.values()
        if choices:
            flags.DEFINE_enum(name, str(default), choices, text, flag_values=values)
        elif isinstance(default, bool):
            flags.DEFINE_bool(name, default, text, flag_values=values)
        elif isinstance(default, str) or name == "classes":
            flags.DEFINE_string(name, default, text, flag_values=values)
        else:
            flags.DEFINE_float(name, default, text, flag_values=values)
    if "tune" in values:
        flags.DEFINE_enum(
            "tuner", None, TUNERS, "Implies --tune, with this method.", flag_values=values
        )
    reading_flags.define_flags(values)


def given_by(values: flags.FlagValues) -> dict[str, Any]:
    """The settings that the user has given as flags."""
    names = (field.name for field in dataclasses.fields(Options))
    given = {name: values[name].value for name in names if name in values and values[name].present}
    if "tuner" in values and values.tuner:
        given["tune"] = values.tuner
    if "unknown" in given:  # So --nounknown also lifts a saved classifier's limit.
        given.setdefault("max_distance", None)
    if reading := reading_flags.from_flags(values):
        given["reading"] = reading
    return given


def export_format(path: Path, chosen: str | None) -> str:
    """Settles an export's format, and makes sure that `path` can take it without any loss."""
    chosen = chosen or ("litert" if path.suffix.lower() in (".tflite", ".litert") else "savedmodel")
    check_choice("format", chosen, ("savedmodel", "litert"))
    if chosen == "litert":
        files.check_output_file(path, "--output")
    elif path.exists() and not (path.is_dir() and set(os.listdir(path)) <= _SAVED_MODEL):
        raise InputError(
            f"{path} exists, and holds more than an earlier export. Give --output a new folder."
        )
    else:
        files.ensure_writable(path.parent, "--output")
    return chosen
