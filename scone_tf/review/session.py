"""One run of the app: the store, the pile, and the threads that keep the findings up to date."""

import contextlib
import dataclasses
import functools
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.encoding.encoder import Encoder
from scone_tf.heads.base import Head
from scone_tf.items.item import Item, Items
from scone_tf.labelling.options import Options
from scone_tf.labelling.refitting import Refitter
from scone_tf.labelling.scorer import comparable
from scone_tf.review import learning
from scone_tf.review.findings import Assessment, Decided, Findings, Guesses, Labels
from scone_tf.review.merging import Import
from scone_tf.review.pile import Pile
from scone_tf.review.store import Outcome, Store
from scone_tf.system.console import log

_SECONDS_BETWEEN_ROUNDS = 2  # While images come in. A person's change starts a round at once.
_SECONDS_FOR_THE_PAGE = 0.3  # The page gets the processor to itself while it shows a result.
# Leaving examples out would slow the next refit, so it waits for a pause that grows with its cost.
_PAUSE_PER_EXAMPLE, _LONGEST_PAUSE = 0.001, 5


@dataclasses.dataclass(frozen=True)
class Inputs:
    """What the command has listed.

    Attributes:
        source: The folder, the table or the file of boxes under review, as an absolute path.
        rows: Those of `support`, with any guesses among them.
        others: All further paths that flags name. Nothing is sorted into those.
    """

    source: Path
    pile: Items
    support: Path | None
    rows: Sequence[Item]
    others: Sequence[Path]


class _Outdated(Exception):
    """The labels changed while something was being computed from them."""


class Session:
    """Any thread may call the methods.

    Attributes:
        files: How many files there are to read, of which `read` are done.
        last_import: What `--support` did at this start.
        error: Why the model cannot follow the labels, if it cannot.
    """

    def __init__(
        self, store: Store, inputs: Inputs, options: Options, encoder: Encoder, head: Head
    ) -> None:
        self.store, self.inputs, self.files, self.read = store, inputs, len(inputs.pile), 0
        size, source = encoder.feature_size, inputs.source
        vector_size = comparable(head, np.ones((1, size), np.float32)).shape[1]
        # A labelled file that has changed may take two rows.
        capacity = len(inputs.pile) + len(inputs.rows) + 2 * len(store.files)
        self.pile = Pile(source if source.is_dir() else source.parent, capacity, size, vector_size)
        self.refitter = Refitter(options, encoder, head, self.pile.features.read)
        self.last_import: Import | None = None
        self.error: str | None = None
        self._changed = threading.Condition()
        self._is_ready = self._is_closed = False
        self._version = self._waiting = 0
        self._failed: tuple | None = None  # The key of the labels that the `error` is about.
        self._decided = Decided.of(store, 0)
        self._labels: Labels | None = None
        self._guesses: Guesses | None = None
        self._assessment: Assessment | None = None
        self._findings: Findings | None = None
        self._threads = [
            threading.Thread(target=self._keep, args=[step], name=step.__name__, daemon=True)
            for step in (self._guess, self._assess)
        ]
        for thread in self._threads:
            thread.start()

    @contextlib.contextmanager
    def changing(self, *, is_ready: bool = False) -> Iterator[None]:
        """Keeps other threads out while the block changes the pile or the store."""
        with self._changed:
            yield
            self._is_ready |= is_ready
            self._decided = Decided.of(self.store, self._decided.revision + 1)
            self._labels = None
            self._announce()

    @contextlib.contextmanager
    def adding(self) -> Iterator[None]:
        """As `changing`, but only for the pile."""
        with self._changed:
            yield
            self._labels = None
            self._announce()

    def change(self, edit: Callable[[Store], Outcome], rows: Sequence[int] = ()) -> Outcome:
        """Makes a change, which is on the disk when this returns. It may label these `rows`."""
        with self.changing():
            self.store.note({self.pile.ids[row]: self.pile.stored_file(row) for row in rows})
            return edit(self.store)

    def ask_store(self, query: Callable[[Store], Any]) -> Any:
        """For what changes no label."""
        with self._changed:
            return query(self.store)

    def findings(self) -> Findings:
        with self._changed:
            self._labels = self._labels or Labels(
                self._decided, self.pile, self._is_ready, self.refitter.takes_untaught
            )
            self._findings = self._findings or Findings(
                self._version, self._labels, self._guesses, self._assessment
            )
            return self._findings

    def followed(self, seconds: float) -> Findings:
        """Waits at most so long for the head to follow the last change."""
        with self._changed:
            self._changed.wait_for(lambda: self.error or self.findings().is_followed, seconds)
            return self.findings()

    def settled(self) -> Findings:
        """Waits until the model has followed every label, and has judged itself on them."""

        def is_over() -> bool:
            found = self.findings()
            has_failed = self._failed == found.labels.key
            is_whole = found.is_rescored or not found.labels.is_ready
            return self._is_closed or has_failed or (found.is_assessed and is_whole)

        with self._changed:
            self._waiting += 1
            self._changed.notify_all()
            self._changed.wait_for(is_over)
            self._waiting -= 1
            if self._is_closed or self._failed == self.findings().labels.key:
                raise InputError(self.error or "The app is stopping. Start it again.")
            return self.findings()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()
        self.pile.features.close()

    def _announce(self) -> None:
        self._findings = None
        self._version += 1
        self._changed.notify_all()

    def _is_outdated(self, labels: Labels) -> bool:
        return self._is_closed or self.findings().labels.key != labels.key

    def _check(self, labels: Labels) -> None:
        if self._is_outdated(labels):
            raise _Outdated

    def _pause(self, labels: Labels, seconds: float) -> None:
        """Ends early if the labels change, or someone is waiting for the result."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_outdated(labels), seconds)

    def _keep(self, step: Callable[[Findings], None]) -> None:
        """Takes the step again whenever anything has changed."""
        seen = None
        while True:
            with self._changed:
                while not self._is_closed and self._version == seen:
                    self._changed.wait()
                if self._is_closed:
                    return
                found, seen = self.findings(), self._version
            try:
                if self._failed != found.labels.key:
                    step(found)
            except _Outdated:
                pass
            except Exception as error:  # The labels are safe, so the app goes on.
                if not isinstance(error, InputError):
                    log.error("%s", traceback.format_exc())
                with self._changed:
                    self.error = f"The model cannot follow your labels. {error}"
                    self._failed, self._guesses, self._assessment = found.labels.key, None, None
                    self._announce()

    def _guess(self, found: Findings) -> None:
        if found.is_rescored:
            return
        check = functools.partial(self._check, found.labels)
        for guesses in learning.guess(self.refitter, self.pile, found, check):
            with self._changed:
                self._guesses, self._failed, self.error = guesses, None, None
                if guesses.scorer is None:
                    self._assessment = None
                self._announce()
            if not guesses.is_whole:
                self._pause(found.labels, _SECONDS_FOR_THE_PAGE)
        if not found.labels.is_ready:
            self._pause(found.labels, _SECONDS_BETWEEN_ROUNDS)

    def _assess(self, found: Findings) -> None:
        guesses, labels = found.guesses, found.labels
        if found.is_assessed or not (found.is_followed and guesses and guesses.is_whole):
            return
        pause = _SECONDS_FOR_THE_PAGE + _PAUSE_PER_EXAMPLE * len(labels.examples)
        self._pause(labels, min(pause, _LONGEST_PAUSE))
        check = functools.partial(self._check, labels)
        check()
        assessment = learning.assess(self.refitter, self.pile, guesses, check)
        with self._changed:
            check()
            self._assessment = assessment
            self._announce()
