"""The images that have been read so far. Files with equal content are one image."""

import enum
import itertools
import os
import tempfile
import threading
from pathlib import Path

import numpy as np

from scone_tf.encoding.pixels import Encoded
from scone_tf.images.notes import Note
from scone_tf.items.item import Item, Rejection
from scone_tf.labelling import groups
from scone_tf.review.store import File


class Place(enum.IntEnum):
    """Where an image's file is. Of several equal files, the greatest counts."""

    GONE = 0
    ELSEWHERE = 1
    PILE = 2


class FeatureFile:
    """Rows of float32 in a temporary file. A map of it would count as gigabytes of memory."""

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


class Pile:
    """One thread adds images, and others may read the first `count` of them meanwhile.

    Attributes:
        root: The folder that paths are shown and stored from, as an absolute path.
        ids: Each image's `Item.id`.
        rows: The position of each id.
        files: Each image's items with their places. Their labels mean nothing here.
        vectors: float32 [capacity, size], for similarity.
        places: int8 [capacity], of `Place`.
        groups: int [count], each image's position in `group_names`, once all are read.
        problems: What gave no picture, and why.
        changed: For an image whose file showed another picture when it was labelled, the old id.
        missing: The ids of the labelled images that are nowhere.
    """

    def __init__(self, root: Path, capacity: int, feature_size: int, vector_size: int) -> None:
        self.root, self.count = root, 0
        self.ids: list[str] = []
        self.rows: dict[str, int] = {}
        self.files: list[list[tuple[Item, Place]]] = []
        self.notes: list[tuple[Note, ...]] = []
        self.pictures: list[str | None] = []
        self.features = FeatureFile(feature_size)
        self.vectors = np.zeros((capacity, vector_size), np.float32)
        self.places = np.zeros(capacity, np.int8)
        self.is_blank = np.zeros(capacity, bool)
        self.groups: np.ndarray | None = None
        self.group_names: list[str] = []
        self.problems: list[Rejection] = []
        self.changed: dict[int, str] = {}
        self.missing: list[str] = []

    def add(self, image: Encoded, vector: np.ndarray, place: Place) -> None:
        assert image.item.id and image.features is not None
        row = self.rows.get(image.item.id, self.count)
        self.places[row] = max(self.places[row], place)
        if row < self.count:
            known = [*self.files[row], (image.item, place)]
            self.files[row] = sorted(known, key=lambda file: (-file[1], file[0].path))
            return
        self.features.write(row, image.features)
        self.vectors[row], self.is_blank[row] = vector, image.is_blank
        self.ids.append(image.item.id)
        self.files.append([(image.item, place)])
        self.notes.append(image.notes)
        self.pictures.append(image.picture)
        self.rows[image.item.id] = row
        self.count += 1

    def item(self, row: int) -> Item:
        return self.files[row][0][0]

    def in_order(self, rows: np.ndarray) -> np.ndarray:
        """By their paths, which is the order of a burst."""
        return np.array(sorted(rows.tolist(), key=lambda row: self.item(row).name), int)

    def find_groups(self) -> None:
        order = self.in_order(np.arange(self.count))
        names = groups.names([self.item(row) for row in order], self.vectors[order])
        positions = {name: position for position, name in enumerate(dict.fromkeys(names))}
        numbers = np.zeros(self.count, int)
        numbers[order] = [positions[name] for name in names]
        self.group_names, self.groups = list(positions), numbers

    def group_name(self, row: int) -> str | None:
        return self.item(row).group if self.groups is None else self.group_names[self.groups[row]]

    def short(self, path: str | None) -> str:
        """A path from `root`, if it lies there. So that folder may move."""
        return os.path.abspath(str(path)).removeprefix(os.path.join(self.root, ""))

    def stored_file(self, row: int) -> File:
        return File(self.short(self.item(row).path), self.pictures[row])
