"""Time to the first episode and memory, with Meta-Dataset's 4,934 classes and 256 open files.

Usage:
  python benchmarks/reader_scale.py

Each row is a fresh process. Memory is the peak resident size above that of the imports. The exit
status is 1 if a target is missed.
"""

import concurrent.futures
import io
import multiprocessing
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
from PIL import Image

from scone_tf import data
from scone_tf.data import records
from scone_tf.data.spec import FILE_PATTERN, DatasetSpec, write_spec
from scone_tf.system import console, runtime

CLASSES = (1000, 1623, 100, 200, 47, 345, 1394, 102, 43, 80)  # Of the ten sources.
SOURCES = [f"source_{number}" for number in range(len(CLASSES))]
TARGET_SECONDS, TARGET_MIB = 3, 500
EPISODES = 20
MODES = {
    "training (128 px, uint8)": {"normalize": False},
    "library (128 px, float32)": {},
    "upstream's (84 px, float32)": {"preprocessing": data.meta_dataset_preprocessing()},
}


def generate(root: Path, images: int) -> None:
    """Writes records without an index, as upstream's converter does."""
    buffer = io.BytesIO()
    Image.effect_noise((16, 16), 40).save(buffer, "JPEG", optimize=True)
    records.write_class(root / "class", [buffer.getvalue()] * images, label=0)
    for source, classes in zip(SOURCES, CLASSES, strict=True):
        (root / source).mkdir()
        for class_id in range(classes):  # Readers take the class from the file's name.
            shutil.copyfile(root / "class", root / source / FILE_PATTERN.format(class_id))
        names = tuple(map(str, range(classes)))
        write_spec(root / source, DatasetSpec(source, names, (images,) * classes, (classes, 0, 0)))


def resident_mib() -> float:
    return psutil.Process().memory_info().rss / 2**20


def peak_mib() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def start() -> float:
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    runtime.start_tensorflow()
    return resident_mib()


def read(root: Path, mode: str) -> tuple[float, float, float]:
    """Seconds to the first episode; MiB by then; MiB after `EPISODES`."""
    imports, began = start(), time.perf_counter()
    episodes = iter(data.episodes(root, SOURCES, **MODES[mode]))
    next(episodes)
    first = time.perf_counter() - began, peak_mib() - imports
    for _ in range(EPISODES - 1):
        next(episodes)
    return *first, peak_mib() - imports


def drift(root: Path) -> list[float]:
    """MiB after 500 and after 5,000 small episodes, with a validation pass every 100."""
    imports, sizes = start(), []
    config, small = data.EpisodeConfig(5, 1, 1), data.Preprocessing(32)
    valid = data.episodes(root, SOURCES, "train", config, numbers=range(5), preprocessing=small)
    train = data.episodes(root, SOURCES, "train", config, numbers=range(5000), preprocessing=small)
    for done, _ in enumerate(train, 1):
        if done % 100 == 0:
            list(valid)
        if done in (500, 5000):
            sizes.append(resident_mib() - imports)
    return sizes


def in_fresh_process(function: Callable[..., Any], *args: Any) -> Any:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main() -> int:
    rows, missed, notes = [], False, []
    for images in (20, 200):
        with tempfile.TemporaryDirectory() as scratch:
            root, total = Path(scratch), f"{images * sum(CLASSES):,}"
            generate(root, images)
            began = time.perf_counter()
            for source in SOURCES:
                data.class_names(root, source)
            notes.append(f"Indexing {total} images, once: {time.perf_counter() - began:.1f} s")
            for mode in MODES:
                seconds, first, later = in_fresh_process(read, root, mode)
                rows.append([mode, total, f"{seconds:.2f}", round(first), round(later)])
                missed |= seconds > TARGET_SECONDS or first > TARGET_MIB
            if images == 200:
                early, late = in_fresh_process(drift, root)
                notes.append(f"After 500 and 5,000 small episodes: {early:.0f} and {late:.0f} MiB")
    header = ["output", "images", "first episode, s", "MiB by then", f"MiB by episode {EPISODES}"]
    print(console.table(header, sorted(rows, key=lambda row: row[0])), *notes, sep="\n")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
