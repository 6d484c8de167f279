"""Times `predict` twice on the same photos, the second time with other examples and a full cache.

python benchmarks/cache_speed.py --photos=caltech101/

The photos' folder has one folder per class. Both times are of the whole command.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CLASSES, SHOTS, ADDED = 10, 5, 10


def write_table(path: Path, examples: list[Path]) -> None:
    path.write_text("path,label\n" + "".join(f"{each},{each.parent.name}\n" for each in examples))


def timed(folder: Path, table: str) -> float:
    flags = [f"--support={folder / table}", f"--query={folder / 'query'}"]
    flags += [f"--output={folder / 'labels.csv'}", f"--cache_dir={folder / 'cache'}"]
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "scone_tf.predict", *flags], check=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--images", type=int, default=2000)
    options, rng = parser.parse_args(), random.Random(0)
    classes = [sorted(each.iterdir()) for each in sorted(options.photos.resolve().iterdir())]
    examples = [path for paths in classes[:CLASSES] for path in paths[:SHOTS]]
    unseen = classes[CLASSES][:ADDED]  # A further class, of images that the cache lacks.
    others = sorted({path for paths in classes for path in paths} - {*examples, *unseen})
    queries = rng.sample(others, options.images)
    corrected = [path for path in queries if path in classes[0]]
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("query").mkdir()
        for number, path in enumerate(queries):
            (folder / "query" / f"{number}{path.suffix}").symlink_to(path)
        write_table(folder / "first.csv", examples)
        write_table(folder / "second.csv", examples[1:] + corrected + unseen)
        first, second = timed(folder, "first.csv"), timed(folder, "second.csv")
    print(f"First run on {len(queries):,} images: {first:.1f} s.")
    print(f"Second run: {second:.1f} s, {first / second:.1f} times as fast. The target is 10.")


if __name__ == "__main__":
    main()
