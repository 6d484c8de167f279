"""From what a Python caller gives as images and labels to lists of both."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from scone_tf.core.errors import InputError
from scone_tf.items.names import one_spelling
from scone_tf.labelling import folders
from scone_tf.system.console import log

_CHANNELS = (1, 3, 4)


def as_sources(images: Any, count: int | None = None) -> Iterable[Any]:
    """Lets one image, or a folder, stand where several images are expected.

    Args:
        count: How many images there should be, if that is known.
    """
    if isinstance(images, str | os.PathLike):
        return folders.queries(Path(images).expanduser())
    shape: Sequence[int] = tuple(getattr(images, "shape", ()))
    if len(shape) == 2 and shape[1] == 1 and np.asarray(images).dtype.kind in "OU":
        return list(np.asarray(images)[:, 0])  # A table's column of paths.
    one_array = len(shape) == 2 or (len(shape) == 3 and shape[2] in _CHANNELS)
    if one_array or isinstance(images, bytes | Image.Image) or not isinstance(images, Iterable):
        return [images]
    if len(shape) == 3 and shape[0] in (3, 4) and count != shape[0]:
        # It cannot be refused, since the last batch of a loop over grey images may look the same.
        log.warning(
            "An array of shape %s is read as %d grey images. If it is one image with its channels "
            "first, reorder its axes to [height, width, channels] with np.moveaxis(image, 0, -1). "
            "To pass grey images without this warning, give list(images).",
            shape, shape[0],
        )  # fmt: skip
        return list(images)
    return images


def describe(source: Any, position: int) -> str:
    if isinstance(source, Image.Image) and getattr(source, "filename", None):
        return f"image {position} ({os.fsdecode(source.filename)})"  # type: ignore[attr-defined]
    return str(source) if isinstance(source, str | os.PathLike) else f"image {position}"


def _plain_label(label: Any) -> Any:
    """A label as Python's own type, also if it came as a tensor or as a row of one column."""
    if isinstance(label, list | tuple) or hasattr(label, "__array__"):
        array = np.asarray(label)
        if array.size != 1:
            raise InputError(
                f"Each label has the shape {array.shape}. Give one string or integer for each "
                "image; for one-hot labels, that is np.argmax(labels, -1)."
            )
        label = array.item()
    # TensorFlow's strings are bytes.
    return label.decode("utf-8", "surrogateescape") if isinstance(label, bytes) else label


def _plain_labels(labels: Any) -> list[Any]:
    if hasattr(labels, "__array__"):  # Iterating over a data frame would give its headings.
        labels = np.atleast_1d(np.asarray(labels))
    elif isinstance(labels, str | bytes) or not isinstance(labels, Iterable):
        labels = [labels]
    return list(map(_plain_label, labels))


def _checked_names(names: list[Any], count: int, earlier: Sequence[Any]) -> list[Any]:
    if len(names) != count or not count:
        raise InputError(f"There are {count} images and {len(names)} labels. Give one label each.")
    kinds = {type(name) for name in (*earlier, *names)}
    if kinds not in ({str}, {int}, {bool}):
        found = ", ".join(sorted(kind.__name__ for kind in kinds))
        raise InputError(f"The labels are of type {found}. Give only strings, or only integers.")
    if kinds == {str}:
        spelling = one_spelling(names, earlier)
        return [spelling[name] for name in names]
    return names


def listed(images: Any, labels: Any, earlier: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The sources and their classes, from class folders, a table, or images and labels."""
    if labels is not None:
        names = _plain_labels(labels)
        sources = list(as_sources(images, len(names)))
    elif isinstance(images, str | os.PathLike):
        sources, names = folders.examples(images, 1 if earlier else 2)
    else:
        raise InputError("The images have no labels. Give labels, or a folder of class folders.")
    names = _checked_names(names, len(sources), earlier)
    if len({*earlier, *names}) < 2:
        raise InputError(f"All examples are of the class {names[0]!r}. Give at least two classes.")
    return sources, names
