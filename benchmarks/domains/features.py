"""Each source's features under `predict`'s default model, computed once and kept in a folder."""

import dataclasses
import io
from pathlib import Path

import numpy as np
import sources

import scone_tf
from scone_tf.labelling.settings import DEFAULT_MODEL
from scone_tf.system import files


@dataclasses.dataclass(frozen=True)
class Embedded:
    """The default's `features` and the peer's `class_tokens`, each float32 [count, size]."""

    features: np.ndarray
    class_tokens: np.ndarray
    labels: np.ndarray
    tracks: np.ndarray | None = None


def load(data: Path, work: Path, name: str) -> Embedded:
    path = work / f"{name}.npz"
    if not path.exists():
        source = sources.load(data, name)
        arrays = {
            "features": scone_tf.embed_images(DEFAULT_MODEL, source.images, precision="float32"),
            "class_tokens": scone_tf.embed_images(DEFAULT_MODEL, source.images, pooling="model"),
            "labels": source.labels,
            **({} if source.tracks is None else {"tracks": source.tracks}),
        }
        np.savez(buffer := io.BytesIO(), **arrays)
        with files.atomic_write(path) as file:
            file.write(buffer.getvalue())
    return Embedded(**np.load(path))
