"""Keeps resized images on disk, where later runs and other processes find them.

A file holds one split at one size. Format 1: a little-endian uint32 for each image, then each
image's uint8 [side, side, 3]. The number is 0 for an empty slot, and otherwise the slot's checksum.
So a slot that a kill or a power cut has left half written only counts as missing. Empty slots take
no space where the file system has sparse files.
"""

import contextlib
import errno
import functools
import hashlib
import mmap
import os
import shutil
import weakref
import zlib
from pathlib import Path

import filelock
import numpy as np
import platformdirs

from scone_tf.data.store import ClassStore
from scone_tf.system import files
from scone_tf.system.console import log

try:
    import fcntl
except ImportError:  # Windows, whose files are not sparse either, goes without this cache.
    fcntl = None  # type: ignore[assignment]

FORMAT = 1
DEFAULT_LIMIT_BYTES = 20 << 30
_NO_SPACE = (errno.EDQUOT, errno.ENOSPC)
_SUFFIX = ".pixels"
_KEPT_FREE_BYTES = 2 << 30  # Writing stops here, since checkpoints need the space more.


def default_folder() -> Path:
    return platformdirs.user_cache_path("scone_tf") / "pixels"


def _checksum(pixels: np.ndarray, slot: int) -> int:
    return zlib.crc32(pixels.data, slot) or 1


class _MappedFile:
    """One open file. It is safe across threads and processes, which all write the same pixels."""

    def __init__(self, path: Path, count: int, side: int) -> None:
        self._descriptor = os.open(path, os.O_RDWR)
        weakref.finalize(self, os.close, self._descriptor)
        fcntl.flock(self._descriptor, fcntl.LOCK_SH)  # Marks the file as in use.
        self._map = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
        self._map.madvise(mmap.MADV_RANDOM)
        self._checksums = np.frombuffer(self._map, "<u4", count)
        self._start, self._image_bytes = 4 * count, side * side * 3
        self._images = np.frombuffer(self._map, np.uint8, offset=self._start)
        self._images = self._images.reshape(count, side, side, 3)

    def read(self, slots: np.ndarray, images: np.ndarray) -> np.ndarray:
        """Fills `images`, and returns bool [count] for those that are missing."""
        checksums = self._checksums[slots]
        missing = checksums == 0
        filled = np.flatnonzero(~missing).tolist()
        for i in filled:  # The disk can then fetch all of them at once.
            start = self._offset(slots[i])
            skipped = start % mmap.PAGESIZE
            self._map.madvise(mmap.MADV_WILLNEED, start - skipped, self._image_bytes + skipped)
        for i in filled:
            images[i] = self._images[slots[i]]
            missing[i] = _checksum(images[i], int(slots[i])) != checksums[i]
        return missing

    def write(self, slots: np.ndarray, images: np.ndarray) -> None:
        """Does not write through the map, where a full disk is a crash."""
        for slot, image in zip(slots.tolist(), images, strict=True):
            os.pwrite(self._descriptor, image.data, self._offset(slot))
            os.pwrite(self._descriptor, _checksum(image, slot).to_bytes(4, "little"), 4 * slot)

    def _offset(self, slot: int) -> int:
        return self._start + int(slot) * self._image_bytes


