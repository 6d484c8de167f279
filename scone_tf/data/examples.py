"""Brings records into tf.data, and their faults back out of it."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import InputError
from scone_tf.data.store import ClassStore

_FEATURES = {"image": tf.io.FixedLenFeature([], tf.string)}


def read_examples(store: ClassStore, class_ids: np.ndarray, records: np.ndarray) -> np.ndarray:
    examples = np.empty(len(records), object)  # NumPy's own strings drop trailing zeros.
    examples[:] = store.examples(class_ids.tolist(), records.tolist())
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
            raise InputError(
                "A record holds no whole JPEG or PNG image. Run `python -m scone_tf.data_prep "
                "verify` to find it."
            ) from None
        raise
