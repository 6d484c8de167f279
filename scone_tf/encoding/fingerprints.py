"""Names a file by its content, so that it is known again after a rename or a move."""

import dataclasses
import hashlib
import os
import stat
import time
from collections.abc import Sequence
from typing import NamedTuple

from scone_tf.encoding.cache import Cache
from scone_tf.images import intake
from scone_tf.items.item import Item

# Some file systems keep times to two seconds, so a file this young can change unnoticed.
_SETTLED_SECONDS = 2


class Fingerprint(NamedTuple):
    """A file's SHA-256 in hexadecimal, and the `stamp` that it had when it was read."""

    digest: str
    stamp: bytes


def _status(path: str) -> os.stat_result | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    is_readable = stat.S_ISREG(status.st_mode) and status.st_size <= intake.MAX_FILE_BYTES
    return status if is_readable else None


def _stamp(path: str, status: os.stat_result) -> bytes:
    """Changes whenever the file does. Unlike the time of modification, `st_ctime` cannot be set."""
    facts = os.path.abspath(path), status.st_ino, status.st_size
    return hashlib.sha256(ascii((facts, status.st_mtime_ns, status.st_ctime_ns)).encode()).digest()


def _last_change(status: os.stat_result) -> float:
    """On Windows, `st_ctime` is the time of creation."""
    return max(status.st_ctime, status.st_mtime)


def is_current(path: str, stamp: bytes) -> bool:
    status = _status(path)
    return status is not None and _stamp(path, status) == stamp


def of_items(items: Sequence[Item], cache: Cache | None) -> tuple[list[Item], list[bytes | None]]:
    """The items with the digests that their files have now, and those files' stamps."""
    paths = list(dict.fromkeys(item.path for item in items if item.path))
    files = dict(zip(paths, of_files(paths, cache), strict=True))
    identified, stamps = [], []
    for item in items:
        digest, stamp = (files[item.path] if item.path else None) or (None, None)
        identified.append(dataclasses.replace(item, digest=digest))
        stamps.append(stamp)
    return identified, stamps


def of_files(paths: Sequence[str], cache: Cache | None) -> list[Fingerprint | None]:
    """Gives None for what cannot be read. The `cache` spares reading unchanged files again."""
    statuses = {path: status for path in paths if (status := _status(path))}
    stamps = {path: _stamp(path, status) for path, status in statuses.items()}
    known = cache.get(list(stamps.values())) if cache else {}
    settled = {}
    for path, stamp in stamps.items():
        if stamp in known:
            continue
        is_settled = time.time() - _last_change(statuses[path]) > _SETTLED_SECONDS
        try:
            with open(path, "rb") as file:
                known[stamp] = hashlib.file_digest(file, "sha256").digest()
        except OSError:
            continue
        if is_settled:
            settled[stamp] = known[stamp]
    if cache:
        cache.put(settled)
    found = {path: Fingerprint(known[s].hex(), s) for path, s in stamps.items() if s in known}
    return [found.get(path) for path in paths]
