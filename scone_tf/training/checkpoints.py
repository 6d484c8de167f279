"""Saves and restores a stage's state, and keeps only the checkpoints that can still be needed."""

from collections.abc import Mapping, Sequence
from typing import Any

from scone_tf.core.errors import InputError
from scone_tf.layers import module
from scone_tf.storage.run_dir import StageDir
from scone_tf.system import files, tensor_file
from scone_tf.system.console import log
from scone_tf.training.selection import best_step, ranking


class Checkpoints:
    """Keeps the newest two, and whichever a run that continued from either might choose.

    Args:
        curve_smoothing: As for `best_step`; None if the stage ends with its last step.
    """

    def __init__(
        self,
        folder: StageDir,
        variables: Mapping[str, Any],
        validate_every: int,
        curve_smoothing: float | None,
        writes: bool,
    ) -> None:
        self._folder, self._variables, self._writes = folder, variables, writes
        self._validate_every, self._curve_smoothing = validate_every, curve_smoothing
        self._damaged: set[int] = set()

    def save(self, step: int, curve: Mapping[int, float]) -> None:
        if not self._writes:
            return
        progress = {"step": step, "curve": sorted(curve.items())}
        self._folder.write_checkpoint(step, module.snapshot(self._variables), progress)
        steps = [saved for saved in self._folder.checkpoint_steps() if saved <= step]
        self._damaged.discard(step)
        newest_two = [saved for saved in steps if saved not in self._damaged][-2:]
        needed = set(newest_two)
        if self._curve_smoothing is not None:
            for newest in newest_two:
                if regular := self.regular({s: value for s, value in curve.items() if s <= newest}):
                    needed.add(best_step(regular, self._curve_smoothing))
        for saved in set(steps) - needed:
            self._folder.checkpoint(saved).unlink()

    def regular(self, curve: Mapping[int, float]) -> dict[int, float]:
        """Drops the extra point at a stage's last step, which a longer run would not have."""
        return {step: value for step, value in curve.items() if step % self._validate_every == 0}

    def restore(self, step: int) -> dict[int, float]:
        """Loads the variables of a step, and returns the validation curve up to it."""
        arrays, progress = self._folder.read_checkpoint(step)
        path = self._folder.checkpoint(step)
        module.assign(self._variables, arrays, path)
        with files.fields_of(path):
            return {int(step): float(value) for step, value in progress["curve"]}

    def restore_newest(self) -> tuple[int, dict[int, float]] | None:
        """Loads the newest checkpoint that is whole, and returns its step and curve."""
        steps = self._folder.checkpoint_steps()
        return self._restore_first(steps[::-1], "an earlier one") if steps else None

    def restore_best(self, curve: Mapping[int, float]) -> int:
        """Loads the curve's peak, or if that is lost the best that is left. Returns its step."""
        kept, ranked = self._folder.checkpoint_steps(), ranking(curve, self._curve_smoothing or 0)
        if ranked[0] not in kept:
            log.warning("%s is missing; trying the next best.", self._folder.checkpoint(ranked[0]))
        return self._restore_first([step for step in ranked if step in kept], "the next best")[0]

    def _restore_first(self, steps: Sequence[int], other: str) -> tuple[int, dict[int, float]]:
        for step in steps:
            try:
                return step, self.restore(step)
            except tensor_file.DamagedFile:
                log.warning("%s is damaged; trying %s.", self._folder.checkpoint(step), other)
                self._damaged.add(step)
        raise InputError(
            f"Every checkpoint in {self._folder.path} is damaged. Restore one, or delete that "
            "folder to train this stage again."
        )
