"""The flags that the labelling commands share, and the classifier that they describe."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from scone_tf.core import reading
from scone_tf.core.errors import InputError, check_number
from scone_tf.encoding import cache
from scone_tf.labelling import folders, given, outputs, quick, settings
from scone_tf.labelling.prediction import UNKNOWN
from scone_tf.system import cli, console, runtime
from scone_tf.system.console import log

if TYPE_CHECKING:
    from scone_tf.labelling.classifier import FewShotClassifier
    from scone_tf.labelling.features import Featurizer

_HELP = {
    "support": "A folder with one folder of examples per class, or a table of paths and labels.",
    "head": "auto weighs several views of a public ViT's blocks, by the shots and the examples. "
    "For other public weights it is means (whitened class means), and otherwise the model's own. "
    "alpha_tim, tim, bd_cspn and laplacian_shot classify all queries together.",
    "pooling": "auto uses more of a public ViT than its class token; model does not.",
    "model": "fast, accurate, public weights, a run folder or a model file.",
    "precision": "bfloat16 is faster on the CPUs that have it. auto takes it there, for the "
    "default head.",
    "tune": "Also tune the model on the examples, and keep that if held-out examples favour it.",
    "classifier": "A file from `predict --save`. --support then adds or corrects examples.",
    "cache": "Keep each file's features, so that none is embedded twice. --nocache does not.",
}


def define_flags(values: flags.FlagValues, *, unknown: bool = True, saved: bool = True) -> None:
    """Defines the shared flags, with or without those for 'unknown' and for a saved classifier."""
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string("support", None, _HELP["support"], **own)
    flags.DEFINE_string("model", settings.DEFAULT_MODEL, _HELP["model"], **own)
    flags.DEFINE_enum("head", "auto", settings.HEADS, _HELP["head"], **own)
    flags.DEFINE_enum("pooling", "auto", settings.POOLINGS, _HELP["pooling"], **own)
    flags.DEFINE_enum("precision", "auto", settings.PRECISIONS, _HELP["precision"], **own)
    if unknown:
        flags.DEFINE_bool(
            "unknown", False, "Answer 'unknown' for images far from all classes.", **own
        )
        flags.DEFINE_float(
            "max_distance", None, "Implies --unknown, with this limit and not the examples' own.",
            **own,
        )  # fmt: skip
    if saved:
        flags.DEFINE_string("classifier", None, _HELP["classifier"], **own)
    folders.define_flags(values)
    reading.define_flags(values)
    flags.DEFINE_bool("cache", True, _HELP["cache"], **own)
    flags.DEFINE_string(
        "cache_dir", None, "The cache's folder. The default is in the user's own.", **own
    )
    flags.DEFINE_float("cache_gb", cache.DEFAULT_GIGABYTES, "The cache's greatest size.", **own)


def define_tuning_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_bool("tune", False, _HELP["tune"], **own)
    flags.DEFINE_enum("tuner", None, settings.TUNERS, "Implies --tune, with this method.", **own)
    flags.DEFINE_float("tune_minutes", settings.TUNE_MINUTES, "The time for --tune.", **own)


def path_of(text: str | None) -> Path | None:
    return Path(text).expanduser() if text else None


def parameters(values: flags.FlagValues) -> dict[str, Any]:
    """The classifier's arguments, but for the cache."""
    found = {name: values[name].value for name in settings.OF_FEATURES}
    found["unknown"] = "unknown" in values and values.unknown
    found["max_distance"] = values.max_distance if "max_distance" in values else None
    if "tune" in values:
        found |= {"tune": values.tuner or values.tune, "tune_minutes": values.tune_minutes}
    return found | {"reading": reading.from_flags(values)}


def cache_of(values: flags.FlagValues) -> cache.Cache | None:
    folder = path_of(values.cache_dir) or cache.default_folder()
    return cache.Cache(folder, values.cache_gb) if values.cache else None


def check_flags(values: flags.FlagValues, *, needs_examples: bool = True) -> None:
    settings.check(**parameters(values))
    check_number("cache_gb", values.cache_gb, 0.001)
    if "tune" in values and values["tune_minutes"].present and not (values.tune or values.tuner):
        raise InputError("--tune_minutes is the time for --tune. Add --tune.")
    if "classifier" not in values or not values.classifier:
        if needs_examples:
            cli.require(values, "support")
        return
    for name in (*settings.OF_FEATURES, "tune", "tuner", "tune_minutes"):
        if name in values and values[name].present:
            raise InputError(f"--classifier already holds its {name}. Leave --{name} out.")
    if reading.from_flags(values):
        raise InputError(
            "--classifier already holds how its images are read. Leave such flags out."
        )


def inputs(values: flags.FlagValues) -> list[Path]:
    names = (name for name in ("query", "support", "model", "classifier") if name in values)
    return [path for name in names if (path := path_of(values[name].value))]


def checked_outputs(values: flags.FlagValues, *names: str) -> dict[str, Path]:
    """The files that these flags name, by flag."""
    written = {name: path for name in names if (path := path_of(values[name].value))}
    outputs.check(written, inputs(values))
    return written


def queries(values: flags.FlagValues, written: Mapping[str, Path]) -> list[str]:
    """The files of --query, without the job's own tables and the like."""
    query = Path(values.query).expanduser()
    ignored = [*written.values(), *(path for path in inputs(values) if path != query)]
    if "output" in written:
        ignored += outputs.leftovers(written["output"])
    return folders.queries(query, ignored if query.is_dir() else [])


def read_support(values: flags.FlagValues, least_classes: int = 2) -> given.Given | None:
    support = folders.support_of(values)
    if support is None:
        return None
    return given.read(support, alone=not values.classifier, least_classes=least_classes)


def open_featurizer(values: flags.FlagValues) -> "Featurizer":
    from scone_tf.labelling import defaults

    given: list[Any] = [values[name].value for name in settings.OF_FEATURES]
    return defaults.open_featurizer(*given)


def _override_unknown(
    classifier: "FewShotClassifier | quick.Classifier", values: flags.FlagValues
) -> None:
    if "unknown" in values and (values["unknown"].present or values["max_distance"].present):
        classifier.unknown, classifier.max_distance = values.unknown, values.max_distance


def load_quickly(values: flags.FlagValues) -> quick.Classifier | None:
    """The saved classifier, if it can run without TensorFlow."""
    classifier = quick.load(Path(values.classifier).expanduser())
    if classifier is None or UNKNOWN in dict(classifier.report_.shots):
        return None
    _override_unknown(classifier, values)
    return classifier


def build(values: flags.FlagValues, labels: given.Given | None) -> "FewShotClassifier":
    """Fits or loads the classifier. `labels` is what `read_support` gave."""
    runtime.start_tensorflow()
    from scone_tf.labelling.classifier import FewShotClassifier

    if not values.classifier:
        return FewShotClassifier(**parameters(values), cache=cache_of(values)).fit(labels)
    classifier = FewShotClassifier.load(values.classifier).set_params(cache=cache_of(values))
    _override_unknown(classifier, values)
    return classifier.relabel(labels) if labels else classifier


def describe(classifier: "FewShotClassifier | quick.Classifier") -> list[str]:
    """Logs, and returns, what users should know about the classifier."""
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
    return notes
