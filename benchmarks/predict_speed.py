"""Images a second of `predict`, against transformers' DINOv2-small with scikit-learn.

  python benchmarks/predict_speed.py --peer_python=PYTHON --photos=CLASS_FOLDERS

Both sides label the same files, from disk to label, after learning from the same examples. They
take turns. The exit status is 1 if the default is the slower.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import scone_tf
from scone_tf.inference.settings import DEFAULT_MODEL
from scone_tf.system import console

PEER = Path(__file__).with_name("predict_peer.py")
OTHERS = ("hf://timm/resnet18.a1_in1k", "hf://timm/resnet50.a1_in1k")
CLASSES, SHOT, QUERIES = 4, 2, 12


def seconds(function: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def copy_photos(photos: Path, support: Path, query: Path) -> None:
    query.mkdir()
    for folder in sorted(photos.iterdir())[2 : 2 + CLASSES]:
        (support / folder.name).mkdir(parents=True)
        for number, path in enumerate(sorted(folder.iterdir())[: SHOT + QUERIES]):
            target = support / folder.name if number < SHOT else query
            shutil.copy(path, target / f"{folder.name}_{path.name}")


def head_seconds() -> list[list[str]]:
    """Fitting and leaving out, on 65 clusters of 5 random features."""
    from scone_tf.heads.logistic import LogisticHead
    from scone_tf.heads.whitened import WhitenedHead
    from scone_tf.inference.held_out import CrossValidator

    rng, labels, rows = np.random.default_rng(0), np.arange(325, dtype=np.int32) % 65, []
    features = (rng.normal(size=(65, 384))[labels] + rng.normal(size=(325, 384))).astype("f4")
    for name, head in (("means", WhitenedHead()), ("logistic", LogisticHead())):
        validator = CrossValidator(head, 384)
        fit = min(seconds(validator.judge, features, labels, features) for _ in range(3))
        rows.append([name, f"{fit:.3f}", f"{seconds(validator, features, labels):.1f}"])
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer_python", required=True)
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    options, count = parser.parse_args(), CLASSES * QUERIES
    rates: dict[str, list[float]] = {"peer": [], "default": []}
    with tempfile.TemporaryDirectory() as scratch:
        support, query = Path(scratch, "support"), Path(scratch, "query")
        copy_photos(options.photos, support, query)
        classifier, whole = scone_tf.FewShotClassifier().fit(support), []
        for _ in range(options.rounds):
            command = [options.peer_python, PEER, "label", DEFAULT_MODEL, support, query]
            start = time.perf_counter()
            printed = subprocess.run(command, capture_output=True, check=True).stdout
            whole.append(time.perf_counter() - start)
            rates["peer"].append(count / json.loads(printed)["seconds"])
            rates["default"].append(count / seconds(classifier.predict, query))
        flags = [f"--support={support}", f"--query={query}"]
        command = [sys.executable, "-m", "scone_tf.predict", *flags]
        ours = seconds(subprocess.run, command, capture_output=True, check=True)
        cases = {"--pooling=model": {"pooling": "model"}} | {x: {"model": x} for x in OTHERS}
        for name, settings in cases.items():
            classifier = scone_tf.FewShotClassifier(**settings).fit(support)
            rates[name] = [count / seconds(classifier.predict, query)]
    rows = [[name, ", ".join(f"{rate:.2f}" for rate in found)] for name, found in rates.items()]
    print(console.table(["", "images a second"], rows), end="\n\n")
    print(console.table(["head", "seconds to fit", "to leave out"], head_seconds()), end="\n\n")
    ratio = statistics.median(rates["default"]) / statistics.median(rates["peer"])
    print(f"Whole command: {ours:.0f} s; the peer's script: {statistics.median(whole):.0f} s.")
    print(f"Default over peer: {ratio:.2f} (target: at least 1).")
    return int(ratio < 1)


if __name__ == "__main__":
    sys.exit(main())
