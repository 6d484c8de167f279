"""The flags that `predict` and `export` share, and the classifier that they describe."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from scone_tf.core.errors import InputError
from scone_tf.data import reading
from scone_tf.inference import folders, settings
from scone_tf.system import console, runtime
from scone_tf.system.console import log

if TYPE_CHECKING:
    from scone_tf.inference.classifier import FewShotClassifier

_FITTING = ("support", "model", "head", "pooling")
_HELP = {
    "head": "means (whitened class means), logistic, or the model's own. auto takes means for "
    "public weights, and the model's own otherwise.",
    "pooling": "auto adds the central patches to a public ViT's class token; model does not.",
}


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string("support", None, "A folder with one folder of examples per class.", **own)
    flags.DEFINE_string(
        "model", settings.DEFAULT_MODEL, "Public weights, a run folder or a model file.", **own
    )
    flags.DEFINE_enum("head", "auto", settings.HEADS, _HELP["head"], **own)
    flags.DEFINE_enum("pooling", "auto", settings.POOLINGS, _HELP["pooling"], **own)
    flags.DEFINE_bool("unknown", False, "Answer 'unknown' for images far from all classes.", **own)
    flags.DEFINE_float(
        "max_distance", None, "Implies --unknown, with this limit and not the examples' own.", **own
    )
    flags.DEFINE_string(
        "classifier", None, "A file from `predict --save`, in place of --support.", **own
    )
    reading.define_flags(values)


def path_of(text: str | None) -> Path | None:
    return Path(text).expanduser() if text else None


def _parameters(values: flags.FlagValues) -> dict:
    given = {name: values[name].value for name in (*_FITTING[1:], "unknown", "max_distance")}
    return given | {"reading": reading.from_flags(values)}


def check_flags(values: flags.FlagValues) -> None:
    settings.check(**_parameters(values))
    if values.classifier and (given := [name for name in _FITTING if values[name].present]):
        raise InputError(f"--classifier already holds its {given[0]}. Leave --{given[0]} out.")
    if values.classifier and reading.from_flags(values):
        raise InputError(
            "--classifier already holds how its images are read. Leave such flags out."
        )
    if not values.classifier and not values.support:
        raise InputError(f"--support is required. {values['support'].help}")


def build(values: flags.FlagValues) -> tuple["FewShotClassifier", list[str]]:
    """Fits or loads the classifier. Logs, and returns, what users should know about it."""
    if support := path_of(values.support):
        folders.class_folders(support)
    runtime.start_tensorflow()
    from scone_tf.inference.classifier import FewShotClassifier

    if support:
        classifier = FewShotClassifier(**_parameters(values)).fit(support)
    else:
        classifier = FewShotClassifier.load(values.classifier)
        if values["unknown"].present or values["max_distance"].present:
            classifier.set_params(unknown=values.unknown, max_distance=values.max_distance)
    report = classifier.report_
    model = getattr(getattr(classifier.model, "origin", None), "name", classifier.model)
    notes = [f"Model: {console.printable(str(model))}.", *str(report).split("\n")]
    if classifier.max_distance is not None:
        notes.append(f"Images beyond a distance of {classifier.max_distance:.3f} are 'unknown'.")
    elif classifier.unknown:
        notes.append(f"Images beyond a distance of {report.max_distance:.3f} are 'unknown'.")
        if report.rejected is not None:
            notes[-1] += f" This limit rejects {report.rejected:.0f}% of the examples."
    log.info("%s", "\n".join(notes))
    return classifier, notes
