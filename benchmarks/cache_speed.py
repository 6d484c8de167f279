"""Times `predict` twice on the same photos, the second time with other examples and a full cache.

python benchmarks/cache_speed.py --photos=caltech101/

The photos' folder has one folder per class. Both times are of the whole command.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

CLASSES, SHOTS, ADDED = 10, 5, 10


def write_table(path: Path, examples: list[Path]) -> None:
    path.write_text("path,label\n" + "".join(f"{each},{each.parent.name}\n" for each in examples))


def timed(folder: Path, table: str) -> tuple[float, float]:
    """The seconds on the clock, and those of the processor, which other jobs distort less."""
    flags = [f"--support={folder / table}", f"--query={folder / 'query'}"]
    flags += [f"--output={folder / 'labels.csv'}", f"--cache_dir={folder / 'cache'}"]
    start = os.times()
    subprocess.run([sys.executable, "-m", "scone_tf.predict", *flags], check=True)
    end = os.times()
    return end.elapsed - start.elapsed, sum(end[2:4]) - sum(start[2:4])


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
    for name, before, after in zip(("Clock", "Processor"), first, second, strict=True):
        print(f"{name}: {before:.1f} s, then {after:.1f} s, so {before / after:.1f} times as fast.")
    print(f"There were {len(queries):,} images. The target, for 2,000, is 10 times.")


if __name__ == "__main__":
    main()
