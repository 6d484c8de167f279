"""The library, and through it the tf.data pipeline."""

import inspect
import itertools
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from scone_tf import data
from scone_tf.data import pipeline
from scone_tf.data.sampling import BatchSampler, EpisodeSampler
from scone_tf.data.spec import write_spec
from scone_tf.data.store import ClassStore
from tests.data.helpers import encoded, flip_byte, noise, plain_spec, tree, write_source
from tests.miniatures import CHECKOUT, call_train

SMALL = data.Preprocessing(8, mean=(0, 0, 0), std=(1 / 255,) * 3)  # Floats from 0 to 255.
FIXED = data.EpisodeConfig(2, 2, 2)
both_types = pytest.mark.parametrize("normalize", [True, False], ids=["float32", "uint8"])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("library")
    write_source(root / "a", [9, 4, 30, 12, 7, 20, 5, 6], (2, 0, 6))
    write_source(root / "b", [60] * 7, (2, 0, 5))
    write_source(root / "noise", [4, 4], image=lambda *_: encoded(noise(0, 10, 10)))
    return root


def take(root, sources, count, config=None, split="test", preprocessing=SMALL, **options):
    options = {"numbers": range(count), "preprocessing": preprocessing} | options
    return list(data.numpy_episodes(root, sources, split, config, **options))


def assert_tagged(images, class_ids, records):
    expected = np.stack([class_ids, records], -1)[:, None, None]
    assert np.abs(images[..., :2] - expected).max() < 1e-3


@pytest.mark.parametrize(
    "options", [{}, {"normalize": False}, {"normalize": False, "cache_bytes": 10**6}]
)
def test_each_image_is_the_record_that_the_episode_names(root, options):
    episodes = take(root, ["a", "b"], 40, **options)
    assert 10 < sum(episode.source for episode in episodes) < 30  # Whatever the sources' sizes.
    for number, e in enumerate(episodes):
        assert_tagged(e.support_images, e.class_ids[e.support_labels], e.support_records)
        assert_tagged(e.query_images, e.class_ids[e.query_labels], e.query_records)
        store = ClassStore(root / "ab"[e.source])
        plan = EpisodeSampler(store.name, store.spec, "test", data.EpisodeConfig(), 0)(number)
        np.testing.assert_array_equal(e.support_records, plan.support_records)
    assert data.class_names(str(root), "a")[5] == "c5"


@both_types
def test_batches_count_labels_from_the_splits_first_class(root, normalize):
    options = {"preprocessing": SMALL, "normalize": normalize}
    for batch in itertools.islice(data.numpy_batches(root, ["a", "b"], "test", 16, **options), 5):
        assert_tagged(batch.images, batch.class_ids, batch.records)
        assert batch.labels.shape == (16,) and (batch.labels == batch.class_ids - 2).all()


def test_the_shards_of_a_batch_make_up_the_batch(root):
    store, reader = ClassStore(root / "b"), pipeline.Reader(SMALL)
    sampler = BatchSampler("b", store.spec, "test", 8, 0)
    shards = list(reader.batches([store], [sampler], pipeline.counter(6, 8), shards=2))
    found = [
        pair for s in shards for pair in zip(s.class_ids.numpy(), s.records.numpy(), strict=True)
    ]
    assert sorted(found) == sorted(zip(*sampler(3), strict=True))


@both_types
def test_any_range_of_numbers_gives_the_same_augmented_episodes(root, normalize):
    options = {"augmentation": data.Augmentation(min_area=0.3), "normalize": normalize}
    whole = take(root, "noise", 8, FIXED, "train", **options)
    part = take(root, "noise", 0, FIXED, "train", numbers=range(3, 8, 2), **options)
    np.testing.assert_equal(part, whole[3::2])
    assert not np.array_equal(whole[0].query_images, whole[1].query_images)


def test_shapes_and_types_suit_other_frameworks(root):
    spec = data.episodes(root, "b", "test").element_spec
    assert spec.support_images == tf.TensorSpec([None, 128, 128, 3], tf.float32)
    assert spec.query_labels == tf.TensorSpec([None], tf.int32) and spec.source.shape == []
    (last,), (first,) = (
        take(root, "noise", 1, FIXED, "train", channels_first=x) for x in (False, True)
    )
    np.testing.assert_array_equal(first.query_images, np.moveaxis(last.query_images, 3, 1))
    assert first.query_images.flags.writeable and first.query_labels.flags.writeable


