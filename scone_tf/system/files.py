"""Users' paths, atomic writes, bounded reads, versioned JSON, and locks on folders."""

import collections
import contextlib
import functools
import json
import os
import re
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import filelock

from scone_tf.core.errors import BadSetting, InputError

MAX_TEXT_BYTES = 256 << 20
_UNFINISHED = ".unfinished"
# One slash is enough, since `Path` merges the two. One letter would be a drive of Windows.
_ADDRESS = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+:/")
_FIELD_ERRORS = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


def user_path(text: str | os.PathLike[str], flag: str) -> Path:
    """The local path that a user gave for `flag`, with `~` expanded."""
    text = os.fsdecode(text)
    if _ADDRESS.match(text):
        raise InputError(
            f"{flag} is {text}, but only local paths work. Mount that storage as a folder "
            "(with gcsfuse or rclone mount, say), or use a local folder and copy the files."
        )
    if "\0" in text:
        raise InputError(f"{flag} has a NUL character, which no path can have. Remove it.")
    path = Path(text)
    if not path.parts or not path.parts[0].startswith("~"):
        return path
    first = path.parts[0]
    if text.startswith(".") or (first != "~" and os.path.lexists(first)):
        return path.absolute()  # So that nobody takes its name for a home folder later.
    if not os.path.isdir(os.path.expanduser(first)):
        raise InputError(
            f"{flag} is {text}, but there is no home folder {first}. Write ~/{text[1:]} for "
            f"your own home folder, or ./{text} for that very name."
        )
    return path.expanduser()


def make_private_folder(folder: Path) -> None:
    """Creates `folder` for this user alone. One that exists keeps its permissions."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


@contextlib.contextmanager
def atomic_write(path: Path, *, private: bool = False) -> Iterator[IO[bytes]]:
    """Opens a file that replaces `path` only once it is whole and on the disk.

    The file keeps the permissions of the one that it replaces. A `private` one is this user's
    alone, from its first byte on.
    """
    temporary = path.with_name(f".{secrets.token_hex(8)}{_UNFINISHED}")
    try:
        kept = not private and path.is_file()
        mode = 0o600 if private or kept else 0o666
        with open(temporary, "xb", opener=functools.partial(os.open, mode=mode)) as file:
            if kept:
                with contextlib.suppress(OSError):  # Some file systems have no permissions.
                    shutil.copymode(path, temporary)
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


@contextlib.contextmanager
def opened_for_seeking(path: str | Path) -> Iterator[int]:
    """A descriptor for `read_at`, which is for one thread."""
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def read_at(descriptor: int, start: int, size: int) -> bytes:
    if hasattr(os, "pread"):  # One call, so that reading threads hand over the GIL half as often.
        return os.pread(descriptor, size, start)
    os.lseek(descriptor, start, os.SEEK_SET)
    return os.read(descriptor, size)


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


def ensure_writable(folder: Path, flag: str, *, private: bool = False) -> None:
    """Creates `folder`, and proves that it takes files before long work depends on that."""
    try:
        if private:
            make_private_folder(folder)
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
