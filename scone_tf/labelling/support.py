"""A user's labelled examples, as far as a classifier has to keep them."""

import collections
import dataclasses
import hashlib
import itertools
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from scone_tf.core.errors import InputError
from scone_tf.encoding.cache import Cache
from scone_tf.images.intake import UnreadableImage
from scone_tf.labelling import inputs
from scone_tf.labelling.examples import Example
from scone_tf.labelling.extraction import Extractor, fingerprints_of
from scone_tf.labelling.features import Featurizer
from scone_tf.labelling.pixels import PixelReader
from scone_tf.layers.context import EncoderState
from scone_tf.learners.episodic import Adapted, AdaptsTo
from scone_tf.system import console
from scone_tf.system.console import log


@dataclasses.dataclass(frozen=True)
class Support:
    """Examples in the order that they were added.

    Attributes:
        features: float32 [count, feature_size].
        adapted: What the features were computed under, as `Featurizer.adapt` gives it.
        pixels: The model's inputs. Empty unless further examples can change `adapted`.
    """

    examples: list[Example]
    features: np.ndarray
    adapted: Adapted
    pixels: list[np.ndarray]

    @property
    def names(self) -> list[Any]:
        return [example.name for example in self.examples]

    @property
    def paths(self) -> list[str | None]:
        return [example.path for example in self.examples]

    @property
    def files(self) -> list[str]:
        """What messages call each example."""
        return [path or f"example {position}" for position, path in enumerate(self.paths)]

    @property
    def encoder(self) -> EncoderState:
        return self.adapted.encoder

    def without(self, positions: Iterable[int]) -> "Support":
        """Drops examples. `adapted` is out of date until `extended` has seen the result."""
        kept = sorted(set(range(len(self.examples))) - set(positions))
        pixels = [self.pixels[i] for i in kept] if self.pixels else []
        return Support([self.examples[i] for i in kept], self.features[kept], self.adapted, pixels)


class Offered(NamedTuple):
    """Images that are to become `examples`. If `lenient`, unreadable ones are left out."""

    sources: Sequence[Any]
    examples: Sequence[Example]
    lenient: bool = False


def numbered(names: Sequence[Any]) -> tuple[list[Any], np.ndarray]:
    """The sorted classes, and each name's position among them, int32 [count]."""
    positions = {name: position for position, name in enumerate(sorted(set(names)))}
    return list(positions), np.array([positions[name] for name in names], np.int32)


def identified(reader: PixelReader, sources: Sequence[Any], cache: Cache | None) -> list[Example]:
    """Gives each image's path and digest, and no class. An unreadable image has no digest."""
    found = []
    for source, fingerprint in zip(sources, fingerprints_of(sources, cache), strict=True):
        if isinstance(source, str | os.PathLike):
            found.append(Example(None, os.fsdecode(source), fingerprint and fingerprint.digest))
            continue
        try:
            content = source if isinstance(source, bytes) else reader(source).tobytes()
            found.append(Example(None, None, hashlib.sha256(content).hexdigest()))
        except UnreadableImage:
            found.append(Example(None))
    return found


def offer(
    reader: PixelReader,
    sources: Sequence[Any],
    names: Sequence[Any],
    cache: Cache | None,
    lenient: bool,
    by_person: Sequence[bool] | None = None,
) -> Offered:
    examples = [
        example._replace(name=name, by_person=said)
        for example, name, said in zip(
            identified(reader, sources, cache), names, by_person or [True] * len(names), strict=True
        )
    ]
    return Offered(sources, examples, lenient)


def fixed_state(featurizer: Featurizer, shots: int = 1) -> Adapted:
    """The state for two classes of `shots` examples, for a model that needs no pixels of theirs."""
    return featurizer.adapt([], np.repeat(np.arange(2, dtype=np.int32), shots))


def extended(
    featurizer: Featurizer,
    reader: PixelReader,
    cache: Cache | None,
    old: Support | None,
    new: Offered,
) -> Support:
    """Adds examples. The earlier ones are embedded again only if the encoder has changed."""
    if featurizer.learner.adapts_to is AdaptsTo.NOTHING:
        adapted = old.adapted if old else fixed_state(featurizer)
        groups = Extractor(featurizer, reader, adapted.encoder, cache).each(new.sources)
        results = (
            UnreadableImage(each.error) if each.features is None else each.features
            for each in itertools.chain.from_iterable(groups)
        )
        examples, rows = _readable(new, results, "Learning")
        if old:
            examples, rows = old.examples + examples, [*old.features, *rows]
        return Support(examples, np.stack(rows), adapted, [])

    examples, pixels = with_pixels(reader, old, new)
    adapted = featurizer.adapt(pixels, numbered([example.name for example in examples])[1])
    if old and _are_equal(adapted.encoder, old.encoder):
        added = pixels[len(old.pixels) :]
        rows = [*featurizer.embed_examples(added, adapted.encoder)] if added else []
        return Support(examples, np.stack([*old.features, *rows]), adapted, pixels)
    return Support(examples, featurizer.embed_examples(pixels, adapted.encoder), adapted, pixels)


def with_pixels(
    reader: PixelReader, old: Support | None, new: Offered
) -> tuple[list[Example], list[np.ndarray]]:
    """The earlier examples and the readable new ones, and the pixels of each."""
    examples, added = _readable(new, reader.each(new.sources, ahead=16), "Reading")
    return (old.examples + examples, old.pixels + added) if old else (examples, added)


def _readable(
    new: Offered, results: Iterable[np.ndarray | UnreadableImage], activity: str
) -> tuple[list[Example], list[np.ndarray]]:
    """The examples that gave pixels or features, and those."""
    examples, arrays, twins = [], [], collections.defaultdict(list)
    with console.progress(activity, len(new.sources), "image", leave=False) as bar:
        for position, found in enumerate(results):
            source = inputs.describe(new.sources[position], position)
            if not isinstance(found, UnreadableImage):
                examples.append(new.examples[position])
                arrays.append(found)
                twins[hashlib.sha256(found.tobytes()).digest()].append(source)
            elif new.lenient:
                log.warning("Left out the example %s: %s.", console.printable(source), found)
            else:
                raise InputError(f"Cannot read {source}: {found}.")
            bar.update()
    if lost := {each.name for each in new.examples} - {each.name for each in examples}:
        raise InputError(
            f"No example is readable for {console.some(list(map(repr, sorted(lost))))}. Add "
            "images, or remove the folder."
        )
    if same := [" = ".join(group[:2]) for group in twins.values() if len(group) > 1]:
        log.warning(
            "Some examples are the same picture, which distorts the accuracy and the scores: %s.",
            console.printable(console.some(same, 3)),
        )
    return examples, arrays


def _are_equal(first: EncoderState, second: EncoderState) -> bool:
    return all(map(np.array_equal, tf.nest.flatten(first), tf.nest.flatten(second)))
