"""From what a Python caller gives as images and labels to lists of both."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from scone_tf.core.errors import InputError
from scone_tf.inference import folders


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
