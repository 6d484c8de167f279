"""Atomic writes, versioned JSON, and locks on folders."""

import contextlib
import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import filelock

from scone_tf.errors import InputError

MAX_JSON_BYTES = 1 << 30
_UNFINISHED = ".unfinished"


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
    except OSError as error:
        if error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def remove_unfinished(folder: Path) -> None:
    """Deletes what killed atomic writes left below `folder`. Hold the folder's lock."""
    for path in folder.rglob(f".*{_UNFINISHED}"):
        path.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode("utf-8", "backslashreplace"))


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(content, indent=indent, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Reads a JSON object, turning any fault of the file into an `InputError`."""
    try:
        if path.stat().st_size > MAX_JSON_BYTES:
            raise ValueError(f"it is larger than {MAX_JSON_BYTES >> 20} MiB")
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise ValueError("it holds no JSON object")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it or make it again.") from error
    return content


def check_format(path: Path, found: Any, supported: int) -> None:
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{path} has no format version, so scone_tf did not write it.")
    if found > supported:
        raise InputError(
            f"{path} has format {found}, but this scone_tf reads formats up to {supported}. "
            "Upgrade scone_tf."
        )


def read_versioned(path: Path, supported: int) -> dict[str, Any]:
    """Reads one of our JSON formats, refusing those of later releases."""
    content = read_json(path)
    check_format(path, content.get("format"), supported)
    return content


@contextlib.contextmanager
def fields_of(path: Path) -> Iterator[None]:
    """Reports a missing or ill-typed field as damage to the file that it came from."""
    try:
        yield
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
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