class DiskSlots:
    """The slots of one split. Once its file was given up, all of them are missing."""

    def __init__(self, path: Path, count: int, side: int) -> None:
        self.folder, self._side, self._writes = path.parent, side, True
        self._file: _MappedFile | None = _MappedFile(path, count, side)
        _open_slots.add(self)

    def read(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns images [count, side, side, 3], and bool [count] for those that are missing."""
        file, images = self._file, np.empty((len(slots), self._side, self._side, 3), np.uint8)
        return images, file.read(slots, images) if file else np.ones(len(slots), bool)

    def write(self, slots: np.ndarray, images: np.ndarray) -> None:
        """Stores what it can."""
        file = self._file
        if not (file and self._writes):
            return
        try:
            if shutil.disk_usage(self.folder).free < _KEPT_FREE_BYTES + images.nbytes:
                raise OSError("its disk is nearly full")
            file.write(slots, images)
        except OSError as error:
            self._writes = False
            if error.errno in _NO_SPACE:
                _give_up(self.folder, error)
            else:
                log.warning("The image cache in %s stops growing: %s.", self.folder, error)

    def close(self) -> None:
        self._file = None  # It closes when the last thread has finished with it.


_open_slots: weakref.WeakSet[DiskSlots] = weakref.WeakSet()
_given_up: set[Path] = set()


def _give_up(folder: Path, error: OSError) -> None:
    """Frees all of the cache's space for checkpoints. A quota shows only once it is exceeded."""
    _given_up.add(folder)
    for slots in list(_open_slots):
        if slots.folder == folder:
            slots.close()
    for path in folder.glob(f"*{_SUFFIX}"):
        with contextlib.suppress(OSError):
            path.unlink()
    log.warning(
        "The image cache in %s was emptied, and is off for this run: %s. $XDG_CACHE_HOME moves it.",
        folder, error.strerror,
    )  # fmt: skip


@functools.cache
def _announce(folder: Path, limit: int) -> None:
    log.info(
        "Resized photos are kept in %s, up to %.3g GiB. `Hardware.disk_cache_gib` changes that.",
        folder, limit / 2**30,
    )  # fmt: skip


class DiskCache:
    """The folder of such files. It deletes those that were used longest ago to make room.

    Args:
        limit_bytes: For all files when full. The default is `DEFAULT_LIMIT_BYTES`.
        recipe: Text that differs whenever the same records would give other pixels.
    """

    def __init__(self, folder: Path, limit_bytes: int | None, side: int, recipe: str) -> None:
        self._folder, self._side, self._recipe = folder, side, recipe
        self._limit = DEFAULT_LIMIT_BYTES if limit_bytes is None else limit_bytes

    def open(self, store: ClassStore, split: str, count: int) -> DiskSlots | None:
        """None if the split does not fit, or if the folder or the system cannot hold it."""
        if fcntl is None or self._folder in _given_up:
            return None
        identity = repr((FORMAT, self._recipe, split, store.identity, store.spec.fingerprint()))
        path = self._folder / (hashlib.sha256(identity.encode()).hexdigest()[:32] + _SUFFIX)
        size = count * (4 + self._side**2 * 3)
        try:
            files.make_private_folder(self._folder)
            with filelock.FileLock(self._folder / ".lock"):
                files.remove_unfinished(self._folder)
                if not path.exists() or path.stat().st_size != size:
                    path.unlink(missing_ok=True)
                    if not self._make_room(size):
                        log.info(
                            "%s/%s is not cached on disk, since its %.1f GiB do not fit into %s. "
                            "Raise `Hardware.disk_cache_gib`, if that disk has the space.",
                            store.name, split, size / 2**30, self._folder,
                        )  # fmt: skip
                        return None
                    with files.atomic_write(path, private=True) as file:
                        file.write(bytes(4 * count))
                        file.truncate(size)
                os.utime(path)
                _announce(self._folder, self._limit)
                return DiskSlots(path, count, self._side)
        except OSError as error:
            if error.errno in _NO_SPACE:
                _give_up(self._folder, error)
            else:
                log.warning("%s/%s is not cached on disk: %s.", store.name, split, error)
            return None

    def _make_room(self, size: int) -> bool:
        stats = {path: path.stat() for path in self._folder.glob(f"*{_SUFFIX}")}
        taken = sum(512 * stat.st_blocks for stat in stats.values())
        space = shutil.disk_usage(self._folder).free + taken
        limit = min(self._limit, space - _KEPT_FREE_BYTES)
        excess = size + sum(stat.st_size for stat in stats.values()) - limit
        unused = sorted(filter(_is_unused, stats), key=lambda path: stats[path].st_mtime_ns)
        if excess > sum(stats[path].st_size for path in unused):
            return False
        for path in unused:
            if excess > 0:
                path.unlink()
                excess -= stats[path].st_size
        return True


def _is_unused(path: Path) -> bool:
    with contextlib.suppress(OSError), open(path, "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
