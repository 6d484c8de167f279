"""The little of the formats' structure that Pillow does not tell, or is too strict about."""

import itertools
import re
import struct
import zlib
from typing import NamedTuple

JPEG_START, JPEG_END, PNG_START = b"\xff\xd8\xff", b"\xff\xd9", b"\x89PNG\r\n\x1a\n"
JPEG_2000_STARTS = (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51")
_HEAD_BYTES = 4096
_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PICTURE_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_USEFUL_CHUNKS = (b"eXIf", b"iCCP")
_MAX_CHUNKS = 200_000
_MAX_SEGMENTS = 10_000


class Frame(NamedTuple):
    """A JPEG's frame header."""

    position: int
    marker: int
    bits: int
    height: int
    width: int
    channels: int

    @property
    def is_common(self) -> bool:
        """Baseline or progressive with Huffman codes, which every decoder takes."""
        return self.marker <= 0xC2

    @property
    def is_lossless(self) -> bool:
        return self.marker & 3 == 3


def jpeg_frame(data: bytes) -> Frame | None:
    position = 2
    for _ in range(_MAX_SEGMENTS if data.startswith(JPEG_START) else 0):
        position = data.find(b"\xff", position)
        if not 0 <= position <= len(data) - 10:
            break
        marker = data[position + 1]
        if marker in _FRAME_MARKERS:
            return Frame(position, marker, *struct.unpack_from(">BHHB", data, position + 4))
        is_padding = marker in (0, 0xFF)
        position += 1 if is_padding else 2 + int.from_bytes(data[position + 2 : position + 4])
    return None


def has_all_scans(data: bytes, frame: Frame) -> bool:
    """Whether the scans' headers bring all 64 coefficients of each channel to their last bit."""
    finished: set[tuple[int, int]] = set()
    position = frame.position
    for _ in range(_MAX_SEGMENTS):
        if (position := data.find(b"\xff\xda\0", position + 1)) < 0:
            break
        length = int.from_bytes(data[position + 2 : position + 4])
        header = data[position + 5 : position + 2 + length]
        if len(header) == length - 3 >= 5 and header[-1] & 15 == 0:
            coefficients = range(header[-3], min(header[-2] + 1, 64))
            finished.update(itertools.product(header[:-3:2], coefficients))
    return frame.is_lossless or len(finished) >= 64 * frame.channels


def png_depth(data: bytes) -> int | None:
    is_png = data.startswith(PNG_START) and data[12:16] == b"IHDR" and len(data) > 24
    return data[24] if is_png else None


def colour_depth(data: bytes) -> int:
    """The bits a sample of a binary PPM or a colour JPEG 2000. It is 0 for any other file."""
    head = data[:_HEAD_BYTES]
    if head.startswith(b"P6"):
        top = re.match(rb"P6\s+\d+\s+\d+\s+(\d{1,5})\s", re.sub(rb"#[^\r\n]*", b"", head))
        return int(top[1]).bit_length() if top else 0
    if head.startswith(JPEG_2000_STARTS):
        # The codestream's header ends with the number of channels, and the first one's depth.
        size = re.search(rb"\xff\x4f\xff\x51.{36}\0[\3\4](.)", head, re.DOTALL)
        return (size[1][0] & 0x7F) + 1 if size else 0
    return 0


def bare_png(data: bytes) -> bytes:
    """The file without its text and other metadata, whose size or faults Pillow would refuse."""
    kept: list[bytes | memoryview] = [PNG_START]
    view, position = memoryview(data), len(PNG_START)
    for _ in range(_MAX_CHUNKS):
        name = data[position + 4 : position + 8]
        if len(name) < 4 or name == b"IEND":
            break
        end = position + 12 + int.from_bytes(data[position : position + 4])
        chunk = view[position:end]
        if name in _PICTURE_CHUNKS or (name in _USEFUL_CHUNKS and _is_sound(chunk)):
            kept.append(chunk)
        position = end
    return b"".join([*kept, b"\0\0\0\0IEND\xaeB`\x82"])


def _is_sound(chunk: memoryview) -> bool:
    if zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
        return False
    if chunk[4:8] != b"iCCP":
        return True
    stream = zlib.decompressobj()
    try:
        stream.decompress(bytes(chunk[8:-4]).partition(b"\0\0")[2], 1 << 20)  # Pillow's limit.
    except zlib.error:
        return False
    return stream.eof
