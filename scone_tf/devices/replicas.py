"""The devices and machines that share a job, through `tf.distribute`."""

import concurrent.futures
import contextlib
import functools
import json
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.core.errors import InputError, WorkerLost
from scone_tf.system import runtime
from scone_tf.system.console import log

_PRECISIONS = ("mixed_bfloat16", "mixed_float16", "float32")  # The fastest first.
# A GPU that is short of memory may also fail with one of these, as an internal error.
_SHORT_OF_MEMORY = ("Autotuning failed for HLO", "Dst tensor is not initialized")


def is_out_of_memory(error: tf.errors.OpError) -> bool:
    is_hinted = any(text in error.message for text in _SHORT_OF_MEMORY)
    return is_hinted or isinstance(error, tf.errors.ResourceExhaustedError)


def native_precisions(gpu_capabilities: Sequence[tuple[int, int]]) -> list[str]:
    """What these GPUs, or without any the CPU, compute in at full speed. The fastest is first."""
    if not gpu_capabilities:
        return ["mixed_bfloat16", "float32"] if runtime.has_bfloat16() else ["float32"]
    needs = zip(_PRECISIONS, [(8, 0), (7, 0), (0, 0)], strict=True)
    return [name for name, capability in needs if min(gpu_capabilities) >= capability]


def _slurm_cluster() -> Any:
    """The tasks of this Slurm step as a cluster resolver, or None if there are not several."""
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    if tasks == 1 or os.environ.get("TF_CONFIG"):
        return None
    resolvers = tf.distribute.cluster_resolver
    # By the job's number, so that two jobs on one node seldom meet.
    port = 20000 + int(os.environ["SLURM_JOB_ID"]) % 600 * 16
    # Slurm has already dealt out the GPUs. These counts only keep the resolver from looking.
    slurm = resolvers.SlurmClusterResolver(
        port_base=port, gpus_per_node=tasks, gpus_per_task=1, auto_set_gpu=False
    )
    cluster = slurm.cluster_spec()
    # The resolver's own rank is wrong where it sorts nodes unlike Slurm, as for node[9-10].
    own = f"{os.environ['SLURMD_NODENAME']}:{port + int(os.environ['SLURM_LOCALID'])}"
    log.warning(
        "Joining the %d tasks of this Slurm step as %s. Workers listen without authentication. "
        "To run each task alone, set TF_CONFIG={}.", tasks, own,
    )  # fmt: skip
    return resolvers.SimpleClusterResolver(
        cluster,
        task_type="worker",
        task_id=cluster.job_tasks("worker").index(own),
        num_accelerators={"GPU": len(tf.config.get_visible_devices("GPU"))},
        rpc_layer="grpc",
    )


def _communication() -> tf.distribute.experimental.CommunicationOptions:
    """Between machines, TensorFlow uses NCCL only if it is asked to."""
    kinds = tf.distribute.experimental.CommunicationImplementation
    kind = kinds.NCCL if tf.config.get_visible_devices("GPU") else kinds.AUTO
    return tf.distribute.experimental.CommunicationOptions(implementation=kind)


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
    """One replica per local GPU (or logical CPU), on every worker that `TF_CONFIG` or Slurm names.

    Create it before any other TensorFlow work, since it configures the runtime.
    """

    def __init__(self, devices: Sequence[str] | None = None) -> None:
        for gpu in tf.config.list_physical_devices("GPU"):
            with contextlib.suppress(RuntimeError, ValueError):  # The caller has configured it.
                tf.config.experimental.set_memory_growth(gpu, True)
        slurm = None if devices else _slurm_cluster()
        if slurm:
            self.workers = slurm.cluster_spec().num_tasks("worker")
        else:
            self.workers = 1 if devices else max(_cluster_size(), 1)
        if self.workers > 1:
            self.strategy = tf.distribute.MultiWorkerMirroredStrategy(slurm, _communication())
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

    @functools.cached_property
    def precisions(self) -> list[str]:
        """The `native_precisions` that all workers have. At first use, each waits for the others.

        They must agree, since gradients are summed while they still carry float16's loss scale.
        """
        own = native_precisions(runtime.gpu_capabilities() if self.on_gpu else [])
        votes = self.sum_over_workers([name in own for name in _PRECISIONS])
        return [name for name, n in zip(_PRECISIONS, votes, strict=True) if n == self.workers]

    def passes(self, count: int) -> int:
        """How many turns the replicas need for `count` episodes or batches."""
        return math.ceil(count / self.count)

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
        except errors.OpError as error:
            if is_out_of_memory(error):
                raise InputError(
                    f"The device seems to have run out of memory ({error.message[:80].strip()}). "
                    "Lower `Hardware.memory_gib`, `Pretraining.batch_size` or `image_size`, or "
                    "stop other programs on it. Saved work is intact."
                ) from None
            told = "Collective ops is aborted" in error.message
            if self.workers == 1 or not (told or isinstance(error, lost)):
                raise
            raise WorkerLost(
                "Lost contact with another worker; its log may say why. Start all workers again "
                "with the same command, and the job continues from its last checkpoint."
            ) from None

    def feed(
        self,
        make: Callable[[tf.data.Dataset], tf.data.Dataset],
        first: int,
        per_update: int | None = None,
    ) -> Any:
        """A dataset of per-replica elements, which deals out the numbers from `first` on in turn.

        Args:
            make: Maps a dataset of numbers to one element per number.
            per_update: Every so many numbers, the dealing starts again at the first replica. Those
                that are left over get a filler, which costs no reading. By default, one each.
        """
        per_update, local = per_update or self.count, len(self.devices)
        turns = np.arange(self.passes(per_update))[:, None]
        places = (turns * self.count + self.worker * local + np.arange(local)).ravel()
        own = places[places < per_update].astype(np.int64)

        def number(position: tf.Tensor) -> tf.Tensor:
            update, index = position // len(own), position % len(own)
            return first + update * per_update + tf.gather(own, index)

        def for_worker() -> tf.data.Dataset:
            if len(own) == len(places):
                return make(tf.data.Dataset.range(2**62).map(number))
            fillers = make(tf.data.Dataset.range(1)).cache().repeat()
            if not len(own):
                return fillers
            real = make(tf.data.Dataset.range(2**62).map(number))
            is_filler = tf.data.Dataset.from_tensor_slices(np.int64(places >= per_update))
            return tf.data.Dataset.choose_from_datasets([real, fillers], is_filler.repeat())

        if self.count > 1:
            # Only of a dataset that it knows to be endless does TensorFlow not ask the other
            # workers at each step whether they go on. So it must know that on all, or on none.
            return self.strategy.distribute_datasets_from_function(lambda _: for_worker().repeat())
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
