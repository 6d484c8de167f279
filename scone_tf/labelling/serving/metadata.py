"""Finds the orientation and the colour profile in a JPEG, a PNG or a WebP, inside a graph."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from scone_tf.core.episode import Tensor

JPEG, PNG, WEBP = range(3)
_ORIENTATION_TAG, _ENTRY_BYTES = 0x0112, 12
_SHORTS, _LONGS = (3, 8), (4, 9)  # TIFF's numbers for the unsigned and the signed type.
_EXIF, _XMP, _ICC = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0", b"ICC_PROFILE\0"
_PNG_XMP, _PNG_HEX_EXIF = b"XML:com.adobe.xmp\0", b"Raw profile type exif\0"
_TO_END = -1


class Chunks(NamedTuple):
    """The parts of a file in their order: `names` and `contents`, both string [count]."""

    names: Tensor
    contents: Tensor

    def find(self, name: bytes, prefix: bytes = b"") -> Tensor:
        """string [found]: what follows `prefix` in the chunks of this name that start with it."""
        is_wanted = (self.names == name) & has(self.contents, prefix)
        return tf.strings.substr(tf.boolean_mask(self.contents, is_wanted), len(prefix), _TO_END)

    def first(self, name: bytes, prefix: bytes = b"") -> Tensor:
        """The first of `find`, or an empty string."""
        return tf.concat([self.find(name, prefix), [b""]], 0)[0]


class Metadata(NamedTuple):
    """A file's EXIF, XMP and ICC profile. Each is a string, and empty if the file has none."""

    exif: Tensor
    xmp: Tensor
    profile: Tensor


def require(condition: Tensor | bool, fault: str) -> None:
    """Fails the request unless `condition` holds. A `tf.function` runs every such check."""
    tf.raw_ops.Assert(condition=condition, data=[f"Cannot read an image: {fault}."])


def has(text: Tensor, prefix: bytes) -> Tensor:
    """Whether each string starts with `prefix`."""
    return tf.strings.substr(text, 0, len(prefix)) == prefix


def part(text: Tensor, start: Tensor | int, length: Tensor | int) -> Tensor:
    """`text[start:start + length]`, which is short or empty past the end, as in Python."""
    start = tf.minimum(tf.cast(start, tf.int64), tf.cast(tf.strings.length(text), tf.int64))
    return tf.strings.substr(text, start, tf.cast(length, tf.int64))


def numbers(
    text: Tensor,
    start: Tensor | int,
    size: int,
    count: Tensor | int = 1,
    big_endian: Tensor | bool = True,
) -> Tensor:
    """int64 [count]: the unsigned integers of `size` bytes from `start` on, and 0 past the end."""
    wanted = tf.cast(count, tf.int32) * size
    found = tf.cast(tf.io.decode_raw(part(text, start, wanted), tf.uint8), tf.int64)
    digits = tf.reshape(tf.pad(found, [[0, wanted - tf.size(found)]]), [-1, size])
    places = [256**place for place in range(size)]
    falling, rising = tf.constant(places[::-1], tf.int64), tf.constant(places, tf.int64)
    return tf.reduce_sum(digits * tf.where(big_endian, falling, rising), 1)


def file_format(encoded: Tensor) -> Tensor:
    """`JPEG`, `PNG` or `WEBP`."""
    is_webp = has(encoded, b"RIFF") & (part(encoded, 8, 4) == b"WEBP")
    matches = tf.stack([has(encoded, b"\xff\xd8\xff"), has(encoded, b"\x89PNG"), is_webp])
    require(tf.reduce_any(matches), "it is no JPEG, PNG or WebP. Decode it, and use `pixels`")
    return tf.argmax(tf.cast(matches, tf.int32), output_type=tf.int32)


def _walk(
    encoded: Tensor, start: int, read: Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]
) -> Chunks:
    """`read` maps a position to the name and content of the chunk there, and the next position."""
    size = tf.cast(tf.strings.length(encoded), tf.int64)

    def step(position: Tensor, names: tf.TensorArray, contents: tf.TensorArray) -> tuple:
        name, content, following = read(position)
        return following, names.write(names.size(), name), contents.write(names.size(), content)

    empty = [tf.TensorArray(tf.string, 0, dynamic_size=True, element_shape=[]) for _ in range(2)]
    _, names, contents = tf.while_loop(
        lambda position, *_: position < size, step, (tf.constant(start, tf.int64), *empty)
    )
    return Chunks(names.stack(), contents.stack())


