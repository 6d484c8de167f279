"""Brings records into tf.data, and their faults back out of it by file and position."""

import collections
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import InputError
from scone_tf.data.store import ClassStore

_FEATURES = {"image": tf.io.FixedLenFeature([], tf.string)}
# TensorFlow does not say which element its decoder failed on, but it is one of those in flight.
_recently_read: collections.deque[tuple[ClassStore, np.ndarray, np.ndarray]] = collections.deque(
    maxlen=64
)


def read_examples(store: ClassStore, class_ids: np.ndarray, records: np.ndarray) -> np.ndarray:
    examples = np.empty(len(records), object)  # NumPy's own strings drop trailing zeros.
    examples[:] = store.examples(class_ids.tolist(), records.tolist())
    _recently_read.append((store, class_ids, records))
    return examples


def encoded_images(examples: Tensor) -> Tensor:
    return tf.io.parse_example(examples, _FEATURES)["image"]


def iterate(dataset: Iterable[Any]) -> Iterator[Any]:
    """Iterates, restoring the `InputError`s that TensorFlow wraps in a stack trace."""
    try:
        yield from dataset
    except tf.errors.InvalidArgumentError as error:
        if ours := re.search(r"InputError: (.*)", error.message):
            raise InputError(ours[1]) from None
        if re.search("Decode|ParseExample", error.message):
            raise _undecodable() from None
        raise


def _undecodable() -> InputError:
    for store, class_ids, records in reversed(_recently_read.copy()):
        for class_id, record in zip(class_ids.tolist(), records.tolist(), strict=True):
            try:
                tf.io.decode_jpeg(store.image(class_id, record), 3)
            except tf.errors.InvalidArgumentError:
                return store.damaged(class_id, record, "its image is no whole JPEG or PNG")
            except InputError as error:
                return error
    return InputError(
        "A record holds no JPEG or PNG image. Run `python -m scone_tf.data_prep verify` to find it."
    )
