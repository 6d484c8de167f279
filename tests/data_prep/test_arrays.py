"""The sources that come as arrays, and the loader of their pickles."""

import collections
import gzip
import os
import pickle
import struct

import numpy as np
import pytest
from PIL import Image

from data_prep import pickles
from data_prep.sources import cifar
from scone_tf.core.errors import InputError
from tests.data.helpers import decoded, encoded, photo
from tests.data_prep.helpers import Converted, attempt, write_files
from tests.miniatures import assert_refused

PICTURES = np.stack([photo(seed, 32, 32) for seed in range(3)])
PLANES = PICTURES.transpose(0, 3, 1, 2).reshape(3, -1)


def enlarged(pixels):
    return encoded(Image.fromarray(pixels).convert("RGB").resize((84, 84), Image.LANCZOS), "JPEG")


@pytest.mark.parametrize("protocol", range(6))
def test_plain_data_and_arrays_load_in_every_protocol(tmp_path, protocol):
    arrays = {"c": PICTURES, "f": np.asfortranarray(PLANES), "big": np.arange(5, dtype=">i4")}
    rows = collections.defaultdict(list, a=[np.int64(3), 4])
    (tmp_path / "x").write_bytes(pickle.dumps(arrays | {"rows": rows}, protocol))
    content = pickles.read(tmp_path / "x")
    assert content.pop("rows") == {"a": [3, 4]}
    np.testing.assert_equal(content, arrays)


def test_python_twos_pickles_load(tmp_path):
    """Assembled from the opcodes that Python 2 wrote for CIFAR: `U` starts a byte string."""
    (tmp_path / "x").write_bytes(
        b"\x80\x02}U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\x01K\x03\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN"
        b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89U\x03\x00\x80\xfftbs."
    )
    assert pickles.read(tmp_path / "x")["data"].tolist() == [[0, 128, 255]]


def test_a_pickle_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    for content in (
        {"data": Trap()},
        {"data": np.array([Trap()])},
        {"data": np.array([1], object)},
    ):
        (tmp_path / "x").write_bytes(pickle.dumps(content))
        with pytest.raises(InputError, match="not a pickle of plain data"):
            pickles.read(tmp_path / "x")
    assert not (tmp_path / "sprung").exists()


def test_mini_imagenet_follows_its_three_files(tmp_path):
    classes = {"train": {"n2": [0, 1], "n1": [2]}, "val": {"n0": [2, 0]}, "test": {"n3": [1]}}
    for split, rows in classes.items():
        content = pickle.dumps({"image_data": PICTURES, "class_dict": rows}, 2)
        write_files(tmp_path, {f"mini-imagenet-cache-{split}.pkl": content})
    made = Converted("mini_imagenet", tmp_path, tmp_path / "records")
    assert (made.spec.class_names, made.spec.classes_per_split) == (
        ("n1", "n2", "n0", "n3"),
        (2, 1, 1),
    )
    for name, rows in collections.ChainMap(*classes.values()).items():
        assert made.images[name] == [encoded(PICTURES[row], "JPEG") for row in rows]


MNIST = {
    "t10k-images-idx3-ubyte.gz": gzip.compress(
        struct.pack(">4I", 2051, 3, 28, 28) + PICTURES[:, :28, :28, 0].tobytes()
    ),
    "t10k-labels-idx1-ubyte.gz": gzip.compress(struct.pack(">2I", 2049, 3) + bytes([7, 2, 7])),
}


def test_mnist_is_all_test_and_enlarged(tmp_path):
    made = Converted("mnist", write_files(tmp_path, MNIST), tmp_path / "records")
    assert made.names("test") == ["class_2", "class_7"]
    assert made.images["class_7"] == [enlarged(PICTURES[row, :28, :28, 0]) for row in (0, 2)]


def binary_rows(*labels):
    return np.column_stack([*labels, PLANES]).astype(np.uint8).tobytes()


