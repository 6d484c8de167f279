"""How TensorFlow starts in this process, and what the host offers it."""

import contextlib
import ctypes
import errno
import functools
import gc
import importlib
import logging
import math
import os
import platform
import re
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from scone_tf.system.console import log

# What NVIDIA's driver creates, on Linux and under WSL.
_GPU_DRIVER_FILES = ("/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1")
_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")


def start_tensorflow() -> None:
    """Imports TensorFlow with our defaults. Variables that the user has set win."""
    if "tensorflow" not in sys.modules:
        _import_tensorflow()
    _configure_once()


@functools.cache
def _configure_once() -> None:
    tf = importlib.import_module("tensorflow")
    # Since the A100, a GPU would otherwise round the factors of float32 products to 10 bits.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    has_driver = any(map(os.path.exists, _GPU_DRIVER_FILES))
    if has_driver and not is_hidden and not tf.config.list_physical_devices("GPU"):
        log.warning(
            "This machine has an NVIDIA driver, but TensorFlow finds no GPU that it can use, so "
            "this runs on the CPU. The CUDA libraries are probably missing. Install them with:\n"
            "  pip install 'tensorflow[and-cuda]==%s'\n"
            "Set TF_CPP_MIN_LOG_LEVEL=0 to see the cause, or CUDA_VISIBLE_DEVICES=-1 to use the "
            "CPU without this warning.", tf.__version__,
        )  # fmt: skip
    if any(capability < (7, 5) for capability in gpu_capabilities()):
        _check_cudnn_for_old_gpu()


def gpu_details() -> list[dict[str, Any]]:
    """TensorFlow's description of each GPU that this process uses."""
    config = importlib.import_module("tensorflow").config
    return [config.experimental.get_device_details(g) for g in config.get_visible_devices("GPU")]


def gpu_capabilities() -> list[tuple[int, int]]:
    return [tuple(gpu.get("compute_capability", (0, 0))) for gpu in gpu_details()]


def _check_cudnn_for_old_gpu() -> None:
    """cuDNN 9.11 dropped the GPUs before Turing, and TensorFlow's range allows later releases."""
    try:
        version = metadata.version("nvidia-cudnn-cu12")
    except metadata.PackageNotFoundError:  # The system's own cuDNN is in use.
        return
    if tuple(map(int, version.split(".")[:2])) >= (9, 11):
        log.warning(
            "cuDNN %s does not support this GPU, so its first convolution will fail. A V100, P100 "
            "or GTX 10xx needs an earlier release:\n  pip install nvidia-cudnn-cu12==9.10.2.21",
            version,
        )


def _import_tensorflow() -> None:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # TensorFlow would otherwise take a GPU's whole memory at its first use.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if platform.machine().lower() in ("x86_64", "amd64"):
        # TensorFlow leaves oneDNN off on some CPUs where it trains much faster.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        importlib.import_module("tensorflow")
        return
    with without_native_logs():  # The first messages come from C++ before it reads the log level.
        importlib.import_module("tensorflow")
    logging.getLogger("tensorflow").setLevel(logging.ERROR)


@contextlib.contextmanager
def without_native_logs() -> Iterator[None]:
    """Discards all that the process writes to its standard error, C++ libraries included."""
    sys.stderr.flush()
    standard_error = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """TensorFlow reports a full disk as it does a full device. This gives the usual `OSError`."""
    errors = importlib.import_module("tensorflow").errors
    try:
        yield
    except errors.OpError as error:
        for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS):
            if os.strerror(number) in error.message:
                raise OSError(number, os.strerror(number), str(folder)) from None
        raise


def _cgroup_files(controller: str, name: str) -> Iterator[list[str]]:
    """The words of a file in this process's cgroup and in each above it, whose limits all apply.

    Args:
        controller: As cgroup v1 names it. v2 has one tree, whose name is empty.
    """
    try:
        memberships = (_PROC / "self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                # A container shows only the top of its own part of the tree.
                with contextlib.suppress(OSError):
                    yield (_CGROUPS / controller / folder / name).read_text().split()


def cores() -> int:
    """The cores that this process may use, by its affinity and by any cgroup's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    v1 = _cgroup_files("cpu", "cpu.cfs_quota_us"), _cgroup_files("cpu", "cpu.cfs_period_us")
    quotas = [quota + period for quota, period in zip(*v1, strict=False)]
    quotas += _cgroup_files("", "cpu.max")
    limits = [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()]
    return min([allowed or 1, *limits])


def memory_bytes() -> int:
    """The host's memory, or the limit of a container or a Slurm job if that is lower."""
    found = [*_cgroup_files("", "memory.max"), *_cgroup_files("memory", "memory.limit_in_bytes")]
    limits = [int(limit) for (limit,) in found if limit.isdigit()]
    return min([psutil.virtual_memory().total, *limits])


def release_memory() -> None:
    """Returns a dropped network's memory. Keras's layers form cycles, and glibc keeps the space."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def cpu_info(field: str) -> str:
    """A field of Linux's description of the processor. Elsewhere it is empty."""
    with contextlib.suppress(OSError):
        if match := re.search(rf"^{field}\s*: (.*)", (_PROC / "cpuinfo").read_text(), re.M):
            return match[1]
    return ""


def has_bfloat16() -> bool:
    """Whether TensorFlow computes in bfloat16 natively on this CPU. Emulated, it is far slower."""
    return uses_onednn() and bool({"avx512_bf16", "amx_bf16"} & set(cpu_info("flags").split()))


def uses_onednn() -> bool:
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS", "1").lower() not in ("0", "false")
