"""The time and memory of reading a user's files, beside those of another checkout.

    python benchmarks/inputs.py [OTHER_CHECKOUT]

It draws its own inputs. Each measurement has a process of its own, and the checkouts take turns.
"""

import concurrent.futures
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

ROWS, ROUNDS = 1_000_000, 3
# Each case's files, and how often they are read.
IMAGES = {
    "JPEG, 500 x 375": (["small.jpg"], 300),
    "JPEG, 4000 x 3000": (["photo.jpg"], 5),
    "PNG, 105 x 105": (["tiny.png"], 300),
    "PNG, 1600 x 1200": (["screen.png"], 5),
    "Two RGBA PNGs, 12,000 x 12,000": (["huge.png", "huge.png"], 1),
}
TABLE = "A table of a million rows"


def draw(folder: Path) -> None:
    rng = np.random.default_rng(0)
    sizes = {"small.jpg": (500, 375), "photo.jpg": (4000, 3000), "tiny.png": (105, 105)}
    for name, (width, height) in (sizes | {"screen.png": (1600, 1200)}).items():
        coarse = rng.integers(0, 256, (height // 6, width // 6, 3), np.uint8)
        Image.fromarray(coarse).resize((width, height)).save(folder / name, quality=90)
    huge = Image.new("RGBA", (12_000, 12_000), (0, 80, 160, 200))
    huge.paste("orange", (3000, 3000, 9000, 9000))
    huge.save(folder / "huge.png", compress_level=1)
    # A thousand names of one folder of a thousand files make a million paths.
    (folder / "files").mkdir()
    for number in range(1000):
        (folder / f"files/image_{number:04}.jpg").touch()
        (folder / f"batch_{number:04}").symlink_to("files")
    with open(folder / "labels.csv", "w") as table:
        table.write("path,label\n")
        for n in range(ROWS):
            table.write(f"batch_{n // 1000:04}/image_{n % 1000:04}.jpg,class {n % 50}\n")


def _job(case: str, folder: Path) -> Callable[[], object]:
    from scone_tf.images import intake

    if case == TABLE:
        from data_prep.plan import Options
        from data_prep.sources import folder as source

        table = folder / "labels.csv"
        if hasattr(source, "_from_table"):  # As it was before a conversion took several tables.
            return lambda: source._from_table(Options("folder", folder, folder, "", csv=table))
        return lambda: source._list(Options("folder", folder, folder, "", csv=(table,)))
    names, times = IMAGES[case]
    contents = [(folder / name).read_bytes() for name in names] * times
    intake.prepare((folder / "tiny.png").read_bytes())  # Pillow loads its plugins.
    pool = concurrent.futures.ThreadPoolExecutor(len(names))
    return lambda: sum(map(len, pool.map(intake.prepare, contents)))


def _memory(field: str) -> float:
    """In MiB. Unlike `getrusage`, this does not start from the parent's peak."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def measure(case: str, folder: Path) -> None:
    job = _job(case, folder)
    before, start = _memory("VmRSS"), time.process_time()
    job()
    print(json.dumps([time.process_time() - start, _memory("VmHWM") - before]))


def _run(checkout: Path, case: str, folder: str) -> list[float]:
    command = [sys.executable, __file__, "--measure", case, folder]
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    return json.loads(subprocess.check_output(command, env=environment))


def main(checkouts: list[Path]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        draw(Path(folder))
        print(f"The table has {(Path(folder) / 'labels.csv').stat().st_size / 2**20:.0f} MiB.")
        for case in (*IMAGES, TABLE):
            rounds = 1 if case == TABLE or IMAGES[case][1] == 1 else ROUNDS
            runs = [[_run(each, case, folder) for each in checkouts] for _ in range(rounds)]
            best = np.min(runs, 0)
            figures = [f"{seconds:.2f} CPU s, {memory:,.0f} MiB" for seconds, memory in best]
            ratio = f"; time ratio {best[0, 0] / best[1, 0]:.2f}" if len(checkouts) > 1 else ""
            print(f"{case}: {' against '.join(figures)}{ratio}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(sys.argv[2], Path(sys.argv[3]))
    else:
        main([Path(__file__).parent.parent, *map(Path, sys.argv[1:2])])
