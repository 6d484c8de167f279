"""Writes classes, in worker processes that stop when their parent does."""

import concurrent.futures
import hashlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import tqdm

from scone_tf.data import records
from scone_tf.data.spec import FILE_PATTERN
from scone_tf.errors import InputError

from .journal import Journal, Written
from .plan import Images, Rejection

_WORTH_A_POOL = 100  # Images. Fewer are done before the workers have started.
_shared: dict[str, Any] = {}  # In a worker: its parent's counters and its request to stop.


class Task(NamedTuple):
    class_id: int
    images: Images
    fingerprint: str
    keep_origins: bool


def _write(task: Task, journal: Journal, tick: Callable[[], Any]) -> None:
    rejected: list[tuple[str, str]] = []
    origins, digests = [], []

    def pictures() -> Iterator[bytes]:
        for item in task.images.read():
            tick()
            if isinstance(item, Rejection):
                rejected.append(item)
                continue
            if task.keep_origins:
                origins.append(item.origin)
                digests.append(hashlib.sha256(item.data).hexdigest()[:24])
            yield item.data

    path = journal.records / FILE_PATTERN.format(task.class_id)
    offsets = records.write_class(path, pictures(), task.class_id)
    count, size = len(offsets) - 1, int(offsets[-1])
    written = Written(task.fingerprint, count, size, rejected, origins, digests)
    journal.save(task.class_id, written, offsets)


def _start_worker(done: Any, stop: Any) -> None:
    _shared.update(done=done, stop=stop)

    def follow_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def _write_in_worker(slot: int, task: Task, journal: Journal) -> None:
    def tick() -> None:
        if _shared["stop"].value:
            raise concurrent.futures.CancelledError
        _shared["done"][slot] += 1

    _write(task, journal, tick)


def write_classes(tasks: Sequence[Task], journal: Journal, workers: int, bar: tqdm.tqdm) -> None:
    """Writes each task's records and its entry in the journal."""
    if min(workers, len(tasks)) <= 1 or sum(len(task.images) for task in tasks) < _WORTH_A_POOL:
        for task in tasks:
            _write(task, journal, bar.update)
        return
    # The largest class goes first, so that it does not run alone at the end.
    tasks = sorted(tasks, key=lambda task: -len(task.images))
    context = multiprocessing.get_context("spawn")  # Forking is unsafe once threads exist.
    done, stop, before = context.RawArray("q", len(tasks)), context.RawValue("b"), bar.n
    pool = concurrent.futures.ProcessPoolExecutor(
        min(workers, len(tasks)), context, _start_worker, (done, stop)
    )
    try:
        # Workers inherit the mask, so Ctrl-C reaches only us and they print no tracebacks.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            running = {
                pool.submit(_write_in_worker, slot, task, journal)
                for slot, task in enumerate(tasks)
            }
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        while running:
            finished, running = concurrent.futures.wait(running, 0.2, "FIRST_EXCEPTION")
            for future in finished:
                future.result()
            bar.update(before + sum(done) - bar.n)
    except concurrent.futures.BrokenExecutor:
        raise InputError(
            "A worker process died, perhaps for lack of memory. Run the same command with fewer "
            "--workers; it continues where it stopped."
        ) from None
    finally:
        stop.value = 1
        pool.shutdown(cancel_futures=True)
