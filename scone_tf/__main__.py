"""Few-shot image classification. `scone COMMAND` is `python -m scone_tf.COMMAND`.

Usage: scone COMMAND [--help | FLAGS]

  samples    Draw sample images to try the other commands on.
  predict    Label images from a few examples of each class.
  review     Label a pile of images in the browser, with the model's help.
  audit      Measure how right a table's labels are, from a random sample.
  suggest    Name the images most worth labelling next, and doubtful examples.
  embed      Write the features of images, or clear their cache.
  export     Write a classifier as a SavedModel or a LiteRT file.
  data_prep  Convert images into records, or verify records.
  train      Run a recipe: pre-training, fine-tuning and the test.
  evaluate   Test a model on episodes.
  study      Run every method of one of the papers' tables.
  report     Make tables and figures from results.
  share      Write a trained model as a folder with a model card.

For a first look:
  scone samples
  scone predict --support=samples/examples --query=samples/photos
"""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from types import ModuleType

import scone_tf
from scone_tf.core.errors import suggestion
from scone_tf.system import cli

COMMANDS = (
    "samples", "predict", "review", "audit", "suggest", "embed", "export",
    "data_prep", "train", "evaluate", "study", "report", "share",
)  # fmt: skip


def command_module(name: str) -> ModuleType:
    if name == "review":
        return importlib.import_module("scone_tf.review.__main__")
    if name != "data_prep":
        return importlib.import_module(f"scone_tf.{name}")
    # Only an installed package has the folder data_prep/ inside it.
    if importlib.util.find_spec("scone_tf.data_prep"):
        return importlib.import_module("scone_tf.data_prep.__main__")
    return importlib.import_module("data_prep.__main__")


def main(argv: Sequence[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help", "--version"):
        print(f"scone_tf {scone_tf.__version__}" if name == "--version" else __doc__.strip())
        return 0
    if name not in COMMANDS:
        hint = suggestion(name, COMMANDS) or f" Use one of {', '.join(COMMANDS)}."
        print(f"Error: There is no command {name!r}.{hint}", file=sys.stderr)
        return 2
    command = command_module(name)
    return cli.run(command.main, command.define_flags, str(command.__doc__), rest)


if __name__ == "__main__":
    sys.exit(main())
