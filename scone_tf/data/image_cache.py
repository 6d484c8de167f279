"""Keeps the decoded images of small splits in memory."""

import threading

import numpy as np

from scone_tf.data.store import ClassStore


class SplitCache:
    """Slots for every image of one split. Memory is committed only as slots are filled."""

    def __init__(self, store: ClassStore, split: str, side: int) -> None:
        classes = store.spec.classes(split)
        self._first_class = classes.start
        self._starts = np.cumsum([0, *(store.spec.images_per_class[i] for i in classes)])
        self._images = np.empty((self._starts[-1], side, side, 3), np.uint8)
        self._filled = np.zeros(self._starts[-1], bool)

    def slots(self, class_ids: np.ndarray, records: np.ndarray) -> np.ndarray:
        return self._starts[class_ids - self._first_class] + records

    def missing(self, slots: np.ndarray) -> np.ndarray:
        return ~self._filled[slots]

    def complete(self, slots: np.ndarray, missing: np.ndarray, decoded: np.ndarray) -> np.ndarray:
        """Stores the `decoded` images of the `missing` slots, and returns those of all `slots`."""
        # Threads may race to fill a slot, but they write the same pixels.
        self._images[slots[missing]] = decoded
        self._filled[slots[missing]] = True
        return self._images[slots]


class ImageCache:
    """Gives a cache to each split that fits what is left of the budget, in order of first use."""

    def __init__(self, budget_bytes: int, side: int) -> None:
        self._left, self._side = budget_bytes, side
        self._splits: dict[tuple[ClassStore, str], SplitCache | None] = {}
        self._lock = threading.Lock()

    def of(self, store: ClassStore, split: str) -> SplitCache | None:
        with self._lock:
            if (store, split) not in self._splits:
                count = sum(store.spec.images_per_class[i] for i in store.spec.classes(split))
                size = count * self._side**2 * 3
                fits = 0 < size <= self._left
                self._left -= size if fits else 0
                self._splits[store, split] = SplitCache(store, split, self._side) if fits else None
            return self._splits[store, split]
