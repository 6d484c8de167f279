"""Fits precision, chunks and memory to the machine."""

import dataclasses
import platform

from scone_tf.backbones.embedding import DTYPES, Embedder, Execution
from scone_tf.core.errors import check_choice, check_integer, check_number
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.data.pipeline import Reader
from scone_tf.devices.replicas import Replicas
from scone_tf.system import runtime

GIB = 2**30
# Memory in training over the size of the convolutions' outputs, which `benchmarks/memory_plan.py`
# checks. It is higher where the gradient also passes through the images' own moments.
_OVERHEAD, _OVERHEAD_WITH_OWN_MOMENTS = 3.1, 4.1


def floor_power_of_two(number: int) -> int:
    return 2 ** (number.bit_length() - 1)


def planned_bytes(embedder: Embedder, precision: str, own_moments: bool) -> float:
    """The memory that one image is expected to take in training."""
    overhead = _OVERHEAD_WITH_OWN_MOMENTS if own_moments else _OVERHEAD
    return embedder.activations_per_image * DTYPES[precision].size * overhead


def _device_memory(replicas: Replicas) -> float:
    if replicas.on_gpu:
        # No public call gives a GPU's size. Without the context's configuration, this one would
        # also claim the GPUs that `set_visible_devices` has hidden.
        from tensorflow.python.client import device_lib
        from tensorflow.python.eager import context

        devices = device_lib.list_local_devices(context.context().config)
        return min(device.memory_limit for device in devices if device.device_type == "GPU")
    return runtime.memory_bytes() / len(replicas.devices)


def describe(replicas: Replicas) -> str:
    if replicas.on_gpu:
        names = sorted({details.get("device_name", "GPU") for details in runtime.gpu_details()})
        device = f"GPU ({', '.join(names)})"
    else:
        name = runtime.cpu_info("model name") or platform.machine()
        device = f"CPU ({name}, {runtime.cores()} cores)"
    replicated = f", {replicas.count} replicas" if replicas.count > 1 else ""
    return device + replicated + (f" on {replicas.workers} workers" if replicas.workers > 1 else "")


@dataclasses.dataclass(frozen=True)
class Hardware:
    """How to use the machine. All but `precision` may change when a run resumes.

    Attributes:
        precision: 'auto', 'float32', 'mixed_bfloat16' or 'mixed_float16'.
        memory_gib: For activations, on each device; by default half of its memory.
        chunk_size: Images per pass; by default what suits the device and `memory_gib`.
        xla: Compile the step; by default on a GPU only, since it slows a CPU down.
        image_cache_gib: Memory for decoded images that are not on disk. The default is an eighth of
            the host's.
        disk_cache_gib: Disk space for decoded photos; by default 20 GiB.
    """

    precision: str = "auto"
    _: dataclasses.KW_ONLY
    memory_gib: float | None = None
    chunk_size: int | None = None
    xla: bool | None = None
    image_cache_gib: float | None = None
    disk_cache_gib: float | None = None

    def __post_init__(self) -> None:
        check_choice("precision", self.precision, ("auto", *DTYPES))
        check_choice("xla", self.xla, (None, True, False))
        for name in ("image_cache_gib", "disk_cache_gib"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name))
        if self.memory_gib is not None:
            check_number("memory_gib", self.memory_gib, 1e-6)
        if self.chunk_size is not None:
            check_integer("chunk_size", self.chunk_size)

    def reader(self, preprocessing: Preprocessing) -> Reader:
        memory, disk = self.image_cache_gib, self.disk_cache_gib
        return Reader(
            preprocessing,
            runtime.memory_bytes() // 8 if memory is None else int(memory * GIB),
            None if disk is None else int(disk * GIB),
        )

    def resolved_precision(self, replicas: Replicas) -> str:
        return replicas.precisions[0] if self.precision == "auto" else self.precision

    def execution(
        self, embedder: Embedder, replicas: Replicas, most_images: int = 0, together: int = 0
    ) -> Execution:
        """Plans for training on up to `most_images` at a time, or with 0 for evaluation alone.

        Args:
            together: How many of those are normalised with their own moments.
        """
        precision = self.resolved_precision(replicas)
        xla = replicas.on_gpu if self.xla is None else self.xla
        budget = self.memory_gib * GIB if self.memory_gib else _device_memory(replicas) / 2
        per_image = planned_bytes(embedder, precision, own_moments=together > 0)
        images_that_fit = max(int(budget / per_image), 2)
        chunk = self.chunk_size or min(128, floor_power_of_two(images_that_fit // 2))
        # The backward pass holds the kept images and one recomputed chunk at the same time.
        taped = None if most_images <= images_that_fit else max(images_that_fit - chunk, chunk)
        tuned_by_shape = replicas.on_gpu or xla
        return Execution(
            precision, chunk, taped, tuned_by_shape, xla,
            for_cpu=not tuned_by_shape, by_segments=together > images_that_fit,
        )  # fmt: skip
