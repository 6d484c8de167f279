"""TFRecord files of `tf.train.Example`s, read and written without importing TensorFlow.

TensorFlow's own reader cannot seek to a record, and importing it would cost every conversion
worker seconds and hundreds of megabytes.
"""

import array
import itertools
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import google_crc32c
import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.system import files

_HEADER = struct.Struct("<QI")  # The payload's length, and that length's checksum.
_FOOTER = struct.Struct("<I")  # The payload's checksum.
_CHECKSUMS = struct.Struct("<II")
_FRAME = _HEADER.size + _FOOTER.size
_GZIP = b"\x1f\x8b"  # TensorFlow's writer offers it, but such a file allows no random access.
_MAX_RECORD_BYTES = 1 << 31  # No protocol buffer is larger.


def _checksum(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF  # TFRecord's mask.


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    return bytes([*encoded, number])


def _field(number: int, payload: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def encode_example(image: bytes, label: int) -> bytes:
    """Serialises an Example with Meta-Dataset's two features."""
    features = {
        b"image": _field(1, _field(1, image)),
        b"label": _field(3, _field(1, _varint(label))),
    }
    entries = (_field(1, _field(1, key) + _field(2, value)) for key, value in features.items())
    return _field(1, b"".join(entries))


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The (number, payload) of a protocol buffer whose fields are all length-delimited."""
    position = 0
    while position < len(message):
        tag, length = message[position], 0
        for shift in range(0, 64, 7):
            position += 1
            length |= (message[position] & 127) << shift
            if message[position] < 128:
                break
        start, position = position + 1, position + 1 + length
        if tag & 7 != 2 or position > len(message):
            raise ValueError
        yield tag >> 3, message[start:position]


def example_image(example: bytes, feature: str = "image") -> bytes:
    """The image of a serialised Example. Raises `ValueError` if it has none."""
    try:
        for _, entry in _fields(dict(_fields(example))[1]):
            pair = dict(_fields(entry))
            if pair[1] == feature.encode():
                return dict(_fields(dict(_fields(pair[2]))[1]))[1]
    except (KeyError, IndexError, ValueError):
        pass
    raise ValueError(f"it is not an Example with the feature `{feature}`")


def write_class(path: Path, images: Iterable[bytes], label: int) -> np.ndarray:
    """Writes one class's file atomically.

    Returns:
        int64 [images + 1]: where each record starts, then the file's size.
    """
    offsets = array.array("q", [0])
    with files.atomic_write(path) as file:
        for image in images:
            example = encode_example(image, label)
            file.write(_HEADER.pack(len(example), _checksum(struct.pack("<Q", len(example)))))
            file.write(example + _FOOTER.pack(_checksum(example)))
            offsets.append(offsets[-1] + len(example) + _FRAME)
    return np.asarray(offsets, np.int64)


def damaged(path: Path, record: int, offset: int, cause: object) -> InputError:
    return InputError(
        f"{path} is damaged at record {record} (byte {offset}): {cause}. "
        "Restore the file, or convert the source again."
    )


def scan(path: Path) -> np.ndarray:
    """Walks a file's headers. Returns its offsets, as `write_class` does."""
    offsets = array.array("q", [0])
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        while (start := offsets[-1]) < size:
            file.seek(start)
            header = file.read(_HEADER.size)
            length, checksum = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
            if len(header) == _HEADER.size and checksum != _checksum(header[:8]):
                packed = start == 0 and header.startswith(_GZIP)
                cause = "it is compressed with gzip" if packed else "its header is not a TFRecord's"
                raise damaged(path, len(offsets) - 1, start, cause)
            if start + length + _FRAME > size:
                raise damaged(path, len(offsets) - 1, start, "the file is truncated")
            offsets.append(start + length + _FRAME)
    return np.asarray(offsets, np.int64)


def unframe(record: bytes) -> bytes:
    """A whole record's payload. Raises `ValueError` if it fails a check."""
    if len(record) < _FRAME or _HEADER.unpack_from(record)[0] != len(record) - _FRAME:
        raise ValueError("its header is wrong, or records.index is; deleting that makes it anew")
    example = record[_HEADER.size : -_FOOTER.size]
    stored = record[8 : _HEADER.size] + record[-_FOOTER.size :]
    if stored != _CHECKSUMS.pack(_checksum(record[:8]), _checksum(example)):
        raise ValueError("its checksum is wrong")
    return example


def read_example(descriptor: int, start: int, stop: int) -> bytes:
    """Reads the record between two offsets. Raises `ValueError` if it fails a check."""
    if not 0 <= start <= stop <= start + _MAX_RECORD_BYTES:
        raise ValueError("the index is wrong about it; delete records.index")
    return unframe(files.read_at(descriptor, start, stop - start))


def read_all(path: Path) -> Iterator[tuple[int, int, bytes]]:
    """Where each record of a file starts and stops, and its payload."""
    with files.opened_for_seeking(path) as descriptor:
        for record, (start, stop) in enumerate(itertools.pairwise(scan(path).tolist())):
            try:
                yield start, stop, read_example(descriptor, start, stop)
            except ValueError as error:
                raise damaged(path, record, start, error) from None
