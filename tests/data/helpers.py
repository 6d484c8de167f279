"""Small sources whose pixels say which record they are."""

import io

import numpy as np
import tensorflow as tf
from PIL import Image

from scone_tf.data import records
from scone_tf.data.hierarchy import Graph
from scone_tf.data.spec import DatasetSpec, write_spec


def encoded(image, form="PNG", **options):
    buffer = io.BytesIO()
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(buffer, form, **options)
    return buffer.getvalue()


def noise(seed=0, height=12, width=16):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def photo(seed=0, height=48, width=64):
    """Smooth, so that it survives lossy formats, and with no symmetry."""
    return np.asarray(Image.fromarray(noise(seed, 3, 4)).resize((width, height)))


def decoded(data):
    """By TensorFlow, as a model would get it."""
    return tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE").numpy()


def difference(first, second):
    assert np.shape(first) == np.shape(second)
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def tag(class_id, record):
    """Red is the class and green the record."""
    return encoded(Image.new("RGB", (6, 4), (class_id % 256, record, 200)))


def plain_spec(sizes, per_split=None, name="toy"):
    names = tuple(f"c{number}" for number in range(len(sizes)))
    return DatasetSpec(name, names, tuple(sizes), per_split or (len(sizes), 0, 0))


def tree(groups, classes):
    """A training hierarchy with a root, the named `groups` of class ids, and their leaves."""
    names = tuple(f"c{number:03}" for number in range(classes))
    children = dict.fromkeys(names, ()) | {"root": tuple(groups)}
    children |= {group: tuple(names[i] for i in ids) for group, ids in groups.items()}
    train, empty = Graph(children, dict.fromkeys(children, "")), Graph({}, {})
    graphs = {"train": train, "valid": empty, "test": empty}
    return DatasetSpec("tree", names, (20,) * classes, (classes, 0, 0), graphs=graphs)


def write_source(folder, sizes, per_split=None, image=tag):
    folder.mkdir(parents=True)
    for label, size in enumerate(sizes):
        images = (image(label, record) for record in range(size))
        records.write_class(folder / f"{label}.tfrecords", images, label)
    write_spec(folder, plain_spec(sizes, per_split, folder.name))
    return folder


def read_with_tensorflow(path):
    """The (image, label) of each record."""
    examples = map(tf.train.Example.FromString, tf.compat.v1.io.tf_record_iterator(str(path)))
    features = (example.features.feature for example in examples)
    return [(f["image"].bytes_list.value[0], f["label"].int64_list.value[0]) for f in features]


def flip_byte(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)
