"""Tests a model on episodes.

  python -m scone_tf.evaluate --model=runs/scone_small --sources=omniglot,caltech101
  python -m scone_tf.evaluate --model=runs/scone_small --sources=quickdraw --way=5 --shots=1,5,20
  python -m scone_tf.evaluate --model=runs/scone_small --head=WhitenedHead

Without --way and --shots, the episodes are Meta-Dataset's: variable in way and imbalanced in shot.
"""

import sys
from typing import Any

from absl import flags

from scone_tf import api
from scone_tf.core import wording
from scone_tf.core.errors import InputError
from scone_tf.data.spec import SPLITS
from scone_tf.encoding import cache
from scone_tf.system import cli

_PASSED_ON = (
    "sources", "split", "episodes", "way", "queries", "min_images_per_class", "seed", "precision",
    "head", "gin_config", "phrase", "image_size", "name", "output",
)  # fmt: skip


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string(
        "model",
        None,
        "A run folder, a model file, public weights, or a preset such as fast.",
        **own,
    )
    cli.define_records_flag(values)
    flags.DEFINE_list(
        "sources", None, "The sources to test on. The default is all that have the split.", **own
    )
    flags.DEFINE_enum("split", "test", SPLITS, "The split whose classes are used.", **own)
    flags.DEFINE_integer(
        "episodes", 600, "How many episodes to test for each source and shot.", 1, **own
    )
    flags.DEFINE_integer("way", None, "Classes per episode. Ignores class hierarchies.", 2, **own)
    flags.DEFINE_list("shots", [], "Support images per class; one test for each.", **own)
    flags.DEFINE_integer(
        "queries", None, "Query images per class. The default is up to 10.", 1, **own
    )
    flags.DEFINE_integer("min_images_per_class", 0, "Leave smaller classes out.", 0, **own)
    flags.DEFINE_integer("seed", 0, "The random seed for the episodes.", 0, **own)
    flags.DEFINE_string(
        "precision", "auto", "auto, float32, mixed_bfloat16 or mixed_float16.", **own
    )
    flags.DEFINE_string(
        "head", None, "Test the weights under this head, such as WhitenedHead.", **own
    )
    flags.DEFINE_multi_string(
        "gin_config", [], "Test the weights under this gin part's learner.", **own
    )
    flags.DEFINE_multi_string(
        "gin_bindings", [], "Changes a setting of the learner, as in 'Maml.inner_steps=10'.", **own
    )
    flags.DEFINE_string(
        "phrase", wording.DEFAULT_PHRASE, "For a head that reads names; {} is the class.", **own
    )
    flags.DEFINE_integer("image_size", None, "Replaces the model's image size.", 1, **own)
    flags.DEFINE_bool(
        "cache", True, "Keep the features for further tests. --nocache does not.", **own
    )
    flags.DEFINE_string("name", None, "The method's name in reports.", **own)
    flags.DEFINE_string("output", None, "A JSON file for the results.", **own)


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    cli.refuse_arguments(arguments)
    cli.require(values, "model")
    if not all(shot.isdecimal() for shot in values.shots):
        raise InputError(f"--shots is {','.join(values.shots)}. Give whole numbers, as in 1,5,20.")
    rows = api.evaluate_model(
        values.model,
        values.records_root_dir,
        shots=[int(shot) for shot in values.shots],
        bindings=values.gin_bindings,
        cache=cache.default_folder() if values.cache else None,
        **{name: getattr(values, name) for name in _PASSED_ON},
    )
    api.print_results(rows)


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
