"""A store of bytes by key that several processes share, and that no result depends on.

Every entry has a checksum. A damaged entry counts as missing, and a damaged file is made anew.
"""

import contextlib
import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import platformdirs

from scone_tf.core.errors import BadSetting
from scone_tf.system import files
from scone_tf.system.console import log

FORMAT = 3
DEFAULT_GIGABYTES = 4.0

_ERRORS = (sqlite3.Error, OSError, UnicodeDecodeError)  # SQLite's message may quote damaged bytes.
_KEYS_PER_QUERY = 500
_EVICTED_AT_ONCE = 16
# The time of use has a table of its own, since updating a row rewrites all of it.
_SCHEMA = """
PRAGMA page_size = 32768;
PRAGMA auto_vacuum = FULL;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS entries (
    key BLOB PRIMARY KEY, checksum INTEGER NOT NULL, value BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS uses (key BLOB PRIMARY KEY, used REAL NOT NULL);
CREATE INDEX IF NOT EXISTS uses_by_time ON uses (used);
"""
_NEXT_TO_GO = """
SELECT key, used FROM uses WHERE used = (SELECT min(used) FROM uses) ORDER BY rowid DESC LIMIT ?
"""
_SIZE = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""


def default_folder() -> Path:
    return platformdirs.user_cache_path("scone_tf") / "features"


def _checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))


class Cache:
    """Keeps the entries of the latest runs, in a file that only its owner can read.

    The oldest run's entries go first, and of those the last that it used. In the order of their
    use, a pile that is a little too large would lose each entry just before it is asked for again.

    Args:
        gigabytes: The size beyond which the file does not grow. A larger file keeps its size,
            since other runs have filled it under their own limit.
    """

    def __init__(self, folder: Path, gigabytes: float = DEFAULT_GIGABYTES) -> None:
        self.path = folder / f"features-{FORMAT}.sqlite"
        self._max_bytes = gigabytes * 1e9
        self._run = time.time()
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._was_rebuilt = self._is_off = self._warned_of_size = False

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Returns the entries that are present and whole."""
        found = {}
        with self._transaction() as database:
            if database is None:
                return {}
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                some = keys[start : start + _KEYS_PER_QUERY]
                marks = ",".join("?" * len(some))
                query = f"SELECT key, checksum, value FROM entries WHERE key IN ({marks})"
                for key, checksum, value in database.execute(query, some).fetchall():
                    are_bytes = isinstance(key, bytes) and isinstance(value, bytes)
                    if are_bytes and checksum == _checksum(key, value):
                        found[key] = value
            self._mark_used(database, list(found))
        return found

    def put(self, entries: Mapping[bytes, bytes]) -> None:
        if not entries:
            return
        with self._transaction() as database:
            if database is None:
                return
            longest = min(database.getlimit(sqlite3.SQLITE_LIMIT_LENGTH) // 2, self._max_bytes)
            rows = [(k, _checksum(k, v), v) for k, v in entries.items() if len(v) < longest]
            database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)
            self._mark_used(database, [key for key, _, _ in rows])
            self._evict(database)

    def clear(self) -> int:
        """Deletes the cache's own files, of any format. Returns how many bytes they held."""
        self.close()
        freed = 0
        for path in self.path.parent.glob("features-*.sqlite*"):
            freed += path.stat().st_size
            path.unlink()
        return freed

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _mark_used(self, database: sqlite3.Connection, keys: Sequence[bytes]) -> None:
        rows = [(key, self._run) for key in keys]
        database.executemany("INSERT OR REPLACE INTO uses VALUES (?, ?)", rows)

    def _evict(self, database: sqlite3.Connection) -> None:
        while database.execute(_SIZE).fetchone()[0] > self._max_bytes:
            rows = database.execute(_NEXT_TO_GO, [_EVICTED_AT_ONCE]).fetchall()
            if not rows:
                return
            for table in ("entries", "uses"):
                database.executemany(f"DELETE FROM {table} WHERE key = ?", [x[:1] for x in rows])
            if rows[-1][1] == self._run and not self._warned_of_size:
                self._warned_of_size = True
                log.warning(
                    "These images' features do not all fit into the cache of %.3g GB, so the next "
                    "run will embed some of them again. Raise --cache_gb.",
                    self._max_bytes / 1e9,
                )

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection | None]:
        """Gives None if the cache cannot be used. A failure ends the block, but not the job."""
        with self._lock:
            while self._connection is None and not self._is_off:
                try:
                    self._open()
                except _ERRORS as error:
                    self._recover(error)
            try:
                with self._connection or contextlib.nullcontext():
                    yield self._connection
            except _ERRORS as error:
                self._recover(error)

    def _open(self) -> None:
        files.make_private_folder(self.path.parent)
        for earlier in range(1, FORMAT):
            self.path.with_name(f"features-{earlier}.sqlite").unlink(missing_ok=True)
        self.path.touch(0o600)
        self._connection = sqlite3.connect(self.path, 30, check_same_thread=False)
        self._connection.executescript(_SCHEMA)
        self._max_bytes = max(self._max_bytes, self._connection.execute(_SIZE).fetchone()[0])

    def _recover(self, error: Exception) -> None:
        self.close()
        is_locked = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_BUSY
        if is_locked or isinstance(error, OSError) or self._was_rebuilt:
            self._is_off = True
            log.warning("Going on without the cache %s: %s.", self.path, error)
            return
        self._was_rebuilt = True
        log.warning("The cache %s is being rebuilt: %s.", self.path, error)
        with contextlib.suppress(OSError):
            self.path.unlink()


def opened(cache: Any) -> Cache | None:
    """The cache that a caller's `cache` argument means: a folder, or None for no cache."""
    if isinstance(cache, Cache | None):
        return cache
    if not isinstance(cache, str | os.PathLike):
        raise BadSetting(f"`cache` is {cache!r}. Give a folder, or None.")
    return Cache(files.user_path(cache, "`cache`"))
