"""The CPU time that the paper's recipes spend on reading an image, without and with the disk cache.

    python benchmarks/image_cache.py --records_root_dir=RECORDS --source=caltech101

Four of the source's photos make each JPEG, which so has ImageNet's usual 500 x 375 pixels and about
as many bytes.
"""

import argparse
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from scone_tf.system import runtime

runtime.start_tensorflow()

from scone_tf.core.preprocessing import Preprocessing  # noqa: E402
from scone_tf.data import pipeline  # noqa: E402
from scone_tf.data.augmentation import Augmentation  # noqa: E402
from scone_tf.data.sampling import BatchSampler  # noqa: E402
from scone_tf.data.store import ClassStore  # noqa: E402

PAPER = Preprocessing(128, "meta_baseline", crop_fraction=0.8767)
CROPS = {"Pre-training": Augmentation(min_area=0.08), "Fine-tuning": Augmentation(), "Tests": None}
BATCH, BATCHES, CLASSES, PER_CLASS = 256, 4, 10, 30


def mosaics(source: ClassStore, folder: Path) -> ClassStore:
    for class_id in range(CLASSES):
        (folder / "photos" / str(class_id)).mkdir(parents=True)
        for number in range(PER_CLASS):
            mosaic = Image.new("RGB", (500, 375))
            for tile in range(4):
                record = (number + tile) % source.spec.images_per_class[class_id]
                photo = Image.open(io.BytesIO(source.image(class_id, record))).convert("RGB")
                mosaic.paste(photo.resize((250, 188)), (tile % 2 * 250, tile // 2 * 188))
            path = folder / "photos" / str(class_id) / f"{number}.jpg"
            mosaic.save(path, quality=96, subsampling=0)
    flags = [f"--data_root={folder / 'photos'}", f"--records_root_dir={folder / 'records'}"]
    command = [sys.executable, "-m", "scone_tf.data_prep", "folder", *flags]
    subprocess.run(command, check=True, capture_output=True)
    return ClassStore(folder / "records" / "photos")


def milliseconds(dataset: object) -> tuple[float, np.ndarray]:
    """The CPU time of all threads for each image, and the last batch's pixels."""
    start = time.process_time()
    for batch in dataset:
        pixels = batch.images
    return 1000 * (time.process_time() - start) / (BATCH * BATCHES), pixels.numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records_root_dir", type=Path, required=True)
    parser.add_argument("--source", default="caltech101")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        store = mosaics(ClassStore(options.records_root_dir / options.source), Path(folder))
        sampler = BatchSampler(store.name, store.spec, "test", BATCH, 0)
        print(f"JPEGs of {store.bytes_per_image / 1000:.0f} kB. CPU time for each image:")
        for title, crop in CROPS.items():
            plain, cached = (
                pipeline.Reader(PAPER, disk_bytes=space).batches(
                    [store], [sampler], pipeline.counter(0, BATCHES), crop
                )
                for space in (0, None)
            )
            milliseconds(cached)
            turns = [(milliseconds(plain), milliseconds(cached)) for _ in range(3)]
            assert all(np.array_equal(a[1], b[1]) for a, b in turns)
            without, warm = (statistics.median(turn[i][0] for turn in turns) for i in (0, 1))
            print(f"{title}: {without:.2f} ms, or {warm:.2f} ms warm; ratio {without / warm:.1f}")


if __name__ == "__main__":
    main()
