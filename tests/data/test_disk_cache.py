"""Cached pixels equal decoded ones, whatever happens to the cache."""

import errno
import gc
import os
import shutil

import numpy as np
import psutil
import pytest
import tensorflow as tf

from scone_tf.core.preprocessing import Preprocessing
from scone_tf.data import disk_cache, pipeline, resizing
from scone_tf.data.augmentation import Augmentation
from scone_tf.data.sampling import BatchSampler
from scone_tf.data.store import ClassStore
from tests.data.helpers import encoded, noise, write_source

SIDE, COUNT = 8, 12
FILE_BYTES = COUNT * (4 + 3 * SIDE**2)


def write_photos(folder, seed=0):
    write_source(folder, [6, 6], image=lambda c, r: encoded(noise(seed + 6 * c + r, 40, 40)))
    return ClassStore(folder)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(disk_cache, "_KEPT_FREE_BYTES", 0)
    return write_photos(tmp_path / "photos")


@pytest.fixture
def decoded(monkeypatch):
    """Counts the images of each read from the records."""
    counts, read = [], pipeline.read_examples
    monkeypatch.setattr(pipeline, "read_examples", lambda *x: counts.append(len(x[1])) or read(*x))
    return counts


def pixels(store, disk_bytes=None, size=COUNT, resize="squash"):
    """One batch from a new reader, as in a new run."""
    reader = pipeline.Reader(Preprocessing(SIDE, resize), disk_bytes=disk_bytes)
    sampler = BatchSampler(store.name, store.spec, "train", size, 0)
    (batch,) = reader.batches([store], [sampler], pipeline.counter(0, 1))
    return batch.images.numpy()


def cache_files():
    return sorted(disk_cache.default_folder().glob("*.pixels"))


def test_later_runs_decode_only_what_is_missing_or_damaged(store, decoded):
    expected = pixels(store, 0)
    assert not cache_files()
    pixels(store, size=5)
    np.testing.assert_array_equal(pixels(store), expected)
    np.testing.assert_array_equal(pixels(store), expected)
    (path,) = cache_files()
    with open(path, "r+b") as file:  # As a power cut could leave the last slot.
        file.seek(-20, os.SEEK_END)
        file.write(bytes(20))
    np.testing.assert_array_equal(pixels(store), expected)
    os.truncate(path, 100)
    np.testing.assert_array_equal(pixels(store), expected)
    assert decoded == [12, 5, 7, 0, 1, 12]


def test_other_records_and_other_resizing_get_their_own_pixels(store):
    first = pixels(store)
    assert not np.array_equal(pixels(store, resize="meta_dataset"), first)
    shutil.rmtree(store.folder)
    store = write_photos(store.folder, seed=100)
    np.testing.assert_array_equal(pixels(store), pixels(store, 0))
    assert len(cache_files()) == 3


def test_the_oldest_unused_file_makes_room(store):
    def opened(recipe):
        cache = disk_cache.DiskCache(disk_cache.default_folder(), 2 * FILE_BYTES, SIDE, recipe)
        return cache.open(store, "train", COUNT)

    in_use = [opened("a")]
    (oldest,) = cache_files()
    os.utime(oldest, (0, 0))
    in_use.append(opened("b"))
    assert opened("c") is None
    in_use.clear()
    gc.collect()
    assert opened("c") is not None
    assert len(cache_files()) == 2 and not oldest.exists()


def test_the_default_limit_is_fixed_and_named_once(store, monkeypatch, caplog):
    caplog.set_level("INFO", "scone_tf")
    for limit, files in ((FILE_BYTES - 1, 0), (FILE_BYTES, 1), (FILE_BYTES, 1)):
        monkeypatch.setattr(disk_cache, "DEFAULT_LIMIT_BYTES", limit)
        pixels(store)
        assert len(cache_files()) == files
    assert caplog.text.count(f"kept in {disk_cache.default_folder()}, up to") == 1
    assert cache_files()[0].stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("number", [errno.EDQUOT, errno.ENOSPC])
def test_an_exceeded_quota_frees_the_whole_cache(number, store, monkeypatch, caplog):
    def full(*_):
        raise OSError(number, os.strerror(number))

    expected = pixels(store, 0)
    other = disk_cache.DiskCache(disk_cache.default_folder(), None, SIDE, "other")
    in_use = other.open(store, "train", COUNT)
    in_use.write(np.arange(COUNT), expected)
    monkeypatch.setattr(os, "pwrite", full)
    for _ in range(2):
        np.testing.assert_array_equal(pixels(store), expected)
    assert caplog.text.count("was emptied") == 1
    assert not cache_files() and in_use.read(np.arange(COUNT))[1].all()
    # A deleted file keeps its space for as long as it is open or mapped.
    folder = str(disk_cache.default_folder())
    assert not [each for each in psutil.Process().memory_maps() if folder in each.path]


def test_a_full_disk_or_a_bad_folder_only_warns(store, tmp_path, monkeypatch, caplog):
    expected, usage = pixels(store, 0), shutil.disk_usage(tmp_path)
    pixels(store, size=1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=0))
    np.testing.assert_array_equal(pixels(store), expected)
    assert "stops growing" in caplog.text
    monkeypatch.setenv("XDG_CACHE_HOME", str(store.path(0)))
    np.testing.assert_array_equal(pixels(store), expected)
    assert "photos/train is not cached on disk" in caplog.text


def test_tiny_images_stay_off_the_disk(store, tmp_path):
    write_source(tmp_path / "tiny", [6, 6])
    pixels(ClassStore(tmp_path / "tiny"))
    assert not cache_files()


@pytest.mark.parametrize(
    "crop", [Augmentation(), Augmentation(jitter=3), Augmentation(min_area=0.1)]
)
def test_the_fast_crops_equal_tensorflows(crop):
    rng, margin = np.random.default_rng(0), [crop.jitter] * 2
    photos = rng.integers(256, size=(19, 20, 20, 3), dtype=np.uint8)
    boxes = crop.boxes(19, Preprocessing(16, crop_fraction=0.8), rng)
    padded = tf.pad(photos, [[0, 0], margin, margin, [0, 0]], "REFLECT")
    expected = np.floor(tf.image.crop_and_resize(padded, boxes, range(19), [16, 16]) + 0.5)
    found = resizing.crop_boxes(tf.constant(photos), tf.constant(boxes), 16, crop.jitter)
    np.testing.assert_array_equal(found, expected)
    if crop.min_area is None:
        np.testing.assert_array_equal(resizing.cut_boxes(photos, boxes, 16, crop.jitter), expected)
