"""MNIST's test images, as the extra test source of CNAPs."""

import gzip
import zlib
from pathlib import Path

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.system import files

from .. import layout
from ..download import Download
from ..inputs import enlarged_test_classes
from ..plan import Options, Plan

_ADDRESS = "https://storage.googleapis.com/cvdf-datasets/mnist"
_IMAGES, _LABELS = "t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"
_NAMES = [f"class_{digit}" for digit in range(10)]


def downloads(source: str) -> list[Download]:
    checksums = {
        _IMAGES: "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        _LABELS: "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    }
    return [Download(f"{_ADDRESS}/{name}", name, sha256) for name, sha256 in checksums.items()]


def _read_idx(path: Path, axes: int) -> np.ndarray:
    try:
        with gzip.open(path) as file:
            data = file.read(files.MAX_TEXT_BYTES)  # What is cut off here fails its shape below.
        if data[:4] != bytes([0, 0, 8, axes]):  # 8 stands for unsigned bytes.
            raise ValueError("its header is wrong")
        shape = np.frombuffer(data, ">u4", axes, offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + 4 * axes).reshape(shape)
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(f"{path} is not MNIST's file ({error}). Download it again.") from None


def plan(options: Options) -> Plan:
    root = layout.locate(options, _IMAGES, _LABELS)
    pixels, labels = _read_idx(root / _IMAGES, 3), _read_idx(root / _LABELS, 1)
    return enlarged_test_classes(root / _LABELS, pixels, labels, _NAMES)
