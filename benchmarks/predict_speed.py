"""Times `predict` beside transformers' DINOv2-small and SigLIP 2, each with scikit-learn.

  python benchmarks/predict_speed.py --peer_python=PYTHON --photos=CLASS_FOLDERS

All sides label the same files, from disk to label, after learning from the same examples. They take
turns. The harder the classes are to tell apart, the more often `accurate` needs SigLIP 2.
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
CLASSES, SHOT, QUERIES = 10, 5, 6
PEERS = {"DINOv2-small": DEFAULT_MODEL, "SigLIP 2": "hf://google/siglip2-base-patch16-224"}
OURS: dict[str, dict[str, Any]] = {
    "The default": {},
    "--precision=float32": {"precision": "float32"},
    "--model=fast": {"model": "fast"},
    "--model=accurate": {"model": "accurate"},
    "--model=accurate, by names": {"classes": ["one", "another"]},
    "ResNet-18": {"model": "hf://timm/resnet18.a1_in1k"},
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
    for folder in sorted(photos.iterdir())[:CLASSES]:
        (support / folder.name).mkdir(parents=True)
        for number, path in enumerate(sorted(folder.iterdir())[: SHOT + QUERIES]):
            target = support / folder.name if number < SHOT else query
            shutil.copy(path, target / f"{folder.name}_{path.name}")


def many_images(peer_python: str, support: Path, query: Path, rounds: int) -> None:
    ours = {
        name: scone_tf.FewShotClassifier(**each).fit(None if "classes" in each else support)
        for name, each in OURS.items()
    }
    for classifier in ours.values():  # As the peers' examples do for them.
        classifier.predict(min(query.iterdir()))
    times: dict[str, list[float]] = {}
    for _ in range(rounds):
        found = {}
        for peer, model in PEERS.items():
            command = [peer_python, PEER, "label", model, support, query]
            printed = subprocess.run(command, capture_output=True, check=True).stdout
            found[peer] = min(json.loads(printed).values())  # In its faster precision.
        found |= {name: seconds(classifier.predict, query) for name, classifier in ours.items()}
        for name, taken in found.items():
            times.setdefault(name, []).append(taken)
    count = len(list(query.iterdir()))
    rows = [
        [name, f"{count / statistics.median(taken):.1f}", *(ratios(times[x], taken) for x in PEERS)]
        for name, taken in times.items()
    ]
    print(console.table(["", "Images a second", *(f"× {peer}" for peer in PEERS)], rows))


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
