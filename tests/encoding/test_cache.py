import concurrent.futures
import csv
import dataclasses
import os
import shutil
import sqlite3
import stat

import numpy as np
import pytest
from PIL import Image

import scone_tf
from scone_tf import FewShotClassifier, embed, predict, suggest
from scone_tf.core import code
from scone_tf.core.reading import Reading
from scone_tf.encoding import fingerprints
from scone_tf.encoding.cache import Cache
from scone_tf.encoding.encoder import Encoder
from tests.labelling import samples
from tests.miniatures import assert_refused, call


def entries(numbers, size=1000):
    return {b"key %d" % n: np.random.default_rng(n).bytes(size) for n in numbers}


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    return samples.write_folders(tmp_path)


def test_an_earlier_runs_entries_make_room(tmp_path, caplog):
    for run in (range(500), range(500, 1100)):
        cache = Cache(tmp_path, gigabytes=0.001)
        cache.put(entries(run))
    assert cache.path.stat().st_size <= 1e6
    assert len(cache.get(list(entries(range(500))))) < 300
    assert cache.get(list(entries(run))) == entries(run)
    assert not caplog.text


def test_a_pile_a_little_larger_than_the_cache_still_gets_hits(tmp_path, caplog):
    def hits(numbers):
        cache, count = Cache(tmp_path, gigabytes=0.003), 0
        for start in range(0, len(numbers), 50):
            wanted = entries(numbers[start : start + 50])
            found = cache.get(list(wanted))
            cache.put({key: value for key, value in wanted.items() if key not in found})
            count += len(found)
        return count

    assert hits(range(2900)) == 0
    assert caplog.text.count("Raise --cache_gb") == 1
    assert hits(range(2900)) > 0.6 * 2900  # Evicting in the order of use would give none.


def test_a_small_limit_does_not_empty_the_shared_cache(tmp_path):
    Cache(tmp_path).put(stored := entries(range(3000)))
    Cache(tmp_path, gigabytes=0.001).put(entries(range(3000, 3020)))
    assert len(Cache(tmp_path).get(list(stored))) > 2500


def test_only_its_owner_can_read_the_cache(tmp_path):
    cache = Cache(tmp_path / "new")
    cache.put(entries([1]))
    assert [stat.S_IMODE(x.stat().st_mode) for x in (cache.path, cache.path.parent)] == [
        0o600,
        0o700,
    ]


