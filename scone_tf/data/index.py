"""The offset index that gives random access to a source's records.

Format 1, all little-endian int64 after the 8-byte magic: the version, the number of classes, each
class's record count, each class's file size, then for each class its count + 1 offsets. Offsets are
read from the disk as needed, so memory does not grow with the number of images.
"""

import dataclasses
import os
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from scone_tf.system import files

INDEX_FILE = "records.index"
FORMAT = 1
_MAGIC = b"SCONEIDX"
_HEADER = struct.Struct("<8sqq")
_PAIR = struct.Struct("<qq")


@dataclasses.dataclass(frozen=True)
class Index:
    path: Path
    starts: list[int]  # Where each class's offsets begin in the index.

    def bounds(self, descriptor: int, class_id: int, record: int) -> tuple[int, int]:
        """Where a record starts and stops. `descriptor` is the open index."""
        start = self.starts[class_id] + 8 * record
        return _PAIR.unpack(files.read_at(descriptor, start, _PAIR.size))


def _header(counts: Sequence[int], sizes: Sequence[int]) -> bytes:
    return _HEADER.pack(_MAGIC, FORMAT, len(counts)) + np.asarray([counts, sizes], "<i8").tobytes()


def write_index(
    path: Path, counts: Sequence[int], sizes: Sequence[int], offsets: Iterable[np.ndarray]
) -> None:
    """Writes an index, holding one class's offsets at a time."""
    with files.atomic_write(path) as file:
        file.write(_header(counts, sizes))
        for of_class in offsets:
            file.write(of_class.astype("<i8").tobytes())


def open_index(path: Path, counts: Sequence[int], sizes: Sequence[int]) -> Index | None:
    """Returns the index at `path` if it is whole and describes files of these counts and sizes."""
    expected = _header(counts, sizes)
    try:
        with open(path, "rb") as file:
            found, size = file.read(len(expected)), os.fstat(file.fileno()).st_size
    except OSError:
        return None
    if found.startswith(_MAGIC) and len(found) >= _HEADER.size:
        files.check_format(path, max(_HEADER.unpack_from(found)[1], 1), FORMAT)
    starts = np.cumsum([len(expected), *(8 * (count + 1) for count in counts)]).tolist()
    return Index(path, starts) if found == expected and size == starts[-1] else None
