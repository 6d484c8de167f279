"""Times keys and refits in `scone review` on a large pile, and reads the server's memory.

python benchmarks/review_scale.py

The files are small generated pictures, and the cache is filled with made-up features of the default
model's size, in 50 clusters. The command, its store, the head and the page, in Chromium, are the
real ones. A refit is compared with fitting the head from nothing, which is the least that commit
7559951 did after each key. It needs Linux, and 30 kB of temporary space for each image.
"""

import argparse
import contextlib
import hashlib
import io
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from playwright.sync_api import Page, sync_playwright

from scone_tf.encoding.cache import Cache
from scone_tf.items.item import Item
from scone_tf.labelling.options import Options
from scone_tf.system import console, runtime

CLASSES, CORRECTIONS, FRAME_SECONDS = 50, 9, 1 / 60

# Gives the seconds until the tile has its label and is laid out, and until the refitted grid.
TIME_KEY = """async (waitsForRefit) => {
  const content = document.querySelector("#content"), tile = document.querySelector(".tile.focus");
  const before = content.dataset.followed, start = performance.now();
  tile.dispatchEvent(new KeyboardEvent("keydown", {key: "2", bubbles: true}));
  tile.getBoundingClientRect();
  const shown = performance.now();
  if (!tile.classList.contains("own")) throw new Error("The key had no effect.");
  while (waitsForRefit && content.dataset.followed === before) {
    await new Promise(requestAnimationFrame);
  }
  return [shown - start, performance.now() - start].map((each) => each / 1000);
}"""


def write_pile(folder: Path, images: int, labels: int) -> float:
    """Writes photos, examples and the cache, and returns the seconds of a fit from nothing."""
    runtime.start_tensorflow()
    from scone_tf.encoding import encoder as encoding
    from scone_tf.encoding.pixels import Encoded
    from scone_tf.labelling import learning
    from scone_tf.labelling.scorer import Scorer

    cache = Cache(folder / "cache", gigabytes=100)
    encoder, head = learning.open_model(Options())
    Image.new("RGB", (8, 8), "teal").save(picture := io.BytesIO(), "BMP")
    rng, table, examples = np.random.default_rng(0), ["path,label\n"], []
    centres = rng.standard_normal((CLASSES, encoder.feature_size), np.float32)
    for start in range(0, images, 1000):
        (part := folder / "photos" / str(start)).mkdir(parents=True)
        entries = {}
        for number in range(start, min(start + 1000, images)):
            path, content = part / f"{number}.bmp", picture.getvalue()[:-24] + rng.bytes(24)
            path.write_bytes(content)
            if number == 0:
                encoder = learning.settled(Options(), encoder, [Item(str(path))])
            features = centres[number % CLASSES] + 2 * rng.standard_normal(centres.shape[1], "f4")
            features /= np.linalg.norm(features)
            key = encoder._cache_key(hashlib.sha256(content).hexdigest())
            entries[key] = encoding._packed(Encoded(Item(), features=features))
            if number < labels:
                table.append(f"{path},class {number % CLASSES:02}\n")
                examples.append(features)
        cache.put(entries)
    cache.close()
    (folder / "examples.csv").write_text("".join(table))
    features, times = np.stack(examples), []
    for _ in range(3):
        start = time.perf_counter()
        Scorer.fit(head, features, np.arange(labels, dtype=np.int32) % CLASSES)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def state(address: str) -> dict[str, Any]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{address}api/state") as response:
        return json.load(response)


def wait_until(address: str, *fields: str) -> None:
    while not all((found := state(address))[field] for field in fields):
        if found["error"]:
            sys.exit(found["error"])
        time.sleep(0.2)


@contextlib.contextmanager
def running(folder: Path) -> Iterator[tuple[int, str]]:
    command = [sys.executable, "-m", "scone_tf.review", str(folder / "photos"), "--nobrowser"]
    command += [f"--support={folder / 'examples.csv'}", f"--cache_dir={folder / 'cache'}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.pid, process.stdout.readline().strip()
        finally:
            process.terminate()


def measure(page: Page, folder: Path, labels: int) -> dict[str, float]:
    start, found = time.perf_counter(), {}
    with running(folder) as (pid, address):
        wait_until(address, "is_ready")
        found["start"] = time.perf_counter() - start
        wait_until(address, "is_assessed", "is_rescored")
        page.goto(f"{address}#unchecked")
        page.locator(".tile").first.focus()
        refits = []
        for _ in range(CORRECTIONS):
            page.wait_for_timeout(700)  # A quick worker, who does not wait for the whole pile.
            refits.append(page.evaluate(TIME_KEY, True)[1])
        keys = []
        for _ in range(40):  # A fast typist, who keeps the server busy.
            page.wait_for_timeout(100)
            keys.append(page.evaluate(TIME_KEY, False)[0])
        page.get_by_text("Saved", exact=True).wait_for()
        wait_until(address, "is_rescored")
        assert state(address)["counts"]["labelled"] == labels + CORRECTIONS + len(keys)
        peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]
    return found | {
        "key": np.median(keys),
        "slow key": np.percentile(keys, 95),
        "refit": np.median(refits),
        "memory": int(peak) / 2**20,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--labels", type=int, default=5000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        from_nothing = write_pile(Path(name), arguments.images, arguments.labels)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.set_default_timeout(120_000)
        found = measure(page, Path(name), arguments.labels)

    def in_frames(seconds: float) -> list[str]:
        return [f"{1000 * seconds:.1f} ms", f"{seconds / FRAME_SECONDS:.2f} frames", "1"]

    refit = [f"{found['refit']:.2f} s", f"{found['refit'] / from_nothing:.2f} fits", "0.33"]
    rows = [
        ["From the start until all are read", f"{found['start']:.0f} s", "", ""],
        ["From a key to its label, median", *in_frames(found["key"])],
        ["From a key to its label, 95th percentile", *in_frames(found["slow key"])],
        ["A fit from nothing", f"{from_nothing:.2f} s", "", ""],
        ["From a key to the refitted grid, median", *refit],
        ["The server's peak memory", f"{found['memory']:.2f} GiB", "", "2"],
    ]
    title = f"{arguments.images:,} images, {arguments.labels:,} labels"
    print(console.table([title, "", "Ratio", "Target"], rows))


if __name__ == "__main__":
    main()
