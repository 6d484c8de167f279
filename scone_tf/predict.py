"""Labels images from a few examples of each class.

  python -m scone_tf.predict --support=examples/ --query=photos/
  python -m scone_tf.predict --support=examples/ --query=photos/ --output=labels.csv \\
      --gallery=labels.html --top_k=3 --unknown --save=classifier.safetensors
  python -m scone_tf.predict --classifier=classifier.safetensors --query=photo.jpg

examples/ has one folder per class, such as examples/cat/1.jpg. The first run downloads the model.
"""

import sys
from pathlib import Path
from typing import Any

from absl import flags

from scone_tf.core.errors import InputError
from scone_tf.inference import command, folders, labelling, rows
from scone_tf.inference.gallery import Gallery
from scone_tf.system import cli, files
from scone_tf.system.console import log


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string("query", None, "An image, or a folder of images at any depth.", **own)
    command.define_flags(values)
    flags.DEFINE_string("output", None, "A .csv or .jsonl file; else standard output.", **own)
    flags.DEFINE_enum("format", None, rows.FORMATS, "Else by --output's ending, or csv.", **own)
    flags.DEFINE_integer("top_k", 1, "How many classes to list for each image.", 1, **own)
    flags.DEFINE_string("gallery", None, "An HTML file that shows the images by label.", **own)
    flags.DEFINE_string("save", None, "A file for the classifier, for --classifier.", **own)


def _check_outputs(values: flags.FlagValues) -> dict[str, Path]:
    taken = {command.path_of(values[name].value) for name in ("query", "model", "classifier")}
    taken = {path.resolve() for path in taken if path}
    outputs = {}
    for name in ("output", "gallery", "save"):
        if path := command.path_of(values[name].value):
            if path.resolve() in taken:
                raise InputError(f"Another flag names {path} too. Give --{name} a file of its own.")
            files.check_output_file(path, f"--{name}")
            taken.add(path.resolve())
            outputs[name] = path
    return outputs


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    cli.refuse_arguments(arguments)
    command.check_flags(values)
    if not values.save or values.output or values.gallery:
        cli.require(values, "query")
    form = rows.choose_format(command.path_of(values.output), values.format)
    outputs, query = _check_outputs(values), command.path_of(values.query)
    paths = folders.queries(query, outputs.values()) if query else []

    classifier, notes = command.build(values)
    if "save" in outputs:
        classifier.save(outputs["save"])
        log.info("Saved the classifier in %s.", outputs["save"])
    if query:
        root = query if query.is_dir() else query.parent
        gallery = Gallery(classifier.classes_.tolist(), root) if values.gallery else None
        labelling.label(classifier, paths, outputs.get("output"), form, values.top_k, gallery)
        if gallery:
            support = command.path_of(values.support)
            gallery.write(
                outputs["gallery"], notes, folders.class_folders(support) if support else {}
            )
            log.info("Open %s to see them.", outputs["gallery"])


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
