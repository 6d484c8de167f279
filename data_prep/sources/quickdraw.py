"""Quick, Draw!: one `.npy` file of 28 x 28 bitmaps per class."""

import importlib.metadata
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from scone_tf.core.errors import InputError
from scone_tf.items import listing

from .. import encoding, inputs, layout, splits
from ..download import Download
from ..plan import Options, Picture, Plan, Rejection, assign

_SIDE = 28
_ROWS_AT_ONCE = 4096


def downloads(source: str) -> list[Download]:
    """TFDS lists the 345 addresses with their checksums. Reading its list does not import it."""
    listing = importlib.metadata.distribution("tensorflow-datasets").locate_file(
        "tensorflow_datasets/datasets/quickdraw_bitmap/checksums.tsv"
    )
    rows = (line.split("\t") for line in layout.lines(Path(str(listing))))
    return [Download(url, url.rpartition("/")[2], sha256) for url, _, sha256, *_ in rows]


class Drawings:
    """The rows of one file, read a few at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._count = len(self._rows())

    def __len__(self) -> int:
        return self._count

    def read(self) -> Iterator[Picture | Rejection]:
        for start in range(0, self._count, _ROWS_AT_ONCE):
            # Mapped anew each time, because pages that were read stay in a map's memory.
            rows = np.array(self._rows()[start : start + _ROWS_AT_ONCE])
            rows = rows * np.uint8(255) if rows.dtype == bool else rows
            for pixels in rows.reshape(-1, _SIDE, _SIDE):
                yield Picture(self._path.name, encoding.jpeg(Image.fromarray(pixels)))

    def fingerprint(self) -> str:
        return inputs.stamp(self._path)

    def _rows(self) -> np.ndarray:
        try:
            rows = np.lib.format.open_memmap(self._path, mode="r")
        except (ValueError, EOFError):
            raise InputError(
                f"{self._path} is truncated or not a NumPy array. Download it again."
            ) from None
        if rows.shape[1:] != (_SIDE * _SIDE,) or rows.dtype not in (np.uint8, bool):
            raise InputError(
                f"{self._path} holds {rows.dtype} {list(rows.shape)}, not rows of 784 bytes. "
                "Use Quick, Draw!'s `numpy_bitmap` files."
            )
        return rows


def plan(options: Options) -> Plan:
    paths = [path for path in options.data_root.glob("*.npy") if not listing.is_litter(path.name)]
    if not paths:
        raise InputError(
            f"{options.data_root} has no .npy files. For quickdraw, set --data_root to the "
            "folder with one `<class>.npy` per class."
        )
    images = {path.stem: Drawings(path) for path in paths}
    complete = sorted(each.gives.removesuffix(".npy") for each in downloads(options.source))
    return Plan(assign(images, splits.of_benchmark(options, sorted(images), complete)))
