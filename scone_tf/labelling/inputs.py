"""From what a Python caller gives as images and labels to items."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from scone_tf.core.errors import InputError
from scone_tf.items import reader
from scone_tf.items.item import PERSON, Item
from scone_tf.items.names import one_spelling
from scone_tf.labelling.options import Options
from scone_tf.system import files
from scone_tf.system.console import log

_CHANNELS = (1, 3, 4)


def is_path(images: Any) -> bool:
    return isinstance(images, str | os.PathLike)


def unlabelled(images: Any, count: int | None = None) -> Iterable[Item]:
    """The items of one image, of several, or of a folder. An iterator stays one.

    Args:
        count: How many images there should be, if that is known.
    """
    if is_path(images):
        found = reader.queries(images)
        found.tell()
        return found.items
    sources = _sources(images, count)
    items = map(_item, sources)
    return list(items) if isinstance(sources, Sequence) else items


def _item(source: Any) -> Item:
    if is_path(source):
        return Item(os.fsdecode(files.user_path(os.fsdecode(source), "`images`")))
    return Item(image=source)


def _sources(images: Any, count: int | None) -> Iterable[Any]:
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


def describe(item: Item, position: int) -> str:
    return item.name if item.path else f"image {position}"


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


def labelled(
    images: Any, labels: Any, earlier: Sequence[Any] = (), groups: Any = None
) -> list[Item]:
    """The items of class folders, of a table, or of images and the labels that a person gave them.

    Args:
        earlier: The classes that a classifier has already.
    """
    if labels is not None:
        names = _plain_labels(labels)
        items = list(unlabelled(images, len(names)))
        items = [
            dataclasses.replace(item, label=name, labelled_by=PERSON)
            for item, name in zip(items, _checked_names(names, len(items), earlier), strict=True)
        ]
    elif is_path(images):
        found = reader.read(images, classes=earlier)
        found.tell()
        items = found.items
    else:
        raise InputError("The images have no labels. Give labels, or a folder of class folders.")
    if groups is None:
        return items
    names = _plain_labels(groups)
    if len(names) != len(items):
        raise InputError(f"There are {len(items)} images and {len(names)} groups. Give one each.")
    return [dataclasses.replace(x, group=str(name)) for x, name in zip(items, names, strict=True)]


def check_two_classes(items: Sequence[Item], source: Any, options: Options) -> None:
    """Refuses items that cannot make a classifier with the listed classes, and says what lacks."""
    classes = options.all_classes(item.label for item in items if item.is_example)
    if len(classes) > 1:
        return
    if options.classes:
        raise InputError(
            f"The only class is {classes[0]!r}. List at least two, with commas between them."
        )
    if not is_path(source):
        raise InputError(
            f"All examples are of the class {classes.pop()!r}. Give at least two classes."
        )
    if any(item.label is not None and not item.is_example for item in items):
        remedy = (
            "The model's own guesses are no examples. Add --classifier to build on the earlier "
            "examples, confirm rows by setting their labelled_by to person, or add "
            "--accept_guesses to learn from them unseen."
        )
    elif reader.is_table(source):
        remedy = "Fill in more labels."
    else:
        remedy = "Put each class's images in a folder of its own, as in examples/cat/1.jpg."
    raise InputError(
        f"{os.fspath(source)} needs labelled images of 2 classes, but has {len(classes)}. {remedy}"
    )
