"""The images that have been embedded so far. Files with equal content are one image."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

# Beyond this, features are kept in float16, which moves a score by about 0.001 at most.
_MAX_FLOAT32_BYTES = 640 << 20


@dataclasses.dataclass
class Pile:
    """One thread adds images, and others may read the first `count` of them meanwhile.

    Attributes:
        root: The folder of photos, as an absolute path.
        digests: Each image's content hash, which is also its id in the page.
        rows: The position of each digest.
        paths: Each image's files.
        features: [capacity, feature_size], for the head.
        vectors: float32 [capacity, size], for similarity.
        is_photo: bool [capacity], false for an example that lies elsewhere.
        problems: The path of each file that gave no picture, and the reason.
    """

    root: Path
    count: int = 0
    digests: list[str] = dataclasses.field(default_factory=list)
    rows: dict[str, int] = dataclasses.field(default_factory=dict)
    paths: list[list[str]] = dataclasses.field(default_factory=list)
    features: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 1), np.float32))
    vectors: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 1), np.float32))
    is_photo: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, bool))
    problems: list[tuple[str, str]] = dataclasses.field(default_factory=list)

    def reserve(self, capacity: int, feature_size: int, vector_size: int) -> None:
        fits = 4 * capacity * feature_size <= _MAX_FLOAT32_BYTES
        self.features = np.zeros((capacity, feature_size), np.float32 if fits else np.float16)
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
        self.features[row], self.vectors[row] = features, vector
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
