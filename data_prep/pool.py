"""Works through classes in processes that report progress and stop when their parent does."""

import concurrent.futures
import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import tqdm

from scone_tf.core.errors import InputError

Job = TypeVar("Job")
Result = TypeVar("Result")
Tick = Callable[[], Any]  # Called once for each image.

_WORTH_A_POOL = 100  # Images. Fewer are done before the workers have started.
_MOST_WORKERS = 61 if os.name == "nt" else 1024  # Windows cannot wait for more.
_shared: dict[str, Any] = {}  # In a worker: its parent's counters and its request to stop.


@contextlib.contextmanager
def _ctrl_c_blocked() -> Iterator[None]:
    """Workers inherit this, and so print no traceback for a Ctrl-C while they start."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _start_worker(done: Any, stop: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Its parent tells it when to stop.
    _shared.update(done=done, stop=stop)

    def follow_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def _in_worker(work: Callable[[Job, Tick], Result], job: Job, slot: int) -> Result:
    def tick() -> None:
        if _shared["stop"].value:
            raise concurrent.futures.CancelledError
        _shared["done"][slot] += 1

    return work(job, tick)


def run(
    work: Callable[[Job, Tick], Result],
    jobs: Sequence[Job],
    sizes: Sequence[int],
    workers: int,
    bar: tqdm.tqdm,
) -> list[Result]:
    """Returns `work(job, tick)` of each job, whose images number `sizes`. Both get pickled."""
    workers = min(workers, len(jobs), _MOST_WORKERS)
    if workers <= 1 or sum(sizes) < _WORTH_A_POOL:
        return [work(job, bar.update) for job in jobs]
    context = multiprocessing.get_context("spawn")  # Forking is unsafe once threads exist.
    done, stop, before = context.RawArray("q", len(jobs)), context.RawValue("b"), bar.n
    pool = concurrent.futures.ProcessPoolExecutor(workers, context, _start_worker, (done, stop))
    try:
        with _ctrl_c_blocked():
            # The largest job goes first, so that it does not run alone at the end.
            slots = sorted(range(len(jobs)), key=lambda slot: -sizes[slot])
            futures = {slot: pool.submit(_in_worker, work, jobs[slot], slot) for slot in slots}
        running = set(futures.values())
        while running:
            finished, running = concurrent.futures.wait(running, 0.2, "FIRST_EXCEPTION")
            for future in finished:
                future.result()
            bar.update(before + sum(done) - bar.n)
        return [futures[slot].result() for slot in range(len(jobs))]
    except concurrent.futures.BrokenExecutor:
        raise InputError(
            "A worker process died, perhaps for lack of memory. Run the same command with fewer "
            "--workers; a conversion continues where it stopped."
        ) from None
    finally:
        stop.value = 1
        pool.shutdown(cancel_futures=True)