CIFAR = {
    "cifar-10-batches-py": {
        "test_batch": pickle.dumps({b"data": PLANES, b"labels": [0, 1, 0]}, 2),
        "batches.meta": pickle.dumps({b"label_names": [b"truck", b"cat"]}, 2),
    },
    "cifar-100-python": {
        "test": pickle.dumps({"data": PLANES, "fine_labels": [0, 1, 0], "coarse_labels": [1] * 3}),
        "meta": pickle.dumps({"fine_label_names": ["truck", "cat"], "coarse_label_names": []}),
    },
    "cifar-10-batches-bin": {
        "test_batch.bin": binary_rows([0, 1, 0]),
        "batches.meta.txt": "truck\ncat\n\n",
    },
    "cifar-100-binary": {
        "test.bin": binary_rows([1] * 3, [0, 1, 0]),
        "fine_label_names.txt": "truck\ncat\n",
    },
}


@pytest.mark.parametrize("top", CIFAR)
def test_cifar_is_all_test_and_enlarged(tmp_path, top):
    write_files(tmp_path / top, CIFAR[top])
    made = Converted("cifar" + top.split("-")[1], tmp_path, tmp_path / "records")
    assert made.names("test") == ["cat", "truck"]
    assert made.images["truck"] == [enlarged(PICTURES[0]), enlarged(PICTURES[2])]


def test_small_cifar_keeps_the_first_training_images_at_their_size(tmp_path, monkeypatch):
    monkeypatch.setattr("data_prep.sources.cifar._SMALL_IMAGES_PER_CLASS", 1)
    contents = CIFAR["cifar-100-binary"]
    write_files(tmp_path, contents | {"train.bin": contents["test.bin"], "test.bin": b""})
    made = Converted("cifar100_small", tmp_path, tmp_path / "records")
    np.testing.assert_array_equal([decoded(x) for x in made.images["truck"]], PICTURES[:1])


@pytest.mark.parametrize(
    ("source", "expected"),
    [("cifar_fs", [["bear"], ["otter"], ["rose"]]), ("fc100", [["rose"], ["bear"], ["otter"]])],
)
@pytest.mark.parametrize("version", ["binary", "python"])
def test_cifars_few_shot_splits_pool_both_files(tmp_path, source, expected, version):
    fine, coarse = ["otter", "rose", "bear"], ["large_carnivores", "flowers", "aquatic_mammals"]
    labels = {"train": ([2, 1, 0], [0, 1, 2]), "test": ([0, 2, 1], [2, 0, 1])}
    contents = {f"{part}.bin": binary_rows(*pair) for part, pair in labels.items()}
    contents["fine_label_names.txt"] = "\n".join(fine)
    contents["coarse_label_names.txt"] = "\n".join(coarse)
    if version == "python":
        contents = {
            part: pickle.dumps({"data": PLANES, "coarse_labels": c, "fine_labels": f})
            for part, (c, f) in labels.items()
        }
        contents["meta"] = pickle.dumps({"fine_label_names": fine, "coarse_label_names": coarse})
    made = Converted(source, write_files(tmp_path, contents), tmp_path / "records")
    assert [made.names(split) for split in ("train", "valid", "test")] == expected
    np.testing.assert_array_equal([decoded(x) for x in made.images["otter"]], PICTURES[:2])


def test_cifar_fs_names_real_classes_in_the_published_numbers(real_data):
    names = {path.name: path.name for path in real_data("cifar100").iterdir() if path.is_dir()}
    divided = cifar._divided(names, cifar._CIFAR_FS_VALID, cifar._CIFAR_FS_TEST)
    assert list(map(len, divided)) == [64, 16, 20]


@pytest.mark.parametrize(
    ("source", "contents", "cause"),
    [
        ("mnist", MNIST | {"t10k-images-idx3-ubyte.gz": "<html>"}, "not MNIST's file"),
        ("cifar10", CIFAR["cifar-10-batches-py"] | {"test_batch": b"\x80\x02}"}, "not a pickle"),
        ("cifar10", CIFAR["cifar-10-batches-bin"] | {"test_batch.bin": b"123"}, "not valid"),
        ("cifar10", CIFAR["cifar-10-batches-bin"] | {"batches.meta.txt": "cat"}, "one of 1 labels"),
    ],
)
def test_faulty_arrays_are_refused(tmp_path, source, contents, cause):
    assert_refused(attempt(source, write_files(tmp_path, contents), tmp_path / "records"), cause)
