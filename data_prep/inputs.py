"""The kinds of `Images` that several sources share: files, crops, parts of files, and arrays."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from scone_tf.core.errors import InputError
from scone_tf.images import intake

from . import encoding
from .plan import Picture, Plan, Rejection, assign

Box = tuple[int, int, int, int]  # Left, top, right, bottom; the last two are exclusive.
Encoder = Callable[[bytes], bytes | intake.Prepared]
_ENLARGED_SIDE = 84


def _picture(origin: str, encoded: bytes | intake.Prepared) -> Picture:
    if isinstance(encoded, bytes):
        return Picture(origin, encoded)
    return Picture(origin, encoded.data, encoded.notes)


def stamp(path: str | Path) -> str:
    """Stands in for a file's content, which would take as long to hash as to convert."""
    try:
        stat = os.stat(path)
    except (OSError, ValueError):
        return "missing"
    return f"{stat.st_size} {stat.st_mtime_ns}"


class Files:
    """Files named relative to `root`, each passed through `encode`."""

    def __init__(
        self, root: Path, names: Iterable[str], encode: Encoder = encoding.as_jpeg
    ) -> None:
        self.root, self._encode = root, encode
        # One string takes a third of the memory of a list of ImageNet's 1.3 million names.
        self._names = "".join(f"{name}\0" for name in names)

    @property
    def names(self) -> list[str]:
        return self._names.split("\0")[:-1]

    def __len__(self) -> int:
        return self._names.count("\0")

    def read(self) -> Iterator[Picture | Rejection]:
        for position, name in enumerate(self.names):
            try:
                yield _picture(name, self._convert(position, intake.read_file(self.root / name)))
            except intake.UnreadableImage as error:
                yield Rejection(name, str(error))

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for name in self.names:
            digest.update(os.fsencode(f"{name}\0{stamp(os.path.join(self.root, name))}\0"))
        return digest.hexdigest()

    def _convert(self, position: int, data: bytes) -> bytes | intake.Prepared:
        return self._encode(data)


class Crops(Files):
    """One crop of each named file, at `to_pixels(boxes[i], (width, height))`."""

    def __init__(
        self,
        root: Path,
        names: Iterable[str],
        boxes: np.ndarray,
        to_pixels: Callable[[Sequence[float], tuple[int, int]], Box],
    ) -> None:
        super().__init__(root, names)
        self._boxes, self._to_pixels = boxes, to_pixels

    def fingerprint(self) -> str:
        return hashlib.sha256(super().fingerprint().encode() + self._boxes.tobytes()).hexdigest()

    def _convert(self, position: int, data: bytes) -> bytes:
        with intake.opened(data) as image:
            box = self._to_pixels(self._boxes[position].tolist(), image.size)
            if box[0] >= box[2] or box[1] >= box[3]:
                raise intake.UnreadableImage(f"its box {box} is empty")
            return encoding.jpeg(image.convert("RGB").crop(box))


class Slices:
    """Images inside larger files, at `spans` [count, 3]: a position in `paths`, start and stop."""

    def __init__(
        self,
        paths: Sequence[Path],
        spans: np.ndarray,
        encode: Encoder = encoding.as_jpeg,
    ) -> None:
        self._paths, self._spans, self._encode = paths, spans, encode

    def __len__(self) -> int:
        return len(self._spans)

    def read(self) -> Iterator[Picture | Rejection]:
        for position, start, stop in self._spans:
            origin = f"{self._paths[position].name}, byte {start}"
            with open(self._paths[position], "rb") as file:
                file.seek(start)
                data = file.read(stop - start)
            try:
                yield _picture(origin, self._encode(data))
            except ValueError as error:
                yield Rejection(origin, str(error))

    def fingerprint(self) -> str:
        stamps = " ".join(stamp(self._paths[i]) for i in np.unique(self._spans[:, 0]))
        return hashlib.sha256(stamps.encode() + self._spans.tobytes()).hexdigest()


class Pixels:
    """uint8 [count, height, width] or [count, height, width, 3], enlarged to `side` if given."""

    def __init__(self, pixels: np.ndarray, side: int | None = None, lossless: bool = False) -> None:
        self._pixels, self._side = np.ascontiguousarray(pixels), side
        self._encode = encoding.png if lossless else encoding.jpeg

    def __len__(self) -> int:
        return len(self._pixels)

    def read(self) -> Iterator[Picture | Rejection]:
        for position, pixels in enumerate(self._pixels):
            image = Image.fromarray(pixels).convert("RGB")
            if self._side:
                image = image.resize((self._side, self._side), Image.Resampling.LANCZOS)
            yield Picture(str(position), self._encode(image))

    def fingerprint(self) -> str:
        return hashlib.sha256(self._pixels.tobytes()).hexdigest()


def by_class(
    origin: Path, pixels: np.ndarray, labels: np.ndarray, names: Sequence[str]
) -> dict[str, np.ndarray]:
    """Each class's rows of `pixels`, under its name."""
    known = labels.dtype.kind in "iu" and np.isin(labels, range(len(names))).all()
    if not known or labels.shape != pixels.shape[:1] or pixels.dtype != np.uint8:
        raise InputError(
            f"{origin} does not give each image one of {len(names)} labels. Download it again."
        )
    return {names[label]: pixels[labels == label] for label in np.unique(labels)}


def enlarged_test_classes(
    origin: Path, pixels: np.ndarray, labels: np.ndarray, names: Sequence[str]
) -> Plan:
    """A source as CNAPs added them: all classes in the test split, by name, at 84 pixels."""
    classes = by_class(origin, pixels, labels, names)
    images = {name: Pixels(own, _ENLARGED_SIDE) for name, own in classes.items()}
    return Plan(assign(images, [[], [], sorted(images)]))
