"""The training loop. It knows nothing of the learner's kind."""

import dataclasses
import signal
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.core.errors import InputError
from scone_tf.data.examples import iterate
from scone_tf.devices.replicas import Replicas
from scone_tf.system import interrupts
from scone_tf.system.console import log
from scone_tf.training.checkpoints import Checkpoints
from scone_tf.training.monitor import Monitor
from scone_tf.training.recipe import Stage
from scone_tf.training.step import Step

# Float16 may need 15 halvings of its loss scale before the first good step.
MAX_SKIPPED_IN_A_ROW = 20


@dataclasses.dataclass
class Trainer:
    """Runs one stage to its last step, from its newest checkpoint if it has one.

    Attributes:
        data: Maps a dataset of numbers to their episodes or batches.
        per_update: Elements in an update, however many replicas share them.
        validate: Maps the step to each source's accuracy; None for no validation.
        begin: Called before step 1, unless the stage resumes.
        has_stalled: Says from the validation curve whether to end the stage early.
    """

    title: str
    stage: Stage
    step: Step
    data: Callable[[tf.data.Dataset], tf.data.Dataset]
    per_update: int
    replicas: Replicas
    checkpoints: Checkpoints
    monitor: Monitor
    validate: Callable[[int], Mapping[str, float]] | None
    validate_every: int
    checkpoint_every: int
    log_every: int
    validate_at_start: bool = False
    begin: Callable[[], None] = lambda: None
    has_stalled: Callable[[Mapping[int, float]], bool] = lambda _: False

    def run(self) -> dict[int, float]:
        """Returns the validation curve: step -> accuracy, averaged over the sources."""
        self._resume()
        dataset = self.replicas.feed(self.data, self._done * self.per_update, self.per_update)
        self.step.prepare(dataset.element_spec)
        elements = iterate(dataset)
        with self.monitor.running(self.title, self._done, self.stage.steps):
            try:
                self._loop(elements)
            except interrupts.Interrupted:
                self._save_if_sound()
                log.info("Saved at step %d. The same command continues from there.", self._saved)
                raise
        return self._curve

    def _resume(self) -> None:
        self.replicas.sum_over_workers()  # The chief has finished preparing the folder.
        restored = self.checkpoints.restore_newest()
        self._done, self._curve = restored or (0, {})
        self._saved = self._done
        if self.replicas.sum_over_workers(self._done) != self._done * self.replicas.workers:
            raise InputError("The workers see different checkpoints. Start all of them again.")
        if not restored:
            self.begin()
        elif self._done < self.stage.steps:
            log.info("%s resumes at step %d.", self.title, self._done)
            self._curve = self.checkpoints.regular(self._curve)

    def _loop(self, elements: Iterator[Any]) -> None:
        if self._done == 0 or self._validation_is_due():
            self._validate_and_save()
        while self._done < self.stage.steps:
            if self.has_stalled(self._curve):
                log.info(
                    "%s ends at step %d: validation no longer improves.", self.title, self._done
                )
                return
            # Workers can stop only where they agree to, which is at the end of a stretch.
            with interrupts.deferred():
                self._update(elements)
                while not self._stretch_has_ended():
                    self._update(elements)
                self._report()
                if (
                    self.replicas.sum_over_workers(interrupts.pending())
                    and not interrupts.pending()
                ):
                    raise interrupts.Interrupted(signal.SIGTERM)
            if self._validation_is_due():
                self._validate_and_save()
            elif self._is_multiple_of(self.checkpoint_every):
                self._save_if_sound()

    def _update(self, elements: Iterator[Any]) -> None:
        passes = range(self.replicas.passes(self.per_update))
        with self.monitor.stepping():
            taken = (self.monitor.timed_next(elements) for _ in passes)
            self.monitor.record(self.step(taken, self.stage.rate(self._done), self.per_update))
        self._done += 1

    def _is_multiple_of(self, *intervals: int) -> bool:
        return self._done == self.stage.steps or any(self._done % n == 0 for n in intervals)

    def _stretch_has_ended(self) -> bool:
        if self.replicas.workers == 1 and interrupts.pending():
            return True
        return self._is_multiple_of(self.log_every, self.validate_every, self.checkpoint_every)

    def _report(self) -> None:
        rate, skipped = self.stage.rate(self._done - 1), int(self.step.skipped.numpy())
        self.monitor.flush(self._done, learning_rate=rate, skipped_steps=skipped)
        in_a_row = int(self.step.skipped_in_a_row.numpy())
        # In a short stage there is no time to wait and see.
        ends_badly = self._done == self.stage.steps and in_a_row > self._done // 2
        if in_a_row >= MAX_SKIPPED_IN_A_ROW or (ends_badly and self.step.loss_scale_is_settled()):
            raise InputError(
                f"{self.title} stopped at step {self._done}: the loss or its gradient was not "
                f"finite (NaN or infinite) {in_a_row} times in a row. The checkpoint of step "
                f"{self._saved} is kept. In a new run, lower the learning rate or use "
                "precision='float32'."
            )

    def _validation_is_due(self) -> bool:
        if self.validate is None or self._done in self._curve:
            return False
        return self._is_multiple_of(self.validate_every) if self._done else self.validate_at_start

    def _validate_and_save(self) -> None:
        # Weights that no longer train can still give finite logits. One skip is routine in float16.
        if self._done < self.stage.steps and self.step.skipped_in_a_row.numpy() > 1:
            return
        if self.validate and self._validation_is_due():
            by_source = self.validate(self._done)
            mean = float(np.mean(list(by_source.values())))
            scalars = {f"valid/{source}": value for source, value in by_source.items()}
            self.monitor.scalars(self._done, {**scalars, "valid_mean/accuracy": mean})
            listed = ", ".join(f"{source} {value:.2f}" for source, value in by_source.items())
            log.info("Step %d, validation: %s", self._done, listed)
            if not np.isfinite(mean):  # Such weights must neither be chosen nor replace good ones.
                if self._done == self.stage.steps:
                    raise InputError(
                        f"{self.title} ended with logits that are not finite. The checkpoint of "
                        f"step {self._saved} is kept. In a new run, lower the learning rate."
                    )
                return
            self._curve[self._done] = mean
        self._save()

    def _save_if_sound(self) -> None:
        """While updates are being skipped, a checkpoint could push the last good one out."""
        if self._done == self.stage.steps or not self.step.skipped_in_a_row.numpy():
            self._save()

    def _save(self) -> None:
        with interrupts.deferred():
            self.checkpoints.save(self._done, self._curve)
            self._saved = self._done
