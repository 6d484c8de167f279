"""Runs a recipe: pre-training, fine-tuning, the choice of checkpoint, and the test.

  python -m scone_tf.train --gin_config=gin/demo.gin
  python -m scone_tf.train --gin_config=gin/scone_md.gin --records_root_dir=RECORDS

The same command again resumes the run, or prints its results if it has finished.
"""

import sys
from pathlib import Path
from typing import Any

from absl import flags

from scone_tf.evaluation.tables import accuracy_table
from scone_tf.system import cli, runtime

_OVERRIDES = ("train_sources", "valid_sources", "test_sources", "init_from", "seed")


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_multi_string(
        "gin_config", [], "A recipe, such as gin/demo.gin; then any parts.", **own
    )
    flags.DEFINE_multi_string("gin_bindings", [], "A binding, such as 'finetune_steps=200'.", **own)
    cli.define_records_flag(values)
    flags.DEFINE_string("run_dir", None, "Where the run is kept; else runs/<recipe>.", **own)
    for split in ("train", "valid", "test"):
        flags.DEFINE_list(
            f"{split}_sources", None, f"Replaces the recipe's {split} sources.", **own
        )
    flags.DEFINE_string("init_from", None, "A run or a model that replaces pre-training.", **own)
    flags.DEFINE_integer("seed", None, "Of the weights and all episodes; else 0.", 0, **own)
    flags.DEFINE_integer("profile_steps", 0, "Steps of each stage to profile.", 0, **own)


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    cli.refuse_arguments(arguments)
    cli.require(values, "gin_config")
    runtime.start_tensorflow()
    from scone_tf import config
    from scone_tf.devices.replicas import Replicas
    from scone_tf.training.run import run

    replicas = Replicas()
    overrides = {name: values[name].value for name in _OVERRIDES if values[name].value is not None}
    configured = config.load(values.gin_config, values.gin_bindings, overrides)
    folder = Path(values.run_dir or Path("runs") / Path(values.gin_config[0]).stem).expanduser()
    with replicas.explaining_failures(), runtime.writing_to(folder):
        rows = run(configured, folder, cli.records_root(values), replicas, values.profile_steps)
    if replicas.is_chief:
        print(accuracy_table(rows))


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
