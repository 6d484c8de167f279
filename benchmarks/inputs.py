"""The time and memory of reading a user's files.

    python benchmarks/inputs.py images [OTHER_CHECKOUT]
    python benchmarks/inputs.py boxes [COUNT]

`images` compares decoding with another checkout's. `boxes` reads COUNT boxes (a million) and a
tenth as many in each format, and writes MegaDetector's back. It draws its own inputs, and each
measurement has a process of its own.
"""

import concurrent.futures
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

CHECKOUT = Path(__file__).parent.parent
ROUNDS, BOXES_PER_IMAGE = 3, 20
# Each case's files, and how often they are read.
IMAGES = {
    "JPEG, 500 x 375": (["small.jpg"], 300),
    "JPEG, 4000 x 3000": (["photo.jpg"], 5),
    "PNG, 105 x 105": (["tiny.png"], 300),
    "PNG, 1600 x 1200": (["screen.png"], 5),
    "Two RGBA PNGs, 12,000 x 12,000": (["huge.png", "huge.png"], 1),
}
BOXES = {
    "MegaDetector": "megadetector.json",
    "MegaDetector, written back": "megadetector.json",
    "COCO": "coco.json",
    "YOLO": "data.yaml",
    "CSV": "boxes.csv",
}


def draw_images(folder: Path) -> None:
    rng = np.random.default_rng(0)
    sizes = {"small.jpg": (500, 375), "photo.jpg": (4000, 3000), "tiny.png": (105, 105)}
    for name, (width, height) in (sizes | {"screen.png": (1600, 1200)}).items():
        coarse = rng.integers(0, 256, (height // 6, width // 6, 3), np.uint8)
        Image.fromarray(coarse).resize((width, height)).save(folder / name, quality=90)
    huge = Image.new("RGBA", (12_000, 12_000), (0, 80, 160, 200))
    huge.paste("orange", (3000, 3000, 9000, 9000))
    huge.save(folder / "huge.png", compress_level=1)


def draw_boxes(folder: Path, count: int) -> dict[str, int]:
    """Writes the same boxes in each format, and returns each file's size in bytes."""
    rng = np.random.default_rng(0)
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True)
    Image.new("RGB", (1000, 1000)).save(picture := folder / "picture.png")
    images, detected, annotations, rows = [], [], [], ["file,class,x,y,w,h\n"]
    for number in range(count // BOXES_PER_IMAGE):
        (folder / (file := f"images/{number:06}.png")).symlink_to(picture)
        pixels = rng.integers(10, 500, (BOXES_PER_IMAGE, 4))
        fractions = (pixels / 1000).tolist()
        images.append({"id": number, "file_name": file, "width": 1000, "height": 1000})
        found = [{"category": "1", "conf": 0.9, "bbox": box} for box in fractions]
        detected.append({"file": file, "detections": found})
        annotations += [{"image_id": number, "category_id": 1, "bbox": x} for x in pixels.tolist()]
        rows += [f"{file},fox,{x},{y},{w},{h}\n" for x, y, w, h in pixels.tolist()]
        lines = (f"0 {x + w / 2:.4f} {y + h / 2:.4f} {w} {h}\n" for x, y, w, h in fractions)
        (folder / f"labels/{number:06}.txt").write_text("".join(lines))
    categories = [{"id": 1, "name": "fox"}]
    texts = {
        "megadetector.json": json.dumps({"images": detected}),
        "coco.json": json.dumps(
            {"images": images, "categories": categories, "annotations": annotations}
        ),
        "data.yaml": "names: [fox]",
        "boxes.csv": "".join(rows),
    }
    sizes = {name: (folder / name).write_text(text) for name, text in texts.items()}
    return sizes | {"data.yaml": sum(x.stat().st_size for x in (folder / "labels").iterdir())}


def _boxes_job(case: str, folder: Path) -> Callable[[], object]:
    from scone_tf.items import detections, reader

    def job() -> None:
        found = reader.queries(path := folder / BOXES[case])
        assert len(found) and not found.rejected
        if case.endswith("written back"):
            items = (dataclasses.replace(x, label="fox", labelled_by="model") for x in found)
            document = detections.relabelled(path, ((item, 0.9) for item in items), ["fox"])
            document.write(folder / "labelled.json")

    return job


def _images_job(case: str, folder: Path) -> Callable[[], object]:
    try:
        from scone_tf.images.intake import read
    except ImportError:  # An earlier release.
        from scone_tf.data.intake import read

    names, times = IMAGES[case]
    contents = [(folder / name).read_bytes() for name in names] * times
    read((folder / "tiny.png").read_bytes())  # Pillow loads its plugins.
    pool = concurrent.futures.ThreadPoolExecutor(len(names))
    return lambda: sum(len(each.data) for each in pool.map(read, contents))


def _memory(field: str) -> float:
    """In MiB. Unlike `getrusage`, this does not start from the parent's peak."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def measure(case: str, folder: Path) -> None:
    job = (_boxes_job if case in BOXES else _images_job)(case, folder)
    before, start = _memory("VmRSS"), time.process_time()
    job()
    print(json.dumps([time.process_time() - start, _memory("VmHWM") - before]))


def _run(checkout: Path, case: str, folder: str) -> list[float]:
    command = [sys.executable, __file__, "--measure", case, folder]
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    return json.loads(subprocess.check_output(command, env=environment))


def compare_images(checkouts: list[Path], folder: str) -> None:
    draw_images(Path(folder))
    for case, (_, times) in IMAGES.items():
        rounds = 1 if times == 1 else ROUNDS
        best = np.min([[_run(x, case, folder) for x in checkouts] for _ in range(rounds)], 0)
        figures = [f"{seconds:.2f} CPU s, {memory:,.0f} MiB" for seconds, memory in best]
        ratio = f"; time ratio {best[0, 0] / best[1, 0]:.2f}" if len(checkouts) > 1 else ""
        print(f"{case}: {' against '.join(figures)}{ratio}", flush=True)


def scale_boxes(count: int, folder: str) -> None:
    draw_boxes(Path(folder, "few"), count // 10)
    sizes = draw_boxes(Path(folder, "many"), count)
    for case, name in BOXES.items():
        few, many = (_run(CHECKOUT, case, f"{folder}/{each}") for each in ("few", "many"))
        print(
            f"{case}, {count:,} boxes in {sizes[name] / 2**20:.0f} MiB: {many[0]:.1f} CPU s, "
            f"{many[1]:,.0f} MiB; {many[0] / few[0]:.1f} and {many[1] / few[1]:.1f} times those "
            "of a tenth as many",
            flush=True,
        )


def main(command: str = "", *arguments: str) -> None:
    if command == "--measure":
        measure(arguments[0], Path(arguments[1]))
        return
    with tempfile.TemporaryDirectory() as folder:
        if command == "images":
            compare_images([CHECKOUT, *map(Path, arguments[:1])], folder)
        elif command == "boxes":
            scale_boxes(int(arguments[0]) if arguments else 1_000_000, folder)
        else:
            sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
