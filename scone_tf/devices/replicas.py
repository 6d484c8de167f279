"""The devices and machines that share a job, through `tf.distribute`."""

import concurrent.futures
import contextlib
import functools
import json
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.core.errors import InputError, WorkerLost


def _cluster_size() -> int:
    try:
        settings = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster, task = settings.get("cluster", {}), settings.get("task", {})
        places = [(job, i) for job in ("chief", "worker") for i in range(len(cluster.get(job, ())))]
        # Given no place in the cluster, TensorFlow would fail obscurely or wait for ever.
        if places[1:] and (task.get("type"), int(task.get("index", -1))) not in places:
            raise ValueError("its `task` needs the `type` and `index` of a chief or a worker")
        return len(places)
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"$TF_CONFIG is not valid ({error}). Correct it, or unset it.") from None


class Replicas:
    """One replica per local GPU (or logical CPU), on every worker that `TF_CONFIG` names.

    Create it before any other TensorFlow work, since it configures the runtime.
    """

    def __init__(self, devices: Sequence[str] | None = None) -> None:
        for gpu in tf.config.list_physical_devices("GPU"):
            with contextlib.suppress(RuntimeError, ValueError):  # The caller has configured it.
                tf.config.experimental.set_memory_growth(gpu, True)
        self.workers = 1 if devices else max(_cluster_size(), 1)
        if self.workers > 1:
            self.strategy = tf.distribute.MultiWorkerMirroredStrategy()
            self.devices = list(self.strategy.extended.worker_devices)
            self.worker = self.strategy.extended._id_in_cluster
        else:
            found = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
            self.devices, self.worker = list(devices or (device.name for device in found)), 0
            self.strategy = tf.distribute.get_strategy()
            if len(self.devices) > 1:
                self.strategy = tf.distribute.MirroredStrategy(self.devices)
        self.count = self.strategy.num_replicas_in_sync
        self.is_chief = self.worker == 0
        self.on_gpu = "GPU" in self.devices[0]

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Variables must be created in here."""
        return self.strategy.scope() if self.count > 1 else contextlib.nullcontext()

    @contextlib.contextmanager
    def explaining_failures(self) -> Iterator[None]:
        """Turns TensorFlow's pages about a lost worker or a full device into a short message."""
        errors = tf.errors
        lost = (errors.UnavailableError, errors.AbortedError, errors.DeadlineExceededError)
        try:
            yield
        except errors.ResourceExhaustedError:
            raise InputError(
                "The device ran out of memory. Lower `Hardware.memory_gib`, `Pretraining."
                "batch_size` or `image_size`, or stop other programs on it. Saved work is intact."
            ) from None
        except errors.OpError as error:
            told = "Collective ops is aborted" in error.message
            if self.workers == 1 or not (told or isinstance(error, lost)):
                raise
            raise WorkerLost(
                "Lost contact with another worker; its log may say why. Start all workers again "
                "with the same command, and the job continues from its last checkpoint."
            ) from None

    def feed(self, make: Callable[[tf.data.Dataset], tf.data.Dataset], first: int) -> Any:
        """A dataset of per-replica elements: replica r's n-th has number first + n * count + r.

        Args:
            make: Maps a dataset of numbers to one element per number.
        """
        local = len(self.devices)

        def for_worker(_: Any = None) -> tf.data.Dataset:
            start = first + self.worker * local
            positions = tf.data.Dataset.range(2**62)
            return make(positions.map(lambda i: start + i // local * self.count + i % local))

        if self.count > 1:
            return self.strategy.distribute_datasets_from_function(for_worker)
        if self.on_gpu:
            return for_worker().apply(tf.data.experimental.prefetch_to_device(self.devices[0], 2))
        return for_worker()

    def first_local(self, per_replica: Any) -> Any:
        return self.strategy.experimental_local_results(per_replica)[0]

    def shares(self, count: int) -> Iterator[tuple[str, range]]:
        """Deals the numbers below `count` out to the replicas. Yields this worker's shares."""
        for position, device in enumerate(self.devices):
            yield device, range(self.worker * len(self.devices) + position, count, self.count)

    def run_locally(self, jobs: Sequence[Callable[[threading.Event], None]]) -> None:
        """Runs one job per local device at the same time. The event asks a job to give up."""
        stopped = threading.Event()
        with concurrent.futures.ThreadPoolExecutor(len(jobs)) as pool:
            try:
                others = [pool.submit(job, stopped) for job in jobs[1:]]
                jobs[0](stopped)
                for other in others:
                    other.result()
            finally:
                stopped.set()

    def sum_over_workers(self, values: Any = 0.0) -> np.ndarray:
        """Adds up an array from each worker, in float64. Every worker waits for all the others."""
        values = np.asarray(values, np.float64)
        if self.workers == 1:
            return values
        each = self.strategy.experimental_distribute_values_from_function(
            lambda replica: tf.constant(
                values * (replica.replica_id_in_sync_group % len(self.devices) == 0)
            )
        )
        return self.strategy.reduce("SUM", each, axis=None).numpy()


@functools.cache
def _replicas_of(cluster: str | None) -> Replicas:
    return Replicas()


def process_replicas() -> Replicas:
    """The same replicas for every call, since a process can join its cluster only once."""
    return _replicas_of(os.environ.get("TF_CONFIG"))
