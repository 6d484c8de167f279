"""A user's labelled examples, as far as a classifier has to keep them."""

import collections
import dataclasses
import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from scone_tf import console
from scone_tf.console import log
from scone_tf.data.intake import UnreadableImage
from scone_tf.errors import InputError
from scone_tf.inference import folders
from scone_tf.inference.features import Condition, Featurizer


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


def as_sources(images: Any) -> Iterable[Any]:
    """Lets one image, or a folder, stand where several images are expected."""
    if isinstance(images, str | os.PathLike):
        return folders.queries(Path(images).expanduser())
    shape: Sequence[int] = getattr(images, "shape", ())
    one_array = len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))
    if one_array or isinstance(images, bytes | Image.Image) or not isinstance(images, Iterable):
        return [images]
    return images


def describe(source: Any, position: int) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else f"image {position}"


def _checked_names(labels: Any, count: int, earlier: Sequence[Any]) -> list[Any]:
    labels = [labels] if isinstance(labels, str) or not isinstance(labels, Iterable) else labels
    names = [name.item() if isinstance(name, np.generic) else name for name in labels]
    if len(names) != count or not count:
        raise InputError(f"There are {count} images and {len(names)} labels. Give one label each.")
    kinds = {type(name) for name in (*earlier, *names)}
    if kinds not in ({str}, {int}, {bool}):
        found = ", ".join(sorted(kind.__name__ for kind in kinds))
        raise InputError(f"The labels are of type {found}. Give only strings, or only integers.")
    return names


def listed(images: Any, labels: Any, earlier: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The sources and their classes, from a folder of class folders or from images and labels."""
    if labels is not None:
        sources = list(as_sources(images))
    elif isinstance(images, str | os.PathLike):
        sources, labels = folders.examples(Path(images).expanduser(), 1 if earlier else 2)
    else:
        raise InputError("The images have no labels. Give labels, or a folder of class folders.")
    names = _checked_names(labels, len(sources), earlier)
    if len({*earlier, *names}) < 2:
        raise InputError(f"All examples are of the class {names[0]!r}. Give at least two classes.")
    return sources, names


def read(
    featurizer: Featurizer, sources: Sequence[Any], names: Sequence[Any], lenient: bool
) -> tuple[list[np.ndarray], list[Any]]:
    """The pixels and classes of the examples. If `lenient`, of those that are readable."""
    pixels, kept, twins = [], [], collections.defaultdict(list)
    with console.progress("Reading", len(sources), "image", leave=False) as bar:
        for position, found in enumerate(featurizer.reader.each(sources, ahead=16)):
            source = describe(sources[position], position)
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
