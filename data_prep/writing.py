"""Writes one class's records, and then its entry in the journal."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from scone_tf.data import records
from scone_tf.data.spec import FILE_PATTERN

from . import copies
from .journal import Journal, Written
from .plan import Images, Rejection
from .pool import Tick


class Task(NamedTuple):
    class_id: int
    images: Images
    fingerprint: str
    keep_origins: bool


def write(journal: Journal, task: Task, tick: Tick) -> None:
    rejected: list[tuple[str, str]] = []
    notes: list[tuple[str, str, str]] = []
    origins, digests, sketches = [], [], []

    def pictures() -> Iterator[bytes]:
        for item in task.images.read():
            tick()
            if isinstance(item, Rejection):
                rejected.append(item)
                continue
            notes.extend((item.origin, *note) for note in item.notes)
            if task.keep_origins:
                origins.append(item.origin)
                digests.append(hashlib.sha256(item.data).hexdigest()[:24])
                sketches.append(copies.sketch(item.data))
            yield item.data

    path = journal.records / FILE_PATTERN.format(task.class_id)
    offsets = records.write_class(path, pictures(), task.class_id)
    count, size = len(offsets) - 1, int(offsets[-1])
    written = Written(task.fingerprint, count, size, rejected, origins, digests, notes, sketches)
    journal.save(task.class_id, written, offsets)
