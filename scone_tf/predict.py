"""Labels images from a few examples of each class.

  python -m scone_tf.predict --support=examples/ --query=photos/
  python -m scone_tf.predict --support=examples/ --query=photos/ --output=labels.csv \\
      --gallery=labels.html --top_k=3 --unknown --save=classifier.safetensors
  python -m scone_tf.predict --classifier=classifier.safetensors --query=photo.jpg

examples/ has one folder per class, such as examples/cat/1.jpg. A table of paths and labels works
too, such as a corrected output. The first run downloads the model.
"""

import sys
from typing import Any

from absl import flags

from scone_tf.labelling import command, outputs, rows, sorting
from scone_tf.system import cli, console
from scone_tf.system.console import log


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string("query", None, "An image, or a folder of images at any depth.", **own)
    command.define_flags(values)
    command.define_tuning_flags(values)
    flags.DEFINE_string(
        "output", None, "A .csv or .jsonl file. The default is standard output.", **own
    )
    flags.DEFINE_enum(
        "format", None, rows.FORMATS, "The default follows --output's ending, or is csv.", **own
    )
    flags.DEFINE_integer("top_k", 1, "How many classes to list for each image.", 1, **own)
    flags.DEFINE_string("gallery", None, "An HTML file that shows the images by label.", **own)
    flags.DEFINE_string("save", None, "A file for the classifier, for --classifier.", **own)
    flags.DEFINE_string("sort_into", None, "A folder to fill with one folder per label.", **own)
    flags.DEFINE_enum("sort_mode", "link", sorting.MODES, "Whether to link or to copy.", **own)


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    cli.refuse_arguments(arguments)
    command.check_flags(values)
    if not values.save or values.output or values.gallery or values.sort_into:
        cli.require(values, "query")
    form = rows.choose_format(command.path_of(values.output), values.format)
    written = command.checked_outputs(values, "output", "gallery", "save")
    query, destination = command.path_of(values.query), command.path_of(values.sort_into)
    paths = command.queries(values, written) if query else []
    labels = command.read_support(values)
    if destination:
        sorting.check_destination(destination, command.inputs(values), "--sort_into")

    with outputs.claimed(written.values()):
        is_one_image = query and query.is_file() and not (labels or values.save)
        if is_one_image and (saved := command.load_quickly(values)):
            notes, job = command.describe(saved), saved.job()
        else:
            classifier = command.build(values, labels)
            notes = command.describe(classifier)
            if "save" in written:
                classifier.save(written["save"])
                log.info("Saved the classifier in %s.", written["save"])
            from scone_tf.labelling.classifier import job_of  # Late, since it imports TensorFlow.

            job = job_of(classifier, labels.of_no_class if labels else [])
        if query is None:
            return
        gallery = job.gallery(query if query.is_dir() else query.parent) if values.gallery else None
        labelled = job.label(paths, written.get("output"), form, values.top_k, gallery)
        if gallery:
            gallery.write(written["gallery"], notes, job.example_files())
            log.info("Open %s to see them.", written["gallery"])
    if destination:
        for path in sorting.sort_into(destination, labelled, values.sort_mode):
            log.warning("Could not sort %s, which has vanished.", console.printable(path))
        log.info("Sorted them into %s.", destination)


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
