"""Any image classification dataset of TensorFlow Datasets. Its own splits are pooled.

TFDS's files are TFRecords too. They are read in place, first for the labels and then class by
class, so nothing is copied or held in memory, and the workers need no TensorFlow.
"""

import array
import collections
import contextlib
import functools
import hashlib
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scone_tf.core.errors import InputError, suggestion
from scone_tf.core.reading import Reading
from scone_tf.data import records
from scone_tf.images.intake import Prepared
from scone_tf.system import console, runtime
from scone_tf.system.console import log

from .. import own_images, splits
from ..inputs import Slices
from ..plan import Options, Picture, Plan, assign

_MEASURED = 200  # Images for the intensity window. They are held in memory.


def plan(options: Options) -> Plan:
    runtime.start_tensorflow()
    logging.getLogger("absl").setLevel(logging.ERROR)  # It warns of every unprepared dataset.
    with contextlib.redirect_stdout(sys.stderr):  # TFDS prints its progress.
        builder, image_key, label_key = _prepared(options)
    shards = [Path(path) for split in builder.info.splits.values() for path in split.filepaths]
    total = builder.info.splits.total_num_examples
    feature = builder.info.features[label_key]
    names = dict(enumerate(feature.names)) if feature.num_classes else {}
    classes = _find_classes(shards, total, image_key, label_key)
    is_deep = builder.info.features[image_key].np_dtype == np.uint16
    measured = _some_images(shards, classes.values(), image_key) if is_deep else ()
    reading = own_images.settled(options, measured)
    encode = functools.partial(_encode, image_key, reading, options.shorter_side)
    images = {
        names.get(label, str(label)): Slices(shards, spans, encode)
        for label, spans in classes.items()
    }
    return Plan(assign(images, splits.of_own_classes(options, sorted(images))), reading=reading)


def _image(key: str, record: bytes) -> bytes:
    return records.example_image(records.unframe(record), key)


def _encode(key: str, reading: Reading, shorter_side: int, record: bytes) -> Prepared:
    return own_images.encode(reading, shorter_side, _image(key, record))


def _some_images(
    shards: Sequence[Path], classes: Iterable[np.ndarray], key: str
) -> Iterator[bytes]:
    spans = np.concatenate([np.empty((0, 3), np.int64), *classes])
    some = Slices(shards, spans[:: len(spans) // _MEASURED + 1], functools.partial(_image, key))
    return (item.data for item in some.read() if isinstance(item, Picture))


@contextlib.contextmanager
def _failures(action: str, remedy: str) -> Iterator[None]:
    """Each dataset brings its own code, so TFDS can raise anything."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = "\n".join(str(error).strip().split("\n")[:12])
        raise InputError(f"TFDS could not {action}: {cause}\n{remedy}") from None


def _prepared(options: Options) -> tuple[Any, str, str]:
    """The dataset's builder, and the names of its image and label features."""
    import tensorflow_datasets as tfds

    name, root = str(options.tfds_name), options.data_root
    base = name.partition("/")[0]
    if ":" in base and not base.partition(":")[2][:1].isdigit() and not options.download:
        raise InputError(f"TFDS looks up the namespace of {name!r} online. Pass --download.")
    with _failures(f"open {name!r}", "Check --tfds_name and --data_root."):
        try:
            builder = tfds.builder(name, data_dir=root)
        except tfds.core.DatasetNotFoundError:
            known = tfds.list_builders(with_community_datasets=False)
            raise InputError(
                f"Neither TFDS nor {root} has a dataset {name!r}.{suggestion(base, known)} "
                "Check --tfds_name."
            ) from None
    keys = _feature_names(tfds.features, builder.info, options)  # Before hours of downloading.
    if not builder.is_prepared():
        if not options.download:
            raise InputError(
                f"{name} is not prepared in {root}. Pass --download, or set --data_root to the "
                "`data_dir` that has it."
            )
        with _failures(f"prepare {name}", "Mend that, then run the same command again."):
            builder.download_and_prepare()
    if builder.info.file_format not in (None, tfds.core.FileFormat.TFRECORD):
        raise InputError(
            f"{builder.data_dir} is in the format {builder.info.file_format.value}, not tfrecord. "
            "Pass --download with another --data_root."
        )
    return builder, *keys


def _feature_names(kinds: Any, info: Any, options: Options) -> tuple[str, str]:
    features = dict(info.features.items()) if isinstance(info.features, kinds.FeaturesDict) else {}
    images = [
        key
        for key, feature in features.items()
        if isinstance(feature, kinds.Image) and feature.np_dtype in (np.uint8, np.uint16)
    ]
    labels = [key for key, feature in features.items() if isinstance(feature, kinds.ClassLabel)]
    usual = [*(info.supervised_keys or ()), "image", "label"]

    def choose(keys: list[str]) -> str | None:
        return keys[0] if len(keys) == 1 else next((key for key in usual if key in keys), None)

    if not (image := choose(images)) or not labels:
        raise InputError(
            f"{options.tfds_name} does not have one image and a class label for each example, "
            f"but {console.some(sorted(features), 12)}. Choose an image classification dataset."
        )
    if (label := options.label_column or choose(labels)) not in labels:
        raise InputError(
            f"The class labels of {options.tfds_name} are {', '.join(sorted(labels))}. "
            "Set --label_column to one of them."
        )
    return image, str(label)


def _find_classes(
    shards: Sequence[Path], total: int, image_key: str, label_key: str
) -> dict[int, np.ndarray]:
    """For each label, int64 [images, 3]: the shard, first byte and end of each of its records."""
    import tensorflow as tf

    rows: dict[int, array.array[int]] = collections.defaultdict(lambda: array.array("q"))
    with console.progress("Listing", total, "image", leave=False) as bar:
        for shard, path in enumerate(shards):
            for start, stop, example in records.read_all(path):
                features = tf.train.Example.FromString(example).features.feature
                # A missing image is rejected when it is read.
                image = next(iter(features[image_key].bytes_list.value), b"")
                label = next(iter(features[label_key].int64_list.value), -1)
                identity = int.from_bytes(hashlib.sha256(image).digest()[:8], signed=True)
                rows[label].extend((shard, start, stop, identity))
                bar.update()
    if unlabelled := len(rows.pop(-1, ())) // 4:
        log.info("Leaving out %s images without a label.", f"{unlabelled:,}")
    classes, repeats = {}, 0
    for label, row in rows.items():
        # Some splits are subsets of others. A repeat could be both support and query.
        table = np.reshape(row, (-1, 4))
        classes[label] = table[np.sort(np.unique(table[:, 3], return_index=True)[1]), :3]
        repeats += len(table) - len(classes[label])
    if repeats:
        log.info("Leaving out %s exact repeats of images within their class.", f"{repeats:,}")
    return classes
