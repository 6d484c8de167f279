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
from scone_tf.system.console import log

FORMAT = 1
DEFAULT_GIGABYTES = 4.0

_ERRORS = (sqlite3.Error, UnicodeDecodeError)  # SQLite's message may quote damaged bytes.
_DAMAGE = (
    sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT
)  # fmt: skip
_MAX_FAILURES = 3
_KEYS_PER_QUERY = 500
_EVICTED_AT_ONCE = 64
_MARK_USE_AFTER_SECONDS = 3600  # Marking an entry as used rewrites it, so it is done rarely.
_SCHEMA = """
PRAGMA page_size = 32768;
PRAGMA auto_vacuum = FULL;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS entries (
    key BLOB PRIMARY KEY, used REAL NOT NULL, checksum INTEGER NOT NULL, value BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS entries_by_use ON entries (used);
"""


def default_folder() -> Path:
    return platformdirs.user_cache_path("scone_tf") / "features"


def _checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))


class Cache:
    """Keeps the entries that were used last, up to a size. Threads may share it."""

    def __init__(self, folder: Path, gigabytes: float = DEFAULT_GIGABYTES) -> None:
        self.path = folder / f"features-{FORMAT}.sqlite"
        self._max_bytes = gigabytes * 1e9
        self._opened_at = time.time()
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._failures = 0
        self._warned_of_size = False

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Returns the entries that are present and whole."""
        found = {}
        with self._transaction() as database:
            if database is None:
                return {}
            now, stale = time.time(), []
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                some = keys[start : start + _KEYS_PER_QUERY]
                marks = ",".join("?" * len(some))
                query = f"SELECT key, used < ?, checksum, value FROM entries WHERE key IN ({marks})"
                rows = database.execute(query, (now - _MARK_USE_AFTER_SECONDS, *some)).fetchall()
                for key, is_stale, checksum, value in rows:
                    are_bytes = isinstance(key, bytes) and isinstance(value, bytes)
                    if are_bytes and checksum == _checksum(key, value):
                        found[key] = value
                        if is_stale:
                            stale.append((now, key))
            if stale:
                database.executemany("UPDATE entries SET used = ? WHERE key = ?", stale)
        return found

    def put(self, entries: Mapping[bytes, bytes]) -> None:
        if not entries:
            return
        with self._transaction() as database:
            if database is not None:
                now = time.time()
                rows = [(key, now, _checksum(key, value), value) for key, value in entries.items()]
                database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", rows)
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

    def _evict(self, database: sqlite3.Connection) -> None:
        size = (
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        oldest = "SELECT rowid, used >= ? FROM entries ORDER BY used LIMIT ?"
        while database.execute(size).fetchone()[0] > self._max_bytes:
            rows = database.execute(oldest, (self._opened_at, _EVICTED_AT_ONCE)).fetchall()
            if not rows:
                return
            database.executemany("DELETE FROM entries WHERE rowid = ?", [row[:1] for row in rows])
            _, is_of_this_run = rows[-1]
            if is_of_this_run and not self._warned_of_size:
                self._warned_of_size = True
                log.warning(
                    "These images' features do not all fit into the cache of %g GB, so the next "
                    "run will embed them again. Raise --cache_gb.",
                    self._max_bytes / 1e9,
                )

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection | None]:
        """Gives None if the cache cannot be used. A failure ends the block, but not the job."""
        with self._lock:
            while self._connection is None and self._failures < _MAX_FAILURES:
                try:
                    self.path.parent.mkdir(parents=True, exist_ok=True)
                    self._connection = sqlite3.connect(self.path, 30, check_same_thread=False)
                    self._connection.executescript(_SCHEMA)
                except (*_ERRORS, OSError) as error:
                    self._recover(error)
            try:
                with self._connection or contextlib.nullcontext():
                    yield self._connection
            except _ERRORS as error:
                self._recover(error)

    def _is_damage(self, error: Exception) -> bool:
        code = getattr(error, "sqlite_errorcode", 0)
        if code == sqlite3.SQLITE_READONLY:  # A damaged header can say so too.
            return os.access(self.path, os.W_OK)
        return isinstance(error, UnicodeDecodeError) or code & 0xFF in _DAMAGE

    def _recover(self, error: Exception) -> None:
        self.close()
        self._failures += 1
        if self._failures == _MAX_FAILURES:
            log.warning("Going on without the cache %s: %s.", self.path, error)
        elif self._is_damage(error):
            log.warning("The cache %s was damaged, and is being rebuilt.", self.path)
            with contextlib.suppress(OSError):
                self.path.unlink()


def opened(cache: Any) -> Cache | None:
    """The cache that a caller's `cache` argument means: a folder, or None for no cache."""
    if isinstance(cache, Cache | None):
        return cache
    if not isinstance(cache, str | os.PathLike):
        raise BadSetting(f"`cache` is {cache!r}. Give a folder, or None.")
    return Cache(Path(cache).expanduser())
