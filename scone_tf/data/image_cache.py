"""Keeps resized images, so that each is decoded only once: photos on disk, and others in memory."""

import threading

import numpy as np

from scone_tf.data.disk_cache import DiskCache, DiskSlots
from scone_tf.data.store import ClassStore

# Smaller images, such as Quick Draw's 35 million, are cheap to decode and would flood the disk.
_SMALLEST_PHOTO_BYTES = 4096


class _MemorySlots:
    """Like `DiskSlots`. Memory is committed only as slots are filled."""

    def __init__(self, count: int, side: int) -> None:
        self._images = np.empty((count, side, side, 3), np.uint8)
        self._filled = np.zeros(count, bool)

    def read(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        missing = ~self._filled[slots]  # First, since another thread may be filling a slot.
        return self._images[slots], missing

    def write(self, slots: np.ndarray, images: np.ndarray) -> None:
        # Threads may race to fill a slot, but they write the same pixels.
        self._images[slots] = images
        self._filled[slots] = True


class SplitCache:
    """A slot for every image of one split."""

    def __init__(self, store: ClassStore, split: str, slots: DiskSlots | _MemorySlots) -> None:
        classes = store.spec.classes(split)
        self._first_class = classes.start
        self._starts = np.cumsum([0, *(store.spec.images_per_class[i] for i in classes)])
        self.read, self.write = slots.read, slots.write

    def slots(self, class_ids: np.ndarray, records: np.ndarray) -> np.ndarray:
        return self._starts[class_ids - self._first_class] + records


class ImageCache:
    """Gives a cache to each split that fits what is left of the budgets, in order of first use."""

    def __init__(self, memory_bytes: int, side: int, disk: DiskCache | None = None) -> None:
        self._memory_left, self._side, self._disk = memory_bytes, side, disk
        self._splits: dict[tuple[ClassStore, str], SplitCache | None] = {}
        self._lock = threading.Lock()

    def of(self, store: ClassStore, split: str) -> SplitCache | None:
        with self._lock:
            if (store, split) not in self._splits:
                slots = self._new_slots(store, split)
                self._splits[store, split] = SplitCache(store, split, slots) if slots else None
            return self._splits[store, split]

    def _new_slots(self, store: ClassStore, split: str) -> DiskSlots | _MemorySlots | None:
        count = sum(store.spec.images_per_class[i] for i in store.spec.classes(split))
        if not count:
            return None
        holds_photos = store.bytes_per_image >= _SMALLEST_PHOTO_BYTES
        if self._disk and holds_photos and (slots := self._disk.open(store, split, count)):
            return slots
        size = count * self._side**2 * 3
        if size > self._memory_left:
            return None
        self._memory_left -= size
        return _MemorySlots(count, self._side)
