"""A user's labelled examples, as far as a classifier has to keep them."""

import collections
import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.data.intake import UnreadableImage
from scone_tf.inference import inputs
from scone_tf.inference.features import Condition, Featurizer
from scone_tf.system import console
from scone_tf.system.console import log


@dataclasses.dataclass(frozen=True)
class Support:
    """Examples in the order that they were added.

    Attributes:
        names: Each example's class.
        features: float32 [count, feature_size].
        condition: What the features were computed under.
        pixels: The model's inputs. Empty unless further examples can change `condition`.
    """

    names: list[Any]
    features: np.ndarray
    condition: Condition
    pixels: list[np.ndarray]


def numbered(names: Sequence[Any]) -> tuple[list[Any], np.ndarray]:
    """The sorted classes, and each name's position among them, int32 [count]."""
    positions = {name: position for position, name in enumerate(sorted(set(names)))}
    return list(positions), np.array([positions[name] for name in names], np.int32)


def read(
    featurizer: Featurizer, sources: Sequence[Any], names: Sequence[Any], lenient: bool
) -> tuple[list[np.ndarray], list[Any]]:
    """The pixels and classes of the examples. If `lenient`, of those that are readable."""
    pixels, kept, twins = [], [], collections.defaultdict(list)
    with console.progress("Reading", len(sources), "image", leave=False) as bar:
        for position, found in enumerate(featurizer.reader.each(sources, ahead=16)):
            source = inputs.describe(sources[position], position)
            if not isinstance(found, UnreadableImage):
                pixels.append(found)
                kept.append(names[position])
                twins[hashlib.sha256(found.tobytes()).digest()].append(source)
            elif lenient:
                log.warning("Left out the example %s: %s.", console.printable(source), found)
            else:
                raise InputError(f"Cannot read {source}: {found}.")
            bar.update()
    if lost := [repr(name) for name in sorted(set(names) - set(kept))]:
        raise InputError(
            f"No example is readable for {console.some(lost)}. Add images, or remove the folder."
        )
    if same := [" = ".join(group[:2]) for group in twins.values() if len(group) > 1]:
        log.warning(
            "Some examples are the same picture, which distorts the accuracy and the scores: %s.",
            console.printable(console.some(same, 3)),
        )
    return pixels, kept


def extended(
    featurizer: Featurizer, old: Support | None, pixels: list[np.ndarray], names: list[Any]
) -> Support:
    """Adds examples. The earlier ones are embedded again only if their condition has changed."""
    all_names, all_pixels = (old.names + names, old.pixels + pixels) if old else (names, pixels)
    condition = featurizer.condition(np.bincount(numbered(all_names)[1]), all_pixels)
    if old and (not featurizer.depends_on_support or condition.equals(old.condition)):
        features = np.concatenate([old.features, featurizer.embed_examples(pixels, condition)])
    else:
        features = featurizer.embed_examples(all_pixels, condition)
    return Support(all_names, features, condition, all_pixels * featurizer.depends_on_support)
