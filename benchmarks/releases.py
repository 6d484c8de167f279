"""Times whole `predict` commands beside those of another release.

  python benchmarks/releases.py --photos=caltech101/ --other=CHECKOUT

The photos' folder has one folder per class. The two releases take turns, each with a cache and a
saved classifier of its own.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scone_tf.system import console

CLASSES, SHOT = 10, 5
THIS = Path(__file__).parents[1]


def copy_photos(photos: Path, work: Path, count: int) -> None:
    """Two sets of examples, of which the second has one more for each class, and a pile."""
    classes = [sorted(folder.iterdir()) for folder in sorted(photos.iterdir())[:CLASSES]]
    for name, shot in (("first", SHOT), ("second", SHOT + 1)):
        for path in (path for paths in classes for path in paths[:shot]):
            (work / name / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, work / name / path.parent.name)
    (work / "pile").mkdir()
    for path in (path for paths in classes for path in paths[SHOT:][: count // CLASSES]):
        shutil.copy(path, work / "pile" / f"{path.parent.name}_{path.name}")


def commands(work: Path, own: Path) -> dict[str, list[str]]:
    pile, saved = f"--query={work / 'pile'}", own / "classifier.safetensors"
    first, second = (f"--support={work / name}" for name in ("first", "second"))
    return {
        "With an empty cache": [first, pile],
        "From the cache, with more examples": [second, pile],
        "The first --save of a model": [first, f"--save={saved}"],
        "One image from a saved classifier": [
            f"--classifier={saved}",
            f"--query={min((work / 'pile').iterdir())}",
        ],
    }


def seconds(checkout: Path, flags: list[str]) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "scone_tf.predict", *flags]
    subprocess.run(command, cwd=checkout, capture_output=True, check=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--other", type=Path, required=True)
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    times: dict[str, tuple[list[float], list[float]]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        copy_photos(options.photos, work := Path(scratch), options.images)
        for _ in range(options.rounds):
            for side, checkout in enumerate((THIS, options.other)):
                own = Path(tempfile.mkdtemp(dir=work))
                for name, flags in commands(work, own).items():
                    taken = seconds(checkout, [*flags, f"--cache_dir={own}"])
                    times.setdefault(name, ([], []))[side].append(taken)
    rows = []
    for name, (ours, others) in times.items():
        ratios = [a / b for a, b in zip(ours, others, strict=True)]
        spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        rows.append([name, *(f"{statistics.median(x):.1f}" for x in (ours, others)), spread])
    print(console.table(["", "Seconds", "The other's", "Ratio"], rows))


if __name__ == "__main__":
    main()
