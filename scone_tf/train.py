"""Runs a recipe: pre-training, fine-tuning, the choice of checkpoint, and the test.

  python -m scone_tf.train --gin_config=gin/demo.gin
  python -m scone_tf.train --gin_config=gin/scone_md.gin --records_root_dir=RECORDS

The same command again resumes the run, or prints its results if it has finished.
"""

import shlex
import sys
from collections.abc import Mapping
from typing import Any

from absl import flags

from scone_tf import api
from scone_tf.core.errors import InputError
from scone_tf.data.store import MissingSources
from scone_tf.system import cli

_PASSED_ON = (
    "run_dir", "train_sources", "valid_sources", "test_sources", "init_from", "seed",
    "profile_steps", "dry_run",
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
    flags.DEFINE_boolean(
        "dry_run", False, "Check the run and print how long it would take here, then stop.", **own
    )


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    cli.refuse_arguments(arguments)
    cli.require(values, "gin_config")
    try:
        rows = api.train_model(
            values.gin_config,
            values.records_root_dir,
            bindings=values.gin_bindings,
            **{name: getattr(values, name) for name in _PASSED_ON},
        )
    except MissingSources as error:
        command = _command(values, error.flags)
        raise InputError(f"{error.message}\nThis command runs without them:\n  {command}") from None
    if not values.dry_run:
        api.print_results(rows)
    elif rows:
        from scone_tf.training import plan

        print(plan.describe(rows))


def _command(values: flags.FlagValues, replaced: Mapping[str, str]) -> str:
    """The command as it was given, but with some flags replaced."""
    words = ["python", "-m", "scone_tf.train"]
    for name in values:
        flag = values[name]
        if name in replaced:
            words.append(f"--{name}={replaced[name]}")
        elif flag.present and isinstance(flag, flags.MultiFlag):
            words += [f"--{name}={value}" for value in flag.value or ()]
        elif flag.present:
            value = ",".join(flag.value) if isinstance(flag.value, list) else flag.value
            words.append(f"--{name}={value}")
    return shlex.join(words)


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
