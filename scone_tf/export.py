"""Writes a classifier that runs without this package, and answers as `predict` does.

python -m scone_tf.export --support=examples/ --output=served/
python -m scone_tf.export --support=examples/ --output=classifier.tflite
"""

import sys
from typing import Any

from absl import flags

from scone_tf.labelling import command, options
from scone_tf.system import cli, files
from scone_tf.system.console import log


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    command.define_flags(values, *options.OF_NAMES, *options.OF_UNKNOWN)
    flags.DEFINE_string("output", None, "A SavedModel's folder, or a LiteRT file.", **own)
    flags.DEFINE_string(
        "format", None, "savedmodel or litert; else litert if --output ends in .tflite.", **own
    )


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    cli.refuse_arguments(arguments)
    command.check_flags(values)
    cli.require(values, "output")
    path = files.user_path(values.output, "--output")
    form = options.export_format(path, values.format)
    rows, _ = command.read_inputs(values, {})
    fitted = command.fit(values, rows)
    command.describe(fitted.options, fitted.report)
    log.info("Exporting.")
    fitted.export(path, form)
    log.info("Wrote %s.", path)


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
