"""Runs a recipe: pre-training, fine-tuning, the choice of checkpoint, and the test.

  python -m scone_tf.train --gin_config=gin/demo.gin
  python -m scone_tf.train --gin_config=gin/scone_md.gin --records_root_dir=RECORDS

The same command again resumes the run, or prints its results if it has finished.
"""

import sys
from typing import Any

from absl import flags

from scone_tf import api
from scone_tf.system import cli

_PASSED_ON = (
    "run_dir", "train_sources", "valid_sources", "test_sources", "init_from", "seed",
    "profile_steps",
)  # fmt: skip


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_multi_string(
        "gin_config", [], "A recipe, such as gin/demo.gin; then any parts.", **own
    )
    flags.DEFINE_multi_string("gin_bindings", [], "A binding, such as 'finetune_steps=200'.", **own)
    cli.define_records_flag(values)
    flags.DEFINE_string(
        "run_dir", None, "Where the run is kept. The default is runs/<recipe>.", **own
    )
    for split in ("train", "valid", "test"):
        flags.DEFINE_list(
            f"{split}_sources", None, f"Replaces the recipe's {split} sources.", **own
        )
    flags.DEFINE_string("init_from", None, "A run or a model that replaces pre-training.", **own)
    flags.DEFINE_integer(
        "seed",
        None,
        "The random seed for the weights and the episodes. The default is 0.",
        0,
        **own,
    )
    flags.DEFINE_integer("profile_steps", 0, "How many steps of each stage to profile.", 0, **own)


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    cli.refuse_arguments(arguments)
    cli.require(values, "gin_config")
    rows = api.train_model(
        values.gin_config,
        values.records_root_dir,
        bindings=values.gin_bindings,
        **{name: getattr(values, name) for name in _PASSED_ON},
    )
    api.print_results(rows)


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
