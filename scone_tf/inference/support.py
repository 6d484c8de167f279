"""A user's labelled examples, as far as a classifier has to keep them."""

import collections
import dataclasses
import hashlib
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from scone_tf.core.errors import InputError
from scone_tf.data.intake import UnreadableImage
from scone_tf.inference import inputs
from scone_tf.inference.features import Featurizer
from scone_tf.inference.pixels import PixelReader
from scone_tf.layers.context import EncoderState
from scone_tf.learners.episodic import Adapted, AdaptsTo
from scone_tf.system import console
from scone_tf.system.console import log


class Examples(NamedTuple):
    """Each readable example's class, its path if it came from a file, and the model's input."""

    names: list[Any]
    paths: list[str | None]
    pixels: list[np.ndarray]


@dataclasses.dataclass(frozen=True)
class Support:
    """Examples in the order that they were added.

    Attributes:
        names: Each example's class.
        paths: Each example's file, or None.
        features: float32 [count, feature_size].
        adapted: What the features were computed under, as `Featurizer.adapt` gives it.
        pixels: The model's inputs. Empty unless further examples can change `adapted`.
    """

    names: list[Any]
    paths: list[str | None]
    features: np.ndarray
    adapted: Adapted
    pixels: list[np.ndarray]

    @property
    def encoder(self) -> EncoderState:
        return self.adapted.encoder


def numbered(names: Sequence[Any]) -> tuple[list[Any], np.ndarray]:
    """The sorted classes, and each name's position among them, int32 [count]."""
    positions = {name: position for position, name in enumerate(sorted(set(names)))}
    return list(positions), np.array([positions[name] for name in names], np.int32)


def read(
    reader: PixelReader, sources: Sequence[Any], names: Sequence[Any], lenient: bool
) -> Examples:
    """Reads the examples. If `lenient`, it leaves unreadable ones out."""
    kept, twins = Examples([], [], []), collections.defaultdict(list)
    with console.progress("Reading", len(sources), "image", leave=False) as bar:
        for position, found in enumerate(reader.each(sources, ahead=16)):
            source = inputs.describe(sources[position], position)
            if not isinstance(found, UnreadableImage):
                kept.names.append(names[position])
                kept.paths.append(
                    source if isinstance(sources[position], str | os.PathLike) else None
                )
                kept.pixels.append(found)
                twins[hashlib.sha256(found.tobytes()).digest()].append(source)
            elif lenient:
                log.warning("Left out the example %s: %s.", console.printable(source), found)
            else:
                raise InputError(f"Cannot read {source}: {found}.")
            bar.update()
    if lost := [repr(name) for name in sorted(set(names) - set(kept.names))]:
        raise InputError(
            f"No example is readable for {console.some(lost)}. Add images, or remove the folder."
        )
    if same := [" = ".join(group[:2]) for group in twins.values() if len(group) > 1]:
        log.warning(
            "Some examples are the same picture, which distorts the accuracy and the scores: %s.",
            console.printable(console.some(same, 3)),
        )
    return kept


def extended(featurizer: Featurizer, old: Support | None, new: Examples) -> Support:
    """Adds examples. The earlier ones are embedded again only if the encoder has changed."""
    names, paths, pixels = new
    if old:
        names, paths, pixels = old.names + names, old.paths + paths, old.pixels + pixels
    adapted = featurizer.adapt(pixels, numbered(names)[1])
    keeps_pixels = featurizer.learner.adapts_to > AdaptsTo.NOTHING
    if old and (not keeps_pixels or _are_equal(adapted.encoder, old.encoder)):
        added = featurizer.embed_examples(new.pixels, adapted.encoder)
        features = np.concatenate([old.features, added])
    else:
        features = featurizer.embed_examples(pixels, adapted.encoder)
    return Support(names, paths, features, adapted, pixels if keeps_pixels else [])


def _are_equal(first: EncoderState, second: EncoderState) -> bool:
    return all(map(np.array_equal, tf.nest.flatten(first), tf.nest.flatten(second)))
