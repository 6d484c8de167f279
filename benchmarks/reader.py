"""Episode reading against a bare tf.data decode-and-resize of the same JPEGs, then at scale.

Usage:
  python benchmarks/reader.py [--records_root_dir=RECORDS --sources=omniglot,caltech101]

Without records it generates small drawings and photo-sized JPEGs. The second table comes from
reader_scale.py. The exit status is 1 if a target is missed. The rate's target is for the uint8
rows: the float32 rows also standardise, which the bare pipeline does not.
"""

import argparse
import io
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from scone_tf import data
from scone_tf.data import records
from scone_tf.data.sampling import EpisodeSampler
from scone_tf.data.spec import FILE_PATTERN, DatasetSpec, write_spec
from scone_tf.data.store import ClassStore
from scone_tf.drawings import glyphs
from scone_tf.system import console, runtime

runtime.start_tensorflow()
import tensorflow as tf  # noqa: E402

TARGET = 0.8
SIZE = 126
MODES = {
    "training (uint8)": {"preprocessing": data.Preprocessing(SIZE), "normalize": False},
    "library (float32)": {"preprocessing": data.Preprocessing(SIZE)},
    "upstream's (float32)": {"preprocessing": data.meta_dataset_preprocessing(SIZE)},
}


def write_photos(folder: Path, classes: int = 20, images: int = 30) -> None:
    """Blurred noise at ImageNet's usual 500 x 375."""
    folder.mkdir()
    rng = np.random.default_rng(0)

    def photo() -> bytes:
        buffer = io.BytesIO()
        coarse = Image.fromarray(rng.integers(0, 256, (47, 62, 3), np.uint8))
        coarse.resize((500, 375)).save(buffer, "JPEG", quality=90)
        return buffer.getvalue()

    for label in range(classes):
        path = folder / FILE_PATTERN.format(label)
        records.write_class(path, (photo() for _ in range(images)), label)
    names = tuple(map(str, range(classes)))
    write_spec(folder, DatasetSpec(folder.name, names, (images,) * classes, (0, 0, classes)))


def first_episodes(store: ClassStore, images: int) -> tuple[int, list[bytes]]:
    """How many test episodes it takes to reach `images`, and their JPEGs."""
    sampler = EpisodeSampler(store.name, store.spec, "test", data.EpisodeConfig(), 0)
    count, jpegs = 0, []
    while len(jpegs) < images:
        plan = sampler(count)
        jpegs += map(store.image, plan.image_classes.tolist(), plan.image_records.tolist())
        count += 1
    return count, jpegs


def bare(jpegs: list[bytes], batch: int, antialias: bool) -> tf.data.Dataset:
    """From memory, so it has no sampling, reading, checksums or parsing to do."""

    def decode(jpeg: tf.Tensor) -> tf.Tensor:
        return tf.image.resize(tf.io.decode_jpeg(jpeg, 3), [SIZE, SIZE], antialias=antialias)

    decoded = tf.data.Dataset.from_tensor_slices(jpegs).map(decode, tf.data.AUTOTUNE)
    return decoded.batch(batch).prefetch(2)


def seconds(dataset: tf.data.Dataset) -> float:
    start = time.perf_counter()
    for _ in dataset:
        pass
    return time.perf_counter() - start


def compare(root: Path, source: str, repeats: int, duration: float) -> list[list[str | float]]:
    store = ClassStore(root / source)
    _, sample = first_episodes(store, 300)
    shrinks = statistics.median(max(Image.open(io.BytesIO(x)).size) for x in sample) > SIZE
    probe = bare(sample, 100, shrinks)
    count, jpegs = first_episodes(
        store, int(duration * len(sample) / min(map(seconds, [probe] * 2)))
    )
    rows = []
    for mode, options in MODES.items():
        # The bare pipeline antialiases where ours does, since that is most of a photo's cost.
        antialias = shrinks and options["preprocessing"].resize != "meta_dataset"
        theirs = bare(jpegs, len(jpegs) // count, antialias)
        ours = data.episodes(root, source, "test", numbers=range(count), cache_bytes=0, **options)
        seconds(theirs.take(1)), seconds(ours.take(1))
        pairs = [(seconds(theirs), seconds(ours)) for _ in range(repeats)]
        rates = [f"{len(jpegs) / statistics.median(t):,.0f}" for t in zip(*pairs, strict=True)]
        ratios = [bare_time / our_time for bare_time, our_time in pairs]
        spread = f"{min(ratios):.2f}-{max(ratios):.2f}"
        rows.append([source, mode, *rates, round(statistics.median(ratios), 2), spread])
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--records_root_dir", type=Path)
    parser.add_argument("--sources", default="drawings,photos")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5, help="of each timed pass")
    parser.add_argument("--skip_scale", action="store_true")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = []
        for source in flags.sources.split(","):
            root = Path(scratch) if source in ("drawings", "photos") else flags.records_root_dir
            if source == "drawings":
                glyphs.write_glyphs(root / source, (0, 0, 30), 50)
            elif source == "photos":
                write_photos(root / source)
            elif root is None:
                parser.error(f"{source} needs --records_root_dir")
            rows += compare(root, source, flags.repeats, flags.seconds)
    header = ["source", "output", "bare images/s", "our images/s", "ratio", "range"]
    print(console.table(header, rows, text_columns=2), end="\n\n", flush=True)
    missed = any(row[4] < TARGET for row in rows if "uint8" in row[1])
    if not flags.skip_scale:
        missed |= bool(
            subprocess.call([sys.executable, Path(__file__).with_name("reader_scale.py")])
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
