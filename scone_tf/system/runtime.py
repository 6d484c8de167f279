"""TensorFlow and the process: a quiet start, the fast CPU path, and errors of the disk."""

import contextlib
import errno
import importlib
import logging
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path


def start_tensorflow() -> None:
    """Imports TensorFlow with our defaults. Variables that the user has set win."""
    if "tensorflow" in sys.modules:
        return
    os.environ["KERAS_BACKEND"] = "tensorflow"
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


def uses_onednn() -> bool:
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS", "1").lower() not in ("0", "false")
