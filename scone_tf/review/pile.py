"""The images that have been embedded so far. Files with equal content are one image."""

import dataclasses
import itertools
import os
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np


class FeatureFile:
    """Rows of float32 in a temporary file, since a large pile's would take gigabytes of memory."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()

    def write(self, row: int, features: np.ndarray) -> None:
        data = features.astype(np.float32, copy=False).tobytes()
        with self._lock:
            self._file.seek(row * len(data))
            while data:  # A write that falls short raises only when it is tried again.
                data = data[self._file.write(data) :]

    def read(self, rows: np.ndarray) -> np.ndarray:
        """float32 [len(rows), size]. Each run of consecutive rows takes one read."""
        found = np.empty((len(rows), self.size), np.float32)
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist()
        with self._lock:
            for start, stop in itertools.pairwise([*starts, len(rows)]):
                self._file.seek(int(rows[start]) * 4 * self.size)
                self._file.readinto(found[start:stop].data)
        return found

    def close(self) -> None:
        with self._lock:
            self._file.close()


@dataclasses.dataclass
class Pile:
    """One thread adds images, and others may read the first `count` of them meanwhile.

    Attributes:
        root: The folder of photos, as an absolute path.
        digests: Each image's content hash, which is also its id in the page.
        rows: The position of each digest.
        paths: Each image's files.
        features: Each image's features, for the head.
        vectors: float32 [capacity, size], for similarity.
        is_photo: bool [capacity], false for an example that lies elsewhere.
        problems: The path of each file that gave no picture, and the reason.
    """

    root: Path
    count: int = 0
    digests: list[str] = dataclasses.field(default_factory=list)
    rows: dict[str, int] = dataclasses.field(default_factory=dict)
    paths: list[list[str]] = dataclasses.field(default_factory=list)
    features: FeatureFile = dataclasses.field(default_factory=lambda: FeatureFile(0))
    vectors: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 1), np.float32))
    is_photo: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, bool))
    problems: list[tuple[str, str]] = dataclasses.field(default_factory=list)

    def reserve(self, capacity: int, feature_size: int, vector_size: int) -> None:
        self.features.size = feature_size
        self.vectors = np.zeros((capacity, vector_size), np.float32)
        self.is_photo = np.zeros(capacity, bool)

    def add(
        self, path: str, digest: str, features: np.ndarray, vector: np.ndarray, is_photo: bool
    ) -> None:
        row = self.rows.get(digest, self.count)
        self.is_photo[row] |= is_photo
        if row < self.count:
            self.paths[row].append(path)
            return
        self.features.write(row, features)
        self.vectors[row] = vector
        self.digests.append(digest)
        self.paths.append([path])
        self.rows[digest] = row
        self.count += 1

    def short(self, path: str) -> str:
        """A path relative to the photos' folder, if it lies there. So that folder may move."""
        return path.removeprefix(os.path.join(self.root, ""))

    def stored_paths(self, digests: Sequence[str]) -> dict[str, bytes]:
        return {each: os.fsencode(self.short(self.paths[self.rows[each]][0])) for each in digests}

    def full(self, stored: bytes) -> str:
        return os.path.join(self.root, os.fsdecode(stored))
