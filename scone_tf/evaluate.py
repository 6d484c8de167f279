"""Tests a model on episodes.

  python -m scone_tf.evaluate --model=runs/scone_small --sources=omniglot,caltech101
  python -m scone_tf.evaluate --model=runs/scone_small --sources=quickdraw --way=5 --shots=1,5,20

Without --way and --shots, the episodes are Meta-Dataset's: variable in way and imbalanced in shot.
"""

import sys
from pathlib import Path
from typing import Any

from absl import flags

from scone_tf.core.errors import InputError
from scone_tf.data import store
from scone_tf.data.episode_config import EpisodeConfig
from scone_tf.data.spec import SPLITS
from scone_tf.evaluation.results import write_results
from scone_tf.evaluation.tables import accuracy_table
from scone_tf.system import cli, files, runtime
from scone_tf.system.console import log


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string("model", None, "A run folder, or a model file.", **own)
    cli.define_records_flag(values)
    flags.DEFINE_list("sources", None, "The sources to test on; else all with the split.", **own)
    flags.DEFINE_enum("split", "test", SPLITS, "Whose classes to use.", **own)
    flags.DEFINE_integer("episodes", 600, "Per source and shot.", 1, **own)
    flags.DEFINE_integer("way", None, "Classes per episode. Ignores class hierarchies.", 2, **own)
    flags.DEFINE_list("shots", [], "Support images per class; one test for each.", **own)
    flags.DEFINE_integer("queries", None, "Query images per class; else up to 10.", 1, **own)
    flags.DEFINE_integer("min_images_per_class", 0, "Leave smaller classes out.", 0, **own)
    flags.DEFINE_integer("seed", 0, "Of the episodes.", 0, **own)
    flags.DEFINE_string(
        "precision", "auto", "auto, float32, mixed_bfloat16 or mixed_float16.", **own
    )
    flags.DEFINE_string("output", None, "A JSON file for the results.", **own)


def _open_sources(values: flags.FlagValues) -> list[store.ClassStore]:
    root = cli.require_records_root(values)
    if values.sources:
        return list(store.open_sources(root, values.sources).values())
    stores = store.open_sources(root, store.list_sources(root)).values()
    if with_split := [each for each in stores if each.spec.classes(values.split)]:
        return with_split
    raise InputError(f"No source in {root} has a {values.split} split. Check --records_root_dir.")


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    cli.refuse_arguments(arguments)
    cli.require(values, "model")
    if not all(shot.isdecimal() for shot in values.shots):
        raise InputError(f"--shots is {','.join(values.shots)}. Give whole numbers, as in 1,5,20.")
    config = EpisodeConfig(
        way=values.way, queries=values.queries, min_images_per_class=values.min_images_per_class,
        max_support=max(500, values.way or 0),
    )  # fmt: skip
    stores = _open_sources(values)
    output = Path(values.output).expanduser() if values.output else None
    if output:
        files.check_output_file(output, "--output")

    runtime.start_tensorflow()
    from scone_tf.data.pipeline import Reader
    from scone_tf.devices import hardware
    from scone_tf.devices.replicas import Replicas
    from scone_tf.evaluation import testing
    from scone_tf.evaluation.scoring import Evaluator
    from scone_tf.storage import model_store

    replicas, machine = Replicas(), hardware.Hardware(values.precision)
    shots = [int(shot) for shot in values.shots]
    tasks = testing.make_tasks(stores, values.split, config, values.episodes, values.seed, shots)
    with replicas.scope():
        model = model_store.load(values.model)
    learner = model.learner
    learner.check_way(values.way, f"Pass --way={learner.fixed_way}.")
    learner.set_execution(machine.execution(learner.embedder, replicas))
    log.info(
        "Device: %s. Precision: %s.",
        hardware.describe(replicas),
        machine.resolved_precision(replicas),
    )
    testing.log_sampling(task.sampler for task in tasks)
    testing.warn_of_overlap(model.origin, tasks)
    reader = Reader(learner.preprocessing, int(machine.image_cache_gib * hardware.GIB))
    evaluator = Evaluator(learner, reader, replicas)
    rows = []
    for task in tasks:
        with replicas.explaining_failures():
            rows.append(testing.run_test(evaluator, task, testing.describe_test(model, task)))
        if output and replicas.is_chief:
            write_results(output, rows)  # After each row, so that an interruption loses little.
    if replicas.is_chief:
        print(accuracy_table(rows))


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
