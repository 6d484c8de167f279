"""Carries out a study's runs one after another, or lists them for a scheduler."""

import collections
import dataclasses
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from scone_tf.core.errors import InputError
from scone_tf.studies.definition import Method
from scone_tf.studies.folder import StudyFolder
from scone_tf.studies.plan import Run
from scone_tf.system import interrupts
from scone_tf.system.console import log, printable
from scone_tf.training.run_data import RunData

_TRAIN = ("-m", "scone_tf.train")


def train_in_new_process(flags: Sequence[str]) -> int:
    """Each run gets the device to itself, and leaves no traced graphs behind."""
    # In its own session, a terminal's Ctrl-C reaches it once, through us. Twice would not save.
    command = [sys.executable, *_TRAIN, *flags]
    with subprocess.Popen(command, stdout=sys.stderr, start_new_session=True) as child:
        try:
            return child.wait()
        except interrupts.Interrupted as stop:
            if os.name == "posix":  # Windows has no sessions, so its console has told the run.
                child.send_signal(stop.number)
            child.wait()
            raise


@dataclasses.dataclass(frozen=True)
class Runner:
    """`methods` are those that the user asked for; what they build on is run as needed."""

    folder: StudyFolder
    methods: Sequence[Method]
    records_root: Path | None

    def check(self, with_records: bool) -> None:
        """Meets each method's mistakes before the first run starts."""
        for method in self.methods:
            for run in self.folder.plan.runs(method)[:1]:
                try:
                    recipe = self.folder.arguments(run, {}).load().recipe
                    if with_records and not (recipe.generate_glyphs or self.folder.rows(run)):
                        RunData(recipe, self.records_root, trains=True)
                except InputError as error:
                    raise InputError(f"In {method.name!r}: {error}") from None
        self.folder.check_records(self.records_root)

    def run_all(self) -> None:
        for method in self.methods:
            self._finish(method)

    def commands(self) -> Iterator[str]:
        """Shell lines for the unfinished runs, in waves that each need only the earlier ones."""
        waves: dict[Run, int] = {}
        waiting = [m.name for m in self._needed() if not self._schedule(m, waves)]
        by_wave = collections.defaultdict(list)
        for run, wave in waves.items():
            by_wave[wave].append(shlex.join(["python", *_TRAIN, *self._flags(run)]))
        for wave, lines in sorted(by_wave.items()):
            yield f"# Wave {wave}: {len(lines)} to run, in any order or all at once."
            yield from lines
        for name in waiting:
            yield printable(f"# {name} waits for a choice among those. Then list the runs again.")

    def _needed(self) -> list[Method]:
        study, names = self.folder.plan.study, {method.name for method in self.methods}
        for method in reversed(study.methods):
            if method.name in names:
                names |= {*method.parents, *(m.name for m in study.rivals(method))}
        return [method for method in study.methods if method.name in names]

    def _schedule(self, method: Method, waves: dict[Run, int]) -> bool:
        """Returns False if the method's runs are not yet known."""

        def wave(run: Run) -> int:
            if run not in waves:
                parents = (self.folder.parents(run) or {}).values()
                needed = [each for each in parents if not self.folder.has_model(each)]
                waves[run] = 1 + max(map(wave, needed), default=0)
            return waves[run]

        for run in self.folder.plan.runs(method):
            if self.folder.parents(run) is None:
                return False
            if not self.folder.rows(run):
                wave(run)
        return True

    def _finish(self, method: Method) -> None:
        study = self.folder.plan.study
        for other in (*map(study.method, method.parents), *study.rivals(method)):
            self._finish(other)
        for run in self.folder.plan.runs(method):
            if not self.folder.rows(run):
                self._train(run)
                self.folder.rows(run)  # Keeps the results at once.

    def _train(self, run: Run) -> None:
        for parent in (self.folder.parents(run) or {}).values():
            if not self.folder.has_model(parent):
                self._train(parent)
        log.info("Run %s.", run.name)
        if status := train_in_new_process(self._flags(run)):
            if status - 128 in (signal.SIGINT, signal.SIGTERM):
                raise interrupts.Interrupted(status - 128)
            raise InputError(
                f"The run {run.name} ended with status {status}; its log is above. The same "
                "command continues the study, and --only leaves a method out."
            )

    def _flags(self, run: Run) -> list[str]:
        flags = self.folder.arguments(run, self.folder.parents(run) or {}).flags()
        records = (
            [f"--records_root_dir={self.records_root.absolute()}"] if self.records_root else []
        )
        return [*flags, *records, f"--run_dir={self.folder.run_dir(run).path}"]
