"""Each source's features under `predict`'s default model, computed once and kept in a folder."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import sources
from PIL import Image

from scone_tf.core.reading import Reading
from scone_tf.encoding import DEFAULT_MODEL, presets
from scone_tf.encoding.encoder import Encoder, batches
from scone_tf.labelling import inputs
from scone_tf.learners import transfer
from scone_tf.system import files

import patch_grid  # isort: skip  (It imports TensorFlow, which scone_tf must start.)

_SAVED_EVERY = 200


@dataclasses.dataclass(frozen=True)
class Embedded:
    """The default's `features` and the peer's `class_tokens`, each float32 [count, size]."""

    features: np.ndarray
    class_tokens: np.ndarray
    labels: np.ndarray
    tracks: np.ndarray | None = None


@functools.cache
def encoder() -> Encoder:
    """The default's views and then the plain class token, so that one pass serves the peer too."""
    learner, _ = presets.open_model(DEFAULT_MODEL)
    views = [*learner.backbone.views, f"blend:{learner.backbone.depth}:0"]
    return Encoder(transfer.with_views(learner, views, None))


def _embed(images: Sequence[Any], framing: str) -> list[np.ndarray]:
    if framing == "grid":
        return patch_grid.embed(encoder(), images)
    return _by(encoder().with_reading(Reading(invert=False, framing=framing)), images)


def _by(encoder: Encoder, images: Sequence[Any]) -> list[np.ndarray]:
    return [np.asarray(each.features) for each in encoder.encode(inputs.unlabelled(images))]


def _is_square(image: Any) -> bool:
    if isinstance(image, np.ndarray):
        return image.shape[0] == image.shape[1]
    with Image.open(image) as file:
        return file.width == file.height


def _kept(path: Path, images: Sequence[Any], wanted: list[int], embed: Callable) -> dict:
    """The features by position, of the `wanted` images and of those that earlier runs wanted."""
    found = {}
    if path.exists():
        with np.load(path) as stored:
            found = dict(zip(stored["positions"].tolist(), stored["features"], strict=True))
    for some in batches([i for i in wanted if i not in found], _SAVED_EVERY):
        found |= zip(some, embed([images[i] for i in some]), strict=True)
        with files.atomic_write(path) as file:
            np.savez(file, positions=list(found), features=list(found.values()))
    return found


def of_encoder(
    encoder: Encoder, source: sources.Source, taken: np.ndarray, path: Path
) -> np.ndarray:
    """Another model's features of the images at the positions `taken`, which `path` keeps."""
    kept = _kept(path, source.images, taken.tolist(), functools.partial(_by, encoder))
    return np.stack([kept[position] for position in taken])


def load(
    data: Path, work: Path, name: str, framing: str = "crop", taken: np.ndarray | None = None
) -> Embedded:
    """The features of a source's images, or of those at the positions `taken`.

    Args:
        framing: 'grid', or as for `Reading`. All but 'crop' give a square picture the same pixels.
    """
    source, by_framing = sources.load(data, name), collections.defaultdict(list)
    taken = np.arange(len(source.labels)) if taken is None else taken
    for position in taken.tolist():
        is_shared = framing != "crop" and _is_square(source.images[position])
        by_framing["pad" if is_shared else framing].append(position)
    found = {}
    for way, wanted in by_framing.items():
        kept = _kept(
            work / f"{name}.{way}.npz",
            source.images,
            wanted,
            functools.partial(_embed, framing=way),
        )
        found |= {position: kept[position] for position in wanted}
    rows = np.stack([found[position] for position in taken])
    features, class_tokens = np.split(rows, [-rows.shape[1] // (len(presets.VIEWS) + 1)], 1)
    tracks = None if source.tracks is None else source.tracks[taken]
    return Embedded(features, class_tokens, source.labels[taken], tracks)
