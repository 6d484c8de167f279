"""Atomic writes, bounded reads, versioned JSON, and locks on folders."""

import collections
import contextlib
import json
import os
import secrets
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import filelock

from scone_tf.core.errors import BadSetting, InputError

MAX_TEXT_BYTES = 256 << 20
_UNFINISHED = ".unfinished"
_FIELD_ERRORS = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that replaces `path` only once it is whole and on the disk."""
    temporary = path.with_name(f".{secrets.token_hex(8)}{_UNFINISHED}")
    try:
        with open(temporary, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
        _sync_folder(path.parent)
    except OSError as error:
        if error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def _sync_folder(folder: Path) -> None:
    """Or a power cut could undo a rename, yet keep the deletion of the checkpoint before it."""
    with contextlib.suppress(OSError):  # Some network file systems cannot.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_unfinished(folder: Path) -> None:
    """Deletes what killed atomic writes left below `folder`. Hold the folder's lock."""
    for path in folder.rglob(f".*{_UNFINISHED}"):
        path.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode("utf-8", "backslashreplace"))


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(content, indent=indent, allow_nan=False) + "\n")


def check_size(path: Path, limit: int) -> None:
    """Refuses, without reading it, a file that could fill the memory or never end."""
    try:
        found = path.stat()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if not stat.S_ISREG(found.st_mode):
        raise InputError(f"{path} is not a regular file. Check the path.")
    if found.st_size > limit:
        raise InputError(
            f"{path} is larger than {limit >> 20:,} MiB, the limit for such a file. Check the "
            "path, or divide the file."
        )


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    check_size(path, limit)
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    if len(content) < len(pairs):
        ((key, _),) = collections.Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it has the key {key!r} twice")
    return content


def read_json(path: Path, limit: int = MAX_TEXT_BYTES) -> dict[str, Any]:
    """Reads a JSON object, turning any fault of the file into an `InputError`."""
    data = read_bytes(path, limit)
    try:
        content = json.loads(data, object_pairs_hook=_without_repeats)
        if not isinstance(content, dict):
            raise ValueError("it holds no JSON object")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it or make it again.") from error
    return content


def check_format(path: Path, found: Any, supported: int) -> None:
    if type(found) is not int or found < 1:
        raise InputError(f"{path} has no format version, so scone_tf did not write it.")
    if found > supported:
        raise InputError(
            f"{path} has format {found}, but this scone_tf reads formats up to {supported}. "
            "Upgrade scone_tf."
        )


def read_versioned(path: Path, supported: int, limit: int = MAX_TEXT_BYTES) -> dict[str, Any]:
    """Reads one of our JSON formats, refusing those of later releases."""
    content = read_json(path, limit)
    check_format(path, content.get("format"), supported)
    return content


@contextlib.contextmanager
def fields_of(path: Path, *more: type[Exception]) -> Iterator[None]:
    """Reports a missing or ill-typed field as damage to the file that it came from."""
    faults: tuple[type[Exception], ...] = (*_FIELD_ERRORS, *more)
    try:
        yield
    except BadSetting as error:
        raise InputError(f"In {path}: {error}") from None
    except InputError:
        raise
    except faults as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not valid: {cause}. Restore it or make it again.") from error


def ensure_writable(folder: Path, flag: str) -> None:
    """Creates `folder`, and proves that it takes files before long work depends on that."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            pass
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Choose another {flag}."
        ) from error


def check_output_file(path: Path, flag: str) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give {flag} the name of a file.")
    ensure_writable(path.parent, flag)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other processes out of `folder`. The system frees a dead process's lock."""
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(
            f"Another process is writing to {folder}. Wait for it, or choose another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()
