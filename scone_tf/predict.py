"""Labels images from a few examples of each class, or from the classes' names.

  python -m scone_tf.predict --support=examples/ --query=photos/
  python -m scone_tf.predict --support=examples/ --query=photos/ --output=labels.csv \\
      --gallery=labels.html --top_k=3 --unknown --save=classifier.safetensors
  python -m scone_tf.predict --classifier=classifier.safetensors --query=photo.jpg
  python -m scone_tf.predict --classes=oak,maple,birch --query=photos/

examples/ has one folder per class, such as examples/cat/1.jpg. A table of paths and labels works
too, such as a corrected output. The first run downloads the model.
"""

import dataclasses
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from scone_tf.core.errors import InputError
from scone_tf.items import reader
from scone_tf.items.item import Item
from scone_tf.labelling import command, compiled, description, options, output, pile, sorting
from scone_tf.labelling.gallery import Gallery
from scone_tf.labelling.prediction import Prediction, Predictor
from scone_tf.system import cli, console, files
from scone_tf.system.console import log

_HELP = {
    "query": "An image, a folder of images at any depth, or a table of images or of boxes.",
    "output": "A .csv, .xlsx or .jsonl file. The default is standard output.",
    "format": "The default follows --output's ending, or is csv.",
    "gallery": "An HTML file that shows the images by label, the least certain first.",
    "groups": "A .csv file with a row for each group: its one label, and its count of each class.",
    "save": "A file for the classifier, for --classifier.",
    "sort_into": "A folder to fill with one folder per label.",
}


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string("query", None, _HELP["query"], **own)
    flags.DEFINE_string("output", None, _HELP["output"], **own)
    flags.DEFINE_enum("format", None, output.FORMATS, _HELP["format"], **own)
    flags.DEFINE_integer("top_k", 1, "How many classes to list for each image.", 1, **own)
    for name in ("gallery", "groups", "save", "sort_into"):
        flags.DEFINE_string(name, None, _HELP[name], **own)
    flags.DEFINE_enum("sort_mode", "link", sorting.MODES, "Whether to link or to copy.", **own)
    command.define_flags(values, *options.OF_NAMES, *options.OF_UNKNOWN, *options.OF_TUNING)


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    cli.refuse_arguments(arguments)
    command.check_flags(values)
    if not values.save or values.output or values.gallery or values.groups or values.sort_into:
        cli.require(values, "query")
    form = output.choose_format(
        command.path_of(values, "output"), values.format, reader.query_of(values)
    )
    if values.groups and not values.groups.lower().endswith(".csv"):
        raise InputError(f"--groups is {values.groups}. Give a name that ends in .csv.")
    written = command.checked_outputs(values, "output", "gallery", "groups", "save")
    rows, items = command.read_inputs(values, written)
    destination = command.path_of(values, "sort_into")
    if destination:
        sorting.check_destination(destination, command.input_paths(values), "--sort_into")

    with output.claimed(written.values()):
        is_one = len(items) == 1 and not items[0].box
        if is_one and values.classifier and not (values.support or values.save):
            predictor = _for_one_image(values)
        else:
            predictor = _fitted(values, rows, items, written.get("save"))
        notes = command.describe(predictor.options, predictor.report)
        if not items:
            return
        labelled = _label(values, predictor, pile.with_facts(items, rows), written, form, notes)
    if destination:
        for path in sorting.sort_into(destination, labelled, values.sort_mode):
            log.warning("Could not sort %s, which has vanished.", console.printable(path))
        log.info("Sorted them into %s.", destination)


def _for_one_image(values: flags.FlagValues) -> Predictor:
    """The saved classifier, without TensorFlow if the cache has it compiled."""
    path, cache = files.user_path(values.classifier, "--classifier"), command.cache_of(values)
    predictor = compiled.load(path, cache) if cache else None
    if predictor is None:
        fitted = command.load(values)
        predictor = fitted.predictor()
        if cache:
            compiled.store(path, fitted, cache)
    settings = dataclasses.replace(predictor.options, **command.changes_of(values))
    return dataclasses.replace(predictor, options=settings)


def _fitted(
    values: flags.FlagValues, rows: Sequence[Item], items: Sequence[Item], save: Path | None
) -> Predictor:
    fitted = command.fit(values, rows, items)
    if save:
        from scone_tf.labelling import saving  # Late, since it imports TensorFlow.

        with output.whole_file(save, description.persons_labels) as partial:
            saving.write(partial, fitted)
        log.info("Saved the classifier in %s.", save)
        if fitted.encoder.cache:
            compiled.store(save, fitted, fitted.encoder.cache)
    return fitted.predictor()


def _label(
    values: flags.FlagValues,
    predictor: Predictor,
    items: Sequence[Item],
    written: Mapping[str, Path],
    form: str,
    notes: Sequence[str],
) -> list[Item]:
    """Writes the outputs, and returns the readable items with their labels."""
    report, query = predictor.report, files.user_path(values.query, "--query")
    root = query if query.is_dir() else query.parent
    gallery = Gallery(report.classes, root, predictor.reading) if values.gallery else None
    groups = pile.GroupTable(report.classes) if values.groups else None
    top_k, labelled = min(values.top_k, len(report.classes)), []

    def results() -> Iterator[tuple[Item, Prediction]]:
        for item, prediction in pile.label(predictor, items, max(top_k, 2)):  # The gallery shows 2.
            if gallery:
                gallery.add(item, prediction)
            if not prediction.error:
                labelled.append(item)
                if groups:
                    groups.add(item, prediction)
            yield item, prediction

    output.write_labels(
        results(),
        written.get("output"),
        form,
        top_k=top_k,
        rejects=predictor.options.rejects,
        classes=report.classes,
        query=reader.query_of(values),
    )
    log.info("%s", pile.summary(labelled, len(items), report.classes, written.get("output")))
    if groups:
        groups.write(written["groups"])
    if gallery:
        gallery.write(written["gallery"], notes, predictor.labelled)
        log.info("Open %s to see them.", written["gallery"])
    return labelled


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
