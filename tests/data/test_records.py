import hypothesis
import hypothesis.strategies as st
import pytest
import tensorflow as tf

from scone_tf.core.errors import InputError
from scone_tf.data import records
from tests.data.helpers import flip_byte, read_with_tensorflow

IMAGES = [b"", b"\0", b"a" * 127, b"b" * 128, bytes(range(256)) * 70 + b"\0\0"]


def example(image, label, **others):
    features = {
        "image": {"bytes_list": {"value": [image]}},
        "label": {"int64_list": {"value": [label]}},
    }
    return tf.train.Example(features={"feature": features | others})


@pytest.mark.parametrize("label", [0, 127, 128, 70_000])
def test_tensorflow_reads_what_we_write(tmp_path, label):
    records.write_class(tmp_path / "ours", IMAGES, label)
    assert read_with_tensorflow(tmp_path / "ours") == [(image, label) for image in IMAGES]


def test_we_read_what_tensorflow_writes(tmp_path):
    others = {"a": {"float_list": {"value": [0.5]}}, "image/id": {"bytes_list": {"value": [b"x"]}}}
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        for image in IMAGES:
            writer.write(example(image, -1, **others).SerializeToString())
    found = [records.example_image(x) for *_, x in records.read_all(tmp_path / "theirs")]
    assert found == IMAGES


def test_offsets_of_writing_and_scanning_agree(tmp_path):
    offsets = records.write_class(tmp_path / "ours", IMAGES, 3).tolist()
    assert offsets == records.scan(tmp_path / "ours").tolist()
    assert offsets[-1] == (tmp_path / "ours").stat().st_size


@hypothesis.given(st.binary(max_size=300), st.integers(0, 2**40))
def test_examples_equal_the_protocol_buffer_librarys(image, label):
    assert tf.train.Example.FromString(records.encode_example(image, label)) == example(
        image, label
    )


def test_every_flipped_byte_and_every_cut_is_noticed(tmp_path):
    path = tmp_path / "ours"
    size = records.write_class(path, [b"picture"], 1)[-1]
    whole = path.read_bytes()
    for position in range(1, size):
        path.write_bytes(whole[:position])
        with pytest.raises(InputError, match="truncated"):
            records.scan(path)
        path.write_bytes(whole)
        flip_byte(path, position)
        with pytest.raises(InputError, match="damaged at record 0"):
            list(records.read_all(path))


def test_records_of_embeddings_are_refused():
    features = {"feature": {"image/embedding": {"float_list": {"value": [1.0]}}}}
    with pytest.raises(ValueError, match="`image`"):
        records.example_image(tf.train.Example(features=features).SerializeToString())


def test_a_failed_write_leaves_nothing(tmp_path):
    def images():
        yield b"one"
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        records.write_class(tmp_path / "ours", images(), 0)
    assert not list(tmp_path.iterdir())
