"""One run of the app: the store, the pile, and a thread that keeps the findings up to date."""

import contextlib
import threading
import traceback
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.review.findings import UNLABELLED, Findings, Labels
from scone_tf.review.pile import Pile
from scone_tf.review.store import Outcome, Store
from scone_tf.system.console import log

if TYPE_CHECKING:
    from scone_tf.review.model import Model

_SECONDS_BETWEEN_ROUNDS = 2  # While images come in. A person's change starts a round at once.
_SECONDS_FOR_THE_PAGE = 0.2  # The browser gets the processor to itself while it shows a result.


class Session:
    """Any thread may call the methods.

    Attributes:
        phase: 'starting', then 'embedding', then 'ready'.
        files: How many files there are, of which `read` are done.
        version: Grows with everything that the page could show.
        error: Why the model cannot follow the labels, if it cannot.
    """

    def __init__(self, store: Store, pile: Pile, rejects: bool, limit: float | None) -> None:
        self.store, self.pile = store, pile
        self.model: Model | None = None
        self.phase, self.files, self.read, self.version = "starting", 0, 0, 0
        self.error: str | None = None
        self._rejects, self._limit = rejects, limit
        self._changed = threading.Condition()
        self._wake, self._closed = threading.Event(), False
        self._revision, self._own = 0, np.zeros(0, np.int32)
        self._stages: dict[str, Any] = dict.fromkeys(("guesses", "assessment", "distances"))
        self._findings: Findings | None = None
        self._learner = threading.Thread(target=self._keep_learning, name="learning", daemon=True)

    def begin(self, model: "Model", files: int) -> None:
        """Makes room for the images of that many files, and for all that have a label."""
        vector_size = model.comparable(np.ones((1, model.feature_size), np.float32)).shape[1]
        with self._changed:
            capacity = files + len(self.store.labels)
            self.pile.reserve(capacity, model.feature_size, vector_size)
            self._own = np.full(capacity, UNLABELLED, np.int32)
            self.model, self.files, self.phase = model, files, "embedding"
            self._announce()
        self._learner.start()

    def add(self, files: Sequence[tuple[str, str, bool]], features: np.ndarray, read: int) -> None:
        """Adds files, each as its path, its digest, and whether it is one of the photos."""
        assert self.model is not None
        vectors = self.model.comparable(features)
        with self._changed:
            for (path, digest, is_photo), row, vector in zip(files, features, vectors, strict=True):
                self.pile.add(path, digest, row, vector, is_photo)
                self._own[self.pile.rows[digest]] = self.store.labels.get(digest, UNLABELLED)
            self.read += read
            self._announce()

    def finish(self) -> None:
        with self._changed:
            self.phase = "ready"
            self._announce()
        self._wake.set()

    def change(self, edit: Callable[[Store], Outcome | None]) -> Outcome:
        """Makes a change in the store, which has it on the disk before this returns."""
        with self._changed:
            outcome = edit(self.store) or Outcome(None, 0)
            if outcome.change is not None:
                self._own[:] = UNLABELLED
                for digest, label in self.store.labels.items():
                    if (row := self.pile.rows.get(digest)) is not None:
                        self._own[row] = label
                self._revision += 1
                self._announce()
                self._wake.set()
        return outcome

    def findings(self) -> Findings:
        with self._changed:
            if self._findings is None:
                count, store = self.pile.count, self.store
                own, is_photo = self._own[:count].copy(), self.pile.is_photo[:count].copy()
                labels = Labels(
                    self._revision, own, is_photo, dict(store.classes), dict(store.upheld)
                )
                self._findings = Findings(labels, **self._stages, rejects=self._rejects)
            return self._findings

    def with_guesses(self, seconds: float) -> Findings:
        """Waits at most so long for the head to follow the last change."""

        def has_followed() -> bool:
            guesses = self._stages["guesses"]
            return guesses is not None and guesses.labels.revision == self._revision

        with self._changed:
            if self.phase != "starting":
                self._changed.wait_for(lambda: self.error or has_followed(), seconds)
            return self.findings()

    def settled(self) -> Findings:
        """Waits until all stages agree. While images come in, the latest may be left out."""
        with self._changed:
            if self.phase == "starting":
                raise InputError("The model is still loading. Try again in a moment.")
            wanted = self.findings().labels
            self._wake.set()

            def result() -> Findings | None:
                guesses, distances = self._stages["guesses"], self._stages["distances"]
                if guesses is None or guesses.labels.revision < wanted.revision:
                    return None
                is_whole = guesses.decision is None or (
                    distances is not None and distances.labels is guesses.labels
                )
                if not is_whole or len(guesses.labels.own) < len(wanted.own):
                    return None
                return Findings(guesses.labels, **self._stages, rejects=self._rejects)

            self._changed.wait_for(lambda: result() or self.error or self._closed)
            if (found := result()) is None:
                raise InputError(self.error or "The app is stopping. Start it again.")
            return found

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._wake.set()
        if self._learner.is_alive():
            self._learner.join()
        with self._changed:
            self.store.close()
        self.pile.features.close()

    def _announce(self, **stages: Any) -> None:
        with self._changed:
            self._stages |= stages
            self._findings = None
            self.version += 1
            self._changed.notify_all()

    def _keep_learning(self) -> None:
        done = None
        while not self._closed:
            self._wake.clear()
            labels = self.findings().labels
            if done != (labels.revision, len(labels.own)):
                done, self.error = (labels.revision, len(labels.own)), None
                try:
                    self._learn(labels)
                except Exception as error:  # The labels are safe, so the app goes on.
                    if not isinstance(error, InputError):
                        log.error("%s", traceback.format_exc())
                    self.error = f"The model cannot follow your labels. {error}"
                    self._announce(**dict.fromkeys(self._stages))
            self._wake.wait(_SECONDS_BETWEEN_ROUNDS)

    def _learn(self, labels: Labels) -> None:
        from scone_tf.review import learning  # Late, since they import TensorFlow.
        from scone_tf.review.model import Outdated

        def is_outdated() -> bool:
            return self._closed or self._revision != labels.revision

        assert self.model is not None
        earlier, assessment = self._stages["guesses"], self._stages["assessment"]
        model, factor = self.model, self.findings().factor
        with contextlib.suppress(Outdated):
            for guesses in learning.guess(model, self.pile, labels, factor, earlier, is_outdated):
                if guesses.decision is None:
                    self._announce(guesses=guesses, assessment=None, distances=None)
                    return
                self._announce(guesses=guesses)
                self._wake.wait(_SECONDS_FOR_THE_PAGE)
            if assessment is None or assessment.labels.key != labels.key:
                assessment = learning.assess(model, self.pile, labels, is_outdated)
            distances = learning.measure(self.pile, labels, assessment, self._limit, is_outdated)
            self._announce(assessment=assessment, distances=distances)