def test_standardisation_is_per_channel(root):
    (episode,) = take(root, "noise", 1, FIXED, "train", data.Preprocessing(10))
    expected = (noise(0, 10, 10) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(episode.query_images[0], expected, atol=1e-5)


@pytest.mark.parametrize("size", [7, 23])
def test_upstreams_preprocessing_reads_aligned_corners(root, size):
    (episode,) = take(root, "noise", 1, FIXED, "train", data.meta_dataset_preprocessing(size))
    positions = np.arange(size) * 9 / (size - 1)
    weights = np.maximum(0, 1 - np.abs(positions[:, None] - np.arange(10)))  # [size, 10]
    resized = np.einsum("ih,jw,hwc->ijc", weights, weights, noise(0, 10, 10))
    np.testing.assert_allclose(episode.support_images[0], 2 * (resized / 255 - 0.5), atol=1e-5)


def test_noise_is_gaussian_unclipped_and_new_for_each_image(root):
    upstream = data.meta_dataset_preprocessing(40)
    (clean,), (noisy,) = (
        take(root, "noise", 1, FIXED, "train", upstream, noise=x) for x in (0, 0.5)
    )
    added = noisy.query_images - clean.query_images
    assert abs(added.std() - 0.5) < 0.02 and noisy.query_images.max() > 1.5
    assert abs(np.corrcoef(added[0].ravel(), added[1].ravel())[0, 1]) < 0.1


def windows(image, size):
    starts = range(len(image) - size + 1)
    return {image[y : y + size, x : x + size].tobytes() for y in starts for x in starts}


@pytest.mark.slow
@both_types
def test_images_are_cropped_and_flipped_only_with_an_augmentation(root, normalize):
    def seen(augmentation):
        cropping = data.Preprocessing(8, crop_fraction=0.8, mean=SMALL.mean, std=SMALL.std)
        options = {"augmentation": augmentation, "normalize": normalize}
        episodes = take(root, "noise", 60, FIXED, "train", cropping, **options)
        images = np.concatenate([[*e.support_images, *e.query_images] for e in episodes])
        return {image.tobytes() for image in images.round().astype(np.uint8)}

    image = noise(0, 10, 10)
    assert seen(None) == {image[1:9, 1:9].tobytes()}
    assert seen(data.Augmentation()) == windows(image, 8) | windows(image[:, ::-1], 8)
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)], "reflect")
    assert seen(data.Augmentation(flip=False, jitter=1)) == windows(padded, 8)


@pytest.mark.slow
def test_a_run_augments_in_training_only(glyph_records, tmp_path, monkeypatch):
    dataset, signature, asked = (
        pipeline.Reader.dataset,
        inspect.signature(pipeline.Reader.dataset),
        set(),
    )

    def spy(*args, **options):
        given = signature.bind(*args, **options).arguments
        asked.add((given["split"], given["assemble"].__name__, bool(given.get("augmentation"))))
        return dataset(*args, **options)

    monkeypatch.setattr(pipeline.Reader, "dataset", spy)
    finished = call_train(glyph_records, tmp_path)
    assert finished.status == 0, finished.err
    assert {ask for ask in asked if ask[2]} == {
        ("train", "batch", True),
        ("train", "episode", True),
    }
    assert {split for split, _, augmented in asked if not augmented} >= {"valid", "test"}


@both_types
def test_damage_met_while_reading_is_an_input_error(tmp_path, normalize):
    flip_byte(write_source(tmp_path / "flipped", [4, 4]) / "1.tfrecords", -30)
    write_source(tmp_path / "text", [4, 4], image=lambda *_: b"no picture")
    for source, cause in (
        ("flipped", "1.tfrecords is damaged at record 3"),
        ("text", "no whole JPEG"),
    ):
        with pytest.raises(data.InputError, match=cause):
            take(tmp_path, source, 1, FIXED, "train", normalize=normalize)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sources": []}, "at least one source"),
        ({"split": "valid"}, "no valid split"),
        ({"config": data.EpisodeConfig(way=7)}, "has 6"),
        ({"numbers": 600}, "Use a range"),
        ({"noise": 0.1, "normalize": False}, "Leave `normalize` on"),
        ({"cache_bytes": 1000}, "normalize=False"),
        ({"augmentation": data.Augmentation(jitter=128)}, "below the image size"),
    ],
)
def test_mistakes_are_refused_by_the_call_itself(root, options, cause):
    with pytest.raises(data.InputError, match=cause):
        data.numpy_episodes(root, **{"sources": "a", "split": "test"} | options)


IN_A_NEW_PROCESS = """
import hashlib, os, resource, sys
from scone_tf import data
assert "tensorflow" not in sys.modules
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
if sys.argv[2] == "1" and hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
options = dict(preprocessing=data.Preprocessing(4), augmentation=data.Augmentation())
digest = hashlib.sha256()
for episode in data.numpy_episodes(sys.argv[1], ["tree", "wide"], numbers=range(30), **options):
    digest.update(b"".join(part.tobytes() for part in episode))
assert not {"gin", "tensorflow_datasets"} & set(sys.modules)
print(digest.hexdigest())
"""


@pytest.mark.slow
def test_processes_agree_on_episodes_of_2000_classes_with_256_files(tmp_path):
    wide = write_source(tmp_path / "wide", [2])
    write_spec(wide, plain_spec([2] * 2000))
    for class_id in range(1, 2000):
        os.link(wide / "0.tfrecords", wide / f"{class_id}.tfrecords")
    hierarchy = tree({"a": range(6), "b": range(4, 10)}, 10)
    write_spec(write_source(tmp_path / "tree", hierarchy.images_per_class), hierarchy)
    digests = set()
    for variant in "12":
        command = [sys.executable, "-c", IN_A_NEW_PROCESS, tmp_path, variant]
        environment = os.environ | {"PYTHONHASHSEED": variant}
        digests.add(subprocess.check_output(command, env=environment, cwd=CHECKOUT))
    assert len(digests) == 1


def test_the_documented_examples_run(glyph_records):
    text = (CHECKOUT / "docs/data.md").read_text().replace("omniglot", "glyphs")
    text = text.replace("quickdraw", "runes").replace('"records"', repr(str(glyph_records)))
    examples = re.findall(r"```python\n(.*?)```", text.replace("range(600", "range(4"), re.DOTALL)
    names = {}
    for example in examples:
        exec(example, names)
    assert names["episode"].query_images.shape[1:] == (3, 84, 84)