def jpeg_segments(encoded: Tensor) -> Chunks:
    """The segments before the first scan, each named by its marker."""

    def read(position: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        marker, length = tf.unstack(numbers(encoded, position, 2, 2), 2)
        is_segment = (
            (marker >= 0xFFC0) & (marker < 0xFFFF) & ((marker < 0xFFD0) | (marker > 0xFFD9))
        )
        length = tf.where(is_segment, tf.maximum(length, 2), 2)
        # Decoders pass over fill and stray bytes between the segments, one at a time.
        following = position + tf.where(is_segment, 2 + length, 1)
        following = tf.where(marker == 0xFFDA, tf.int64.max, following)
        return part(encoded, position, 2), part(encoded, position + 4, length - 2), following

    return _walk(encoded, 2, read)


def png_chunks(encoded: Tensor) -> Chunks:
    def read(position: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        length, name = numbers(encoded, position, 4)[0], part(encoded, position + 4, 4)
        following = tf.where(name == b"IEND", tf.int64.max, position + 12 + length)
        return name, part(encoded, position + 8, length), following

    return _walk(encoded, 8, read)


def webp_chunks(encoded: Tensor) -> Chunks:
    def read(position: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        length = numbers(encoded, position + 4, 4, big_endian=False)[0]
        following = position + 8 + length + length % 2
        return part(encoded, position, 4), part(encoded, position + 8, length), following

    return _walk(encoded, 12, read)


def of_jpeg(segments: Chunks) -> Metadata:
    exif = tf.strings.reduce_join(segments.find(b"\xff\xe1", _EXIF))
    pieces = segments.find(b"\xff\xe2", _ICC)  # Each starts with its number and their count.
    order = tf.argsort(tf.cast(tf.io.decode_raw(pieces, tf.uint8, fixed_length=1), tf.int32), 0)
    pieces = tf.strings.substr(tf.gather(pieces, tf.reshape(order, [-1])), 2, _TO_END)
    xmp = segments.first(b"\xff\xe1", _XMP)
    return Metadata(exif, xmp, tf.strings.reduce_join(pieces))


def of_png(chunks: Chunks) -> Metadata:
    exif, xmp, packed = (
        chunks.first(b"eXIf"),
        chunks.first(b"iTXt", _PNG_XMP),
        chunks.first(b"iCCP"),
    )
    hidden = [
        chunks.find(b"iTXt", _PNG_XMP + b"\1"),
        chunks.find(b"zTXt", _PNG_XMP),
        *(chunks.find(name, _PNG_HEX_EXIF) for name in (b"tEXt", b"zTXt", b"iTXt")),
    ]
    require(
        (tf.size(tf.concat(hidden, 0)) == 0) | (exif != b""),
        "its orientation may be in a packed text chunk. Turn it upright, and save it without one",
    )
    # The profile follows its name, a zero, and the number of the compression.
    start = tf.argmax(tf.cast(numbers(packed, 0, 1, 80) == 0, tf.int32)) + 2
    profile = tf.cond(
        packed == b"",
        lambda: packed,
        lambda: tf.io.decode_compressed(part(packed, start, _TO_END), "ZLIB"),
    )
    return Metadata(exif, xmp + chunks.first(b"tEXt", _PNG_XMP), profile)


def of_webp(chunks: Chunks) -> Metadata:
    return Metadata(chunks.first(b"EXIF"), chunks.first(b"XMP "), chunks.first(b"ICCP"))


def orientation(exif: Tensor, xmp: Tensor) -> Tensor:
    """EXIF's number for the turn that makes a picture upright: int32, from 1 to 8.

    As in Pillow, XMP counts only where EXIF has no such tag.
    """
    # \C is any byte. Without a match, the second alternative leaves the text empty.
    digit = tf.strings.regex_replace(xmp, r'^(?:\C*?tiff:Orientation(?:="|>)([0-9])\C*|\C*)', r"\1")
    tagged = _exif_orientation(exif)
    found = tf.where(tagged >= 0, tagged, numbers(digit, 0, 1)[0] - ord("0"))
    return tf.cast(tf.where((found >= 1) & (found <= 8), found, 1), tf.int32)


def _exif_orientation(exif: Tensor) -> Tensor:
    """int64: the tag's value in the first directory, or -1."""
    tiff = tf.where(has(exif, _EXIF), part(exif, len(_EXIF), _TO_END), exif)
    big_endian = has(tiff, b"MM")

    def read(start: Tensor | int, size: int, count: Tensor | int = 1) -> Tensor:
        return numbers(tiff, start, size, count, big_endian)

    directory = read(4, 4)[0]
    count = tf.where(big_endian | has(tiff, b"II"), read(directory, 2)[0], 0)
    tags = read(directory + 2, 2, count * _ENTRY_BYTES // 2)[:: _ENTRY_BYTES // 2]
    position = tf.reduce_max(tf.concat([tf.where(tags == _ORIENTATION_TAG)[:, 0], [-1]], 0))
    entry = directory + 2 + _ENTRY_BYTES * tf.maximum(position, 0)
    kind = read(entry + 2, 2)[0]
    is_short, is_long = (tf.reduce_any(kind == types) for types in (_SHORTS, _LONGS))
    require((position < 0) | is_short | is_long, "its EXIF orientation is no integer. Mend the tag")
    value = tf.where(is_long, read(entry + 8, 4)[0], read(entry + 8, 2)[0])
    return tf.where(position < 0, position, value)
