"""Decides whether a command continues the run that is in its folder."""

from pathlib import Path

from scone_tf.core.errors import InputError
from scone_tf.storage.run_dir import STAGES, Manifest

CODE_OF = "the code of "  # With a class name, the setting that holds its fingerprint.
_STEPS = {"pretrain_steps", "finetune_steps", "Pretraining.steps", "Finetuning.steps"}
# These trade speed for memory, and a run that ran out of memory must be able to change them.
_FREE = {
    f"Hardware.{name}"
    for name in ("memory_gib", "chunk_size", "image_cache_gib", "disk_cache_gib", "xla")
}


def keeps_full_validation(old: Manifest) -> list[str]:
    """The stages whose curve began on all validation episodes, and so must go on with them.

    Runs from before `curve_episodes` are among them, though their recipes now set it.
    """
    stages = ("Pretraining", "Finetuning")
    return [name for name in stages if old.settings.get(f"{name}.curve_episodes", "None") == "None"]


def check_continues(folder: Path, old: Manifest, new: Manifest, flag: str = "--run_dir") -> None:
    """Raises, with the differences, unless `new` is `old` with as many steps or more."""
    # A name on one side only belongs to a part that differs, or to another release's defaults.
    kept = {f"{stage}.curve_episodes" for stage in keeps_full_validation(old)}
    names = sorted(old.settings.keys() & new.settings.keys() - _STEPS - _FREE - kept)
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
    changes += [
        f"the records of {source}: their classes, splits or counts differ"
        for source in sorted(old.sources.keys() & new.sources.keys())
        if old.sources[source] != new.sources[source]
    ]
    if changes:
        raise InputError(
            f"{folder} holds a run with another configuration:\n  "
            + "\n  ".join(changes)
            + f"\nUndo the changes to continue that run, or choose a new {flag}."
        )
