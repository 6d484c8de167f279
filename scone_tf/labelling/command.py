"""The flags that the labelling commands share, and the classifier that they describe.

TensorFlow is imported late, so that a mistake is refused at once.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from scone_tf.core.errors import InputError, check_number
from scone_tf.encoding import DEFAULT_MODEL, MODEL_WITH_NAMES, cache
from scone_tf.items import reader
from scone_tf.items.item import Item
from scone_tf.labelling import description, groups, inputs, options, output
from scone_tf.labelling.options import Options
from scone_tf.labelling.report import Report
from scone_tf.system import cli, console, files, runtime
from scone_tf.system.console import log

if TYPE_CHECKING:
    from scone_tf.labelling.fitting import Fitted

_HELP = {
    "support": "A folder with one folder of examples per class, or a table of paths and labels.",
    "classifier": "A file from `predict --save`. --support then adds or corrects examples.",
    "cache": "Keep each file's features, so that none is embedded twice. --nocache does not.",
    "cache_dir": "The cache's folder. The default is in the user's own.",
    "cache_gb": "The size beyond which the cache does not grow.",
}


def define_flags(values: flags.FlagValues, *settings: str, saved: bool = True) -> None:
    """Defines the shared flags, those of these further `Options`, and maybe --classifier."""
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string("support", None, _HELP["support"], **own)
    if saved:
        flags.DEFINE_string("classifier", None, _HELP["classifier"], **own)
    flags.DEFINE_string("group_by", None, groups.HELP, **own)
    reader.define_flags(values)
    options.define_flags(values, [*options.OF_FEATURES, "precision", *settings])
    flags.DEFINE_bool("cache", True, _HELP["cache"], **own)
    flags.DEFINE_string("cache_dir", None, _HELP["cache_dir"], **own)
    flags.DEFINE_float("cache_gb", cache.DEFAULT_GIGABYTES, _HELP["cache_gb"], **own)


def path_of(values: flags.FlagValues, name: str) -> Path | None:
    text = values[name].value if name in values else None
    return files.user_path(text, f"--{name}") if text else None


def options_of(values: flags.FlagValues) -> Options:
    return Options(**options.given_by(values))


def cache_of(values: flags.FlagValues) -> cache.Cache | None:
    folder = path_of(values, "cache_dir") or cache.default_folder()
    return cache.Cache(folder, values.cache_gb) if values.cache else None


def check_flags(values: flags.FlagValues, *, needs_examples: bool = True) -> None:
    given = options.given_by(values)
    settings = Options(**given)
    check_number("cache_gb", values.cache_gb, 0.001)
    if "tune_minutes" in given and not given.get("tune"):
        raise InputError("--tune_minutes is the time for --tune. Add --tune.")
    if path_of(values, "classifier") is None:
        if needs_examples and not settings.classes:
            cli.require(values, "support")
        return
    for name in (*options.OF_FEATURES, *options.OF_NAMES, *options.OF_TUNING):
        if name in given:
            raise InputError(f"--classifier already holds its {name}. Leave --{name} out.")
    if "reading" in given:
        raise InputError(
            "--classifier already holds how its images are read. Leave such flags out."
        )


def input_paths(values: flags.FlagValues) -> list[Path]:
    names = ["query", "support", "classifier"]
    if not values.model.startswith("hf://"):
        names.append("model")
    return [path for name in names if (path := path_of(values, name))]


def checked_outputs(values: flags.FlagValues, *names: str) -> dict[str, Path]:
    """The files that these flags name, by flag."""
    written = {name: path for name in names if (path := path_of(values, name))}
    output.check(written, input_paths(values))
    return written


def read_pile(values: flags.FlagValues, written: Mapping[str, Path]) -> list[Item]:
    """The items of --query, without the job's own tables and the like."""
    source, query = reader.query_of(values), path_of(values, "query")
    if source is None or query is None:
        return []
    ignored = [*written.values(), *(path for path in input_paths(values) if path != query)]
    ignored += [leftover for path in written.values() for leftover in output.leftovers(path)]
    found = reader.queries(source, ignored if query.is_dir() else [])
    found.tell()
    return groups.by_rule(found.items, values.group_by, query)


def read_support(
    values: flags.FlagValues, classes: Sequence[Any] = (), pile: Sequence[Item] = ()
) -> list[Item]:
    """All rows of --support. `classes` are those that a classifier has already."""
    source = reader.support_of(values)
    if source is None:
        return []
    found = reader.read(source, classes=classes, accept_guesses=values.accept_guesses, pile=pile)
    found.tell()
    return groups.by_rule(found.items, values.group_by, source)


def read_inputs(
    values: flags.FlagValues, written: Mapping[str, Path], *, needs_examples: bool = True
) -> tuple[list[Item], list[Item]]:
    """The rows of --support and the items of --query if the command has that flag."""
    pile = read_pile(values, written) if "query" in values else []
    saved = path_of(values, "classifier")
    classes = description.classes_in(saved) if saved and values.support else ()
    rows = read_support(values, classes, pile)
    if needs_examples and not saved:
        inputs.check_two_classes(rows, values.support, options_of(values))
    if rows or pile:
        groups.check_rule(values.group_by, [*rows, *pile])
    return rows, pile


def changes_of(values: flags.FlagValues) -> dict[str, Any]:
    """The given settings that apply to a classifier that is fitted already."""
    return {k: v for k, v in options.given_by(values).items() if k in options.OF_UNKNOWN}


def load(values: flags.FlagValues) -> "Fitted":
    """The classifier of --classifier, as it was saved."""
    runtime.start_tensorflow()
    from scone_tf.labelling import saving

    path = files.user_path(values.classifier, "--classifier")
    fitted = saving.read(path, options.given_by(values).get("precision"))
    return dataclasses.replace(fitted, encoder=fitted.encoder.with_cache(cache_of(values)))


def fit(values: flags.FlagValues, rows: Sequence[Item], pile: Sequence[Item] = ()) -> "Fitted":
    """Fits a classifier to the `rows` of --support, or loads one and corrects it by them."""
    runtime.start_tensorflow()
    from scone_tf.labelling import learning

    if path_of(values, "classifier") is None:
        settings = options_of(values)
        encoder, head = learning.open_model(settings, cache_of(values))
        return learning.learn(settings, encoder, head, rows, pile=pile)
    fitted = load(values).with_options(**changes_of(values))
    return learning.relabelled(fitted, rows) if rows else fitted


def describe(settings: Options, report: Report) -> list[str]:
    """Logs, and returns, what users should know about the classifier."""
    model = getattr(getattr(settings.model, "origin", None), "name", settings.model)
    notes = [f"Model: {console.printable(str(model))}.", *str(report).split("\n")]
    if report.is_poor and model in (DEFAULT_MODEL, "fast"):
        notes.append(
            f"--model={MODEL_WITH_NAMES} is usually right more often. It also reads the classes' "
            "names, but is a large download, and slower."
        )
    if settings.rejects:
        limit = settings.limit(report.max_distance)
        notes.append(f"Images beyond a distance of {limit:.3f} are 'unknown'.")
        if settings.max_distance is None and report.rejected is not None:
            notes[-1] += f" This limit rejects {report.rejected:.0f}% of the examples."
    log.info("%s", "\n".join(notes))
    return notes
