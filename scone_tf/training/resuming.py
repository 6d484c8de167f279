"""Decides whether a command continues the run that is in its folder, and how."""

import dataclasses
from pathlib import Path

from scone_tf.core.errors import InputError
from scone_tf.data.spec import SPEC_FILE
from scone_tf.data.store import ClassStore
from scone_tf.devices.replicas import Replicas
from scone_tf.storage.run_dir import CODE_OF, STAGES, Computation, Manifest, RunDir
from scone_tf.training.recipe import Recipe

_STEPS = {"pretrain_steps", "finetune_steps", "Pretraining.steps", "Finetuning.steps"}
# These trade speed for memory, and a run that ran out of memory must be able to change them.
_FREE = {
    f"Hardware.{name}"
    for name in ("memory_gib", "chunk_size", "image_cache_gib", "disk_cache_gib", "xla")
}


def check_continues(folder: Path, old: Manifest, new: Manifest, flag: str = "--run_dir") -> None:
    """Raises, with the differences, unless `new` is `old` with as many steps or more."""
    # A name on one side only belongs to a part that differs, which its owner's setting shows.
    names = sorted((old.settings.keys() & new.settings.keys()) - _STEPS - _FREE)
    changes = [
        f"{name} has been edited"
        if name.startswith(CODE_OF)
        else f"{name}: {old.settings[name]} -> {new.settings[name]}"
        for name in names
        if old.settings[name] != new.settings[name]
    ]
    changes += [
        f"{stage}_steps: {old.steps[stage]} -> {new.steps[stage]} (steps can only grow)"
        for stage in STAGES
        if new.steps[stage] < old.steps[stage]
    ]
    if changes:
        raise InputError(
            f"{folder} holds a run with another configuration:\n  "
            + "\n  ".join(changes)
            + f"\nUndo the changes to continue that run, or choose a new {flag}. Its own recipe "
            f"is {RunDir(folder).config}."
        )


def check_records(folder: Path, old: Manifest, root: Path | None, flag: str = "--run_dir") -> None:
    """Raises if a source under `root` is not the one that the run used. It may be absent."""
    changes = []
    for name in sorted({*old.sources, *old.pixels}):
        is_generated = (RunDir(folder).generated_records / name).exists()
        if root is None or is_generated or not (root / name / SPEC_FILE).exists():
            continue
        store = ClassStore(root / name)
        if name in old.sources and store.spec.fingerprint() != old.sources[name]:
            changes.append(f"{store.folder}: its classes, splits or counts differ")
        elif name in old.pixels and store.pixels_id != old.pixels[name]:
            changes.append(f"{store.folder}: its images differ")
    if changes:
        raise InputError(
            f"{folder} holds a run on other records:\n  "
            + "\n  ".join(changes)
            + f"\nRestore the records to continue that run, or choose a new {flag}."
        )


def choose_computation(recipe: Recipe, old: Manifest | None, replicas: Replicas) -> Computation:
    """Settles what a recipe leaves open. A run that has begun keeps what it began with."""
    if old and old.computation:
        precision = old.computation.precision
        if recipe.hardware.precision == "auto" and precision not in replicas.precisions:
            raise InputError(
                f"This run began in {precision}, which this device lacks. Resume it on a device "
                "that has it. A new run with precision='float32' can move between any."
            )
        return dataclasses.replace(old.computation, replicas=replicas.count)
    stage, shards = recipe.finetuning, recipe.pretraining.shards
    per_update = stage.per_update
    if old:  # A run of format 1 filled every replica, and did not record how many there were.
        per_update, shards = replicas.passes(per_update) * replicas.count, replicas.count
    precision = recipe.hardware.resolved_precision(replicas)
    return Computation(precision, replicas.count, stage.episodes_per_update or per_update, shards)


def with_computation(recipe: Recipe, computation: Computation) -> Recipe:
    replace = dataclasses.replace
    return replace(
        recipe,
        hardware=replace(recipe.hardware, precision=computation.precision),
        pretraining=replace(recipe.pretraining, shards=computation.pretraining_shards),
        finetuning=replace(recipe.finetuning, episodes_per_update=computation.episodes_per_update),
    )
