"""Times corrections in `scone review` on large piles, against the time to embed an image.

python benchmarks/review_scale.py

The files are small generated pictures, and the cache is filled with made-up features of the default
model's size, in 50 clusters. The command, its store, the head and the page are the real ones. The
page is timed in Chromium, from the key to the first frame of the refitted grid.
"""

import argparse
import contextlib
import hashlib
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
from scone_tf.labelling import settings
from scone_tf.system import console, runtime

CLASSES, SHOTS, CORRECTIONS = 50, 10, 15

TIME_CORRECTION = """async () => {
  const start = performance.now();
  const grid = document.querySelector("#sections"), tile = document.activeElement;
  const changed = new Promise((done) => {
    const observer = new MutationObserver(() => grid.contains(tile) || done());
    observer.observe(grid, {childList: true});
  });
  tile.dispatchEvent(new KeyboardEvent("keydown", {key: "2", bubbles: true}));
  await changed;
  await new Promise(requestAnimationFrame);
  return (performance.now() - start) / 1000;
}"""
TIME_FRAMES = """async () => {
  const content = document.querySelector("#content"), gaps = [];
  for (let last = await new Promise(requestAnimationFrame); gaps.length < 120; ) {
    content.scrollTop += gaps.length < 60 ? 40 : -40;
    const now = await new Promise(requestAnimationFrame);
    gaps.push(now - last);
    last = now;
  }
  return gaps;
}"""


def seconds_per_image(extractor: Any) -> float:
    side, size = extractor.featurizer.learner.preprocessing.image_size, 8
    batch = np.random.default_rng(0).integers(0, 256, (size, side, side, 3), np.uint8)
    times = []
    for _ in range(6):
        start = time.perf_counter()
        extractor.featurizer.embed(list(batch), extractor.encoder)
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:])) / size


def write_pile(folder: Path, count: int, extractor: Any) -> None:
    rng, size = np.random.default_rng(count), extractor.featurizer.learner.feature_size
    centres, table = rng.normal(size=(CLASSES, size)), ["path,label\n"]
    for start in range(0, count, 1000):
        (part := folder / "photos" / str(start)).mkdir(parents=True)
        entries = {}
        for number in range(start, min(start + 1000, count)):
            path = part / f"{number}.bmp"
            Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).save(path)
            features = centres[number % CLASSES] + 2 * rng.standard_normal(size, np.float32)
            features /= np.linalg.norm(features)
            key = extractor.key(hashlib.sha256(path.read_bytes()).hexdigest())
            entries[key] = features.astype("<f4").tobytes()
            if number < CLASSES * SHOTS:
                table.append(f"{path},class {number % CLASSES:02}\n")
        extractor.cache.put(entries)
    (folder / "examples.csv").write_text("".join(table))


def ask(address: str, name: str) -> dict[str, Any]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{address}api/{name}") as response:
        return json.load(response)


def seconds_until(address: str, field: str, value: Any) -> float:
    start = time.perf_counter()
    while (state := ask(address, "state"))[field] != value:
        if state["error"]:
            sys.exit(state["error"])
        time.sleep(0.1)
    return time.perf_counter() - start


@contextlib.contextmanager
def running(folder: Path, cache: Path) -> Iterator[tuple[int, str]]:
    command = [sys.executable, "-m", "scone_tf.review", str(folder / "photos"), "--nobrowser"]
    command += [f"--support={folder / 'examples.csv'}", f"--cache_dir={cache}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.pid, process.stdout.readline().strip()
        finally:
            process.terminate()


def measure(page: Page, folder: Path, cache: Path) -> dict[str, float]:
    start, found = time.perf_counter(), {}
    with running(folder, cache) as (pid, address):
        seconds_until(address, "phase", "ready")
        found["start to all images read, s"] = time.perf_counter() - start
        seconds_until(address, "is_assessed", True)
        for view in ("groups", "next", "unchecked", "strangers"):
            start = time.perf_counter()
            ask(address, f"view?view={view}")
            found[f"first view of {view}, s"] = time.perf_counter() - start
        page.goto(f"{address}#class/1")
        page.locator(".tile").first.focus()
        times = []
        for _ in range(CORRECTIONS):
            page.wait_for_timeout(700)  # A quick worker, who does not wait for the accuracy.
            times.append(page.evaluate(TIME_CORRECTION))
        found["correction, median, s"], found["correction, slowest, s"] = (
            np.median(times),
            max(times),
        )
        rescored = times[-1] + seconds_until(address, "is_rescored", True)
        found["until all is rescored, s"] = rescored
        found["until the accuracy, s"] = rescored + seconds_until(address, "is_assessed", True)
        assert ask(address, "state")["counts"]["labelled"] == CLASSES * SHOTS + CORRECTIONS
        gaps = page.evaluate(TIME_FRAMES)
        found["scrolling, median frame, ms"] = np.median(gaps)
        found["scrolling, 95th percentile, ms"] = np.percentile(gaps, 95)
        status = Path(f"/proc/{pid}/status").read_text()
        found["server's peak memory, GiB"] = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 2**20
        page.goto("about:blank")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100_000)
    counts = (large := parser.parse_args().images) // 10, large
    runtime.start_tensorflow()
    from scone_tf.labelling import defaults, embedding

    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        root, featurizer = Path(name), defaults.open_featurizer(settings.DEFAULT_MODEL)
        size = featurizer.learner.feature_size
        extractor = embedding.open_extractor(featurizer, None, Cache(root / "cache"), [])
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, results = browser.new_page(viewport={"width": 1366, "height": 768}), []
        for count in counts:
            write_pile(root / str(count), count, extractor)
            results.append(measure(page, root / str(count), root / "cache"))
        unit = seconds_per_image(extractor)
    small, big = results
    rows = [
        [key, f"{small[key]:.3g}", f"{big[key]:.3g}", f"{big[key] / small[key]:.1f}"] for key in big
    ]
    print(console.table(["", *(f"{count:,} images" for count in counts), "ratio"], rows))
    print(
        f"Embedding an image into {size} numbers takes {unit:.3f} s, so a "
        f"correction takes as long as {big['correction, median, s'] / unit:.1f} images. "
        "The target is 5."
    )


if __name__ == "__main__":
    main()
