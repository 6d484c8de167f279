"""Writes a trained model as a folder with a model card, ready for the Hugging Face Hub.

  python -m scone_tf.share --model=runs/scone_small --output=my_model

It uploads nothing. Once you have uploaded the folder, every --model takes hf://owner/name.
"""

import sys

from absl import flags

from scone_tf import api
from scone_tf.system import cli


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("model", None, "A run folder or a model file.", flag_values=values)
    flags.DEFINE_string("output", None, "A folder that holds no model yet.", flag_values=values)


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    cli.refuse_arguments(arguments)
    cli.require(values, "model", "output")
    api.share_model(values.model, values.output)


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
