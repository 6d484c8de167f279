"""A model's features of a user's images."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.core.reading import Reading
from scone_tf.encoding.cache import opened
from scone_tf.encoding.encoder import Encoder
from scone_tf.encoding.pixels import Encoded
from scone_tf.images.notes import Summary
from scone_tf.items.item import Item
from scone_tf.labelling import inputs, learning
from scone_tf.labelling.options import Options
from scone_tf.system import console
from scone_tf.system.console import log


def embed_images(
    model: Any,
    images: Any,
    *,
    support: Any = None,
    labels: Any = None,
    pooling: str = Options.pooling,
    reading: Reading | None = None,
    cache: Any = None,
    precision: str = Options.precision,
) -> np.ndarray:
    """Returns the features that `predict` would use, float32 [count, feature_size].

        features = scone_tf.embed_images("hf://facebook/dinov2-small", "photos/")

    Args:
        model: A learner, or anything that `load_model` takes.
        images: As for `FewShotClassifier`. A folder gives its files in the order of their paths.
        support: Labelled examples, as `fit` takes them. A model that adapts, as SCONE does to the
            shots, needs them.
        labels: The classes of `support`, unless that is a folder of class folders.
        pooling: As for `FewShotClassifier`, and so are `reading`, `cache` and `precision`.
    """
    options = Options(model=model, pooling=pooling, reading=reading, precision=precision)
    items = list(inputs.unlabelled(images))
    labelled = [] if support is None else inputs.labelled(support, labels)
    encoder, _ = learning.open_model(options, opened(cache))
    if support is None:
        encoder.check_needs_no_examples(argument="`support`")
    encoder = learning.prepared(options, encoder, labelled, items, is_lenient=labels is None)
    features = np.empty((len(items), encoder.feature_size), np.float32)
    for position, found in enumerate(_with_progress(encoder, items)):
        if found.features is None:
            name = inputs.describe(found.item, position)
            raise InputError(f"Cannot read {name}: {found.error}. Leave it out of `images`.")
        features[position] = found.features
    return features


def embed_pile(encoder: Encoder, items: Sequence[Item]) -> tuple[list[Encoded], np.ndarray]:
    """The readable items, and their features [count, feature_size]. It reports the others."""
    features = np.empty((len(items), encoder.feature_size), np.float32)
    readable: list[Encoded] = []
    for found in _with_progress(encoder, items):
        if found.features is None:
            log.warning("Skipped %s: %s.", console.printable(found.item.name), found.error)
            continue
        features[len(readable)] = found.features
        readable.append(Encoded(found.item, notes=found.notes))
    if not readable:
        raise InputError("No query is a readable image. Check --query.")
    return readable, features[: len(readable)]


def _with_progress(encoder: Encoder, items: Sequence[Item]) -> Iterator[Encoded]:
    notes = Summary()
    with console.progress("Embedding", len(items), "image", leave=False) as bar:
        for position, found in enumerate(encoder.encode(items)):
            notes.add(inputs.describe(found.item, position), found.notes)
            yield found
            bar.update()
    notes.close()
