"""Times `predict` beside transformers' DINOv2-small with scikit-learn.

  python benchmarks/predict_speed.py --peer_python=PYTHON --photos=CLASS_FOLDERS

All sides label the same files, from disk to label, after learning from the same examples. They take
turns.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import scone_tf
from scone_tf.encoding import DEFAULT_MODEL
from scone_tf.system import console

PEER = Path(__file__).with_name("predict_peer.py")
CLASSES, SHOT, QUERIES = 4, 2, 24
OURS: dict[str, dict[str, Any]] = {
    "The default": {},
    "--precision=float32": {"precision": "float32"},
    "--head=means": {"head": "means"},
    "--model=fast": {"model": "fast"},
    "--model=accurate": {"model": "accurate"},
    "ResNet-18": {"model": "hf://timm/resnet18.a1_in1k"},
    "ResNet-50": {"model": "hf://timm/resnet50.a1_in1k"},
}


def seconds(function: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def ratios(first: list[float], second: list[float]) -> str:
    return spread([a / b for a, b in zip(first, second, strict=True)])


def copy_photos(photos: Path, support: Path, query: Path) -> None:
    query.mkdir()
    for folder in sorted(photos.iterdir())[2 : 2 + CLASSES]:
        (support / folder.name).mkdir(parents=True)
        for number, path in enumerate(sorted(folder.iterdir())[: SHOT + QUERIES]):
            target = support / folder.name if number < SHOT else query
            shutil.copy(path, target / f"{folder.name}_{path.name}")


def many_images(peer_python: str, support: Path, query: Path, rounds: int) -> None:
    ours = {name: scone_tf.FewShotClassifier(**each).fit(support) for name, each in OURS.items()}
    times: dict[str, list[float]] = {}
    for _ in range(rounds):
        command = [peer_python, PEER, "label", DEFAULT_MODEL, support, query]
        printed = subprocess.run(command, capture_output=True, check=True).stdout
        found = {f"transformers, {name}": each for name, each in json.loads(printed).items()}
        found |= {name: seconds(classifier.predict, query) for name, classifier in ours.items()}
        for name, taken in found.items():
            times.setdefault(name, []).append(taken)
    peers = [taken for name, taken in times.items() if name not in OURS]
    faster, plain = min(peers, key=statistics.median), times["transformers, float32"]
    rows = [
        [name, f"{CLASSES * QUERIES / statistics.median(taken):.1f}", ratios(faster, taken),
         ratios(plain, taken)]
        for name, taken in times.items()
    ]  # fmt: skip
    print(console.table(["", "Images a second", "Over the faster peer", "Over float32"], rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer_python", required=True)
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        support, query = Path(scratch, "support"), Path(scratch, "query")
        copy_photos(options.photos, support, query)
        many_images(options.peer_python, support, query, options.rounds)


if __name__ == "__main__":
    main()
