"""How TensorFlow starts in this process, and what the host offers it."""

import contextlib
import errno
import functools
import importlib
import logging
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

from scone_tf.system.console import log

# What NVIDIA's driver creates, on Linux and under WSL.
_GPU_DRIVER_FILES = ("/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1")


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
    # The first messages come from C++ before it reads the log level.
    sys.stderr.flush()
    standard_error = os.dup(2)
    with tempfile.TemporaryFile() as noise:
        os.dup2(noise.fileno(), 2)
        try:
            importlib.import_module("tensorflow")
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)
    logging.getLogger("tensorflow").setLevel(logging.ERROR)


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


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_bytes() -> int:
    """The host's memory, or a container's limit if that is lower."""
    limits = [psutil.virtual_memory().total]
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def uses_onednn() -> bool:
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS", "1").lower() not in ("0", "false")