@pytest.mark.parametrize("seed", range(25))
def test_a_damaged_file_never_gives_a_wrong_value_and_fills_again(tmp_path, seed):
    cache, stored = Cache(tmp_path), entries(range(60))
    cache.put(stored)
    cache.close()
    rng, data = np.random.default_rng(seed), bytearray(cache.path.read_bytes())
    start = int(rng.integers(len(data) // 32768)) * 32768 + int(rng.choice([0, 16, 100, 32000]))
    data[start : start + 300] = rng.bytes(300)
    cache.path.write_bytes(data[: len(data) // 2] if seed % 5 == 0 else data)
    cache = Cache(tmp_path)
    for _ in range(3):  # Any read or write may be the one that meets the damage.
        assert cache.get(list(stored)).items() <= stored.items()
        cache.put(stored)
    assert cache.get(list(stored)) == stored


@pytest.mark.parametrize("part", ["header", "schema"])
def test_one_wrong_byte_in_the_description_rebuilds_the_file(tmp_path, part):
    cache = Cache(tmp_path)
    cache.put(entries([1]))
    cache.close()
    data = bytearray(cache.path.read_bytes())
    data[18 if part == "header" else data.index(b"CREATE TABLE") + 8] = 0xFF
    cache.path.write_bytes(data)
    cache.put(entries([2]))
    cache.put(entries([3]))
    assert cache.get([b"key 3"]) == entries([3])


def test_a_value_under_another_key_is_not_trusted(tmp_path):
    cache = Cache(tmp_path)
    cache.put(entries([1]))
    with sqlite3.connect(cache.path) as database:
        database.execute("UPDATE entries SET key = ?", [b"key 2"])
    assert cache.get([b"key 2"]) == {}


def test_a_folder_that_takes_no_cache_costs_one_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    cache = Cache(tmp_path / "file")
    cache.put(entries([1]))
    assert cache.get([b"key 1"]) == {}
    assert caplog.text.count("Going on without the cache") == 1


def test_several_connections_write_at_once(tmp_path):
    def fill(start):
        cache = Cache(tmp_path)
        for number in range(start, start + 50):
            cache.put(entries([number]))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(fill, range(0, 200, 50)))
    assert Cache(tmp_path).get(list(stored := entries(range(200)))) == stored


def test_an_edit_that_keeps_the_size_and_the_time_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "_SETTLED_SECONDS", -1)
    cache, path = Cache(tmp_path / "cache"), tmp_path / "file"
    path.write_bytes(b"abc")
    before, (first,) = path.stat(), fingerprints.of_files([str(path)], cache)
    assert first.digest.startswith("ba7816bf8f01cfea")  # FIPS 180's example.
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"abd")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert fingerprints.of_files([str(path)], cache)[0].digest != first.digest


def test_no_file_is_embedded_twice(here, models, embedded):
    flags = f"--model={models['public']}", "--support=support", "--query=query"
    first = call(predict, *flags)
    assert (first.status, sum(embedded)) == (0, 12 + 6)
    assert call(predict, *flags).out == first.out
    os.rename("query/red/04.png", "query/renamed.png")
    shutil.copy("query/red/05.png", "support/red")
    Image.fromarray(samples.picture((9, 9, 9), 7)).save("query/grün/02.png")
    shutil.copy("query/grün/02.png", "query/twin.png")
    embedded.clear()
    cached = call(predict, *flags)
    assert sum(embedded) == 1
    fresh = call(predict, *flags, "--nocache")
    assert sum(embedded) == 1 + 13 + 6
    for found, expected in zip(*(x.out.splitlines()[1:] for x in (cached, fresh)), strict=True):
        assert found.split(",")[:2] == expected.split(",")[:2]
        assert float(found.split(",")[3]) == pytest.approx(float(expected.split(",")[3]), abs=1e-5)


def test_a_cached_run_says_what_a_fresh_one_says(here, models, embedded):
    frames = [Image.fromarray(samples.picture((200, 30, 30), seed)) for seed in range(3)]
    frames[0].save("query/stack.tif", save_all=True, append_images=frames[1:])
    Image.new("RGB", (50, 40)).save("query/black.png")
    flags = f"--model={models['public']}", "--support=support", "--query=query"
    fresh = call(predict, *flags, "--nocache")
    assert call(suggest, *flags).status == 0
    embedded.clear()
    cached = call(predict, *flags)
    assert not embedded
    for done in (fresh, cached):
        rows = {row["path"]: row for row in csv.DictReader(done.out.splitlines())}
        stack, black = rows["query/stack.tif"], rows["query/black.png"]
        assert stack["label"] == "red" and "--page" in stack["warning"]
        assert black["label"] == black["score"] == "" and "blank" in black["warning"]
        assert done.err.count("query/stack.tif") == done.err.count("query/black.png") == 1


def test_an_edit_of_a_users_code_changes_the_key(here, models, monkeypatch):
    first = scone_tf.embed_images(models["public"], "query", cache="cache")
    monkeypatch.setattr(code, "fingerprint", lambda *_: "edited")
    monkeypatch.setattr(Encoder, "embed", lambda _, pixels: np.zeros((len(pixels), first.shape[1])))
    assert not scone_tf.embed_images(models["public"], "query", cache="cache").any()


def test_a_stopped_run_goes_on_where_it_was(here, models, embedded):
    classifier = FewShotClassifier(models["public"], cache="cache").fit("support")
    encoder = classifier._fitted.encoder
    encoder.execution = dataclasses.replace(encoder.execution, chunk_size=2)
    embedded.clear()
    next(classifier.stream("query"))
    assert embedded == [2]
    classifier.predict("query")
    assert sum(embedded) == 6


@pytest.mark.slow
def test_whatever_changes_the_features_changes_the_key(here, models):
    paths = sorted((here / "support").rglob("*.png"))
    cases = [
        (models["public"], {}),
        (models["public"], {"pooling": "model"}),
        (models["public"], {"reading": Reading(invert=True)}),
        (models["scone"], {"support": paths[:4], "labels": list("aabb")}),
        (models["scone"], {"support": paths[:2], "labels": list("ab")}),
        (models["moments"], {"support": paths[:2], "labels": list("ab")}),
        (models["moments"], {"support": paths[-2:], "labels": list("ab")}),
    ]
    found = []
    for model, options in cases:
        found.append(scone_tf.embed_images(model, "query", **options))
        cached = scone_tf.embed_images(model, "query", cache="cache", **options)
        np.testing.assert_allclose(cached, found[-1], atol=1e-5)
    assert len({each.tobytes() for each in found}) == len(cases)


def test_embed_writes_what_numpy_and_arrow_read_and_clears_the_cache(here, models, embedded):
    from pyarrow import parquet

    expected = scone_tf.embed_images(models["public"], "query")
    (here / "query/broken.png").write_text("no image")
    for name in ("out.npz", "out.parquet"):
        done = call(embed, f"--model={models['public']}", "--query=query", f"--output={name}")
        assert "Skipped query/broken.png" in done.err
    assert sum(embedded) == 6 + 6
    arrays, table = np.load("out.npz"), parquet.read_table("out.parquet").to_pydict()
    assert arrays["paths"].tolist() == table["path"]
    assert table["path"] == sorted(str(p.relative_to(here)) for p in here.glob("query/*/*"))
    for features in (arrays["features"], table["features"]):
        np.testing.assert_allclose(features, expected, atol=1e-5)
    assert list(here.glob("home/**/*.sqlite"))
    assert call(embed, "--clear_cache").status == 0
    assert not list(here.glob("home/**/*.sqlite"))


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--output=a.npz", "--query is required"),
        ("--query=query --output=a.csv", ".npz or .parquet"),
        ("--query=query --nocache", "no cache to fill"),
        ("--query=query --cache_gb=0", "cache_gb"),
        ("--query=query --model={scone}", "Give them as --support"),
    ],
)
def test_embed_refuses_mistakes(here, models, flags, phrase):
    assert_refused(call(embed, *flags.format(**models).split()), phrase)
