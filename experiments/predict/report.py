"""Measures `predict` on the 65 classes that played no part in choosing its defaults.

  python experiments/predict/report.py CACHE PEER_PYTHON peer|trust|BACKBONE

A BACKBONE, such as resnet18.a1_in1k, compares the heads on 20 of those classes.
The peer is scikit-learn's logistic regression on DINOv2-small's class token. It gets our copy of
those features, which benchmarks/predict_features.py compares with transformers'.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import photos
import studies
from scipy import stats

from scone_tf.heads.centroid import CosineHead
from scone_tf.heads.logistic import LogisticHead
from scone_tf.heads.whitened import WhitenedHead
from scone_tf.labelling import trust
from scone_tf.labelling.defaults import PATCH_WEIGHT
from scone_tf.system import console, files

PEER = Path(__file__).parents[2] / "benchmarks" / "predict_peer.py"
EPISODES = {"1": 100, "5": 30, "20": 15, "1-10": 30}
SHOTS = [f"shots {shots}" for shots in EPISODES]
TRUST_EPISODES = [(5, "1", 200), (5, "2", 100), (5, "5", 100), (5, "20", 20), (5, "1-10", 100)]
TRUST_EPISODES += [(32, "1", 50), (32, "5", 8), (32, "1-10", 8)]


def _accuracies(head: studies.Head, features: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    runner = studies.Runner(head, features, labels)
    return [runner.accuracies(*each) for each in EPISODES.items()]


def against_peer(cache: studies.Cache, python: str) -> str:
    roles = np.concatenate([photos.episodes(cache.labels, *each) for each in EPISODES.items()])
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(f"{scratch}/in.npz", features=cache.plain, labels=cache.labels, roles=roles)
        command = [python, PEER, "episodes", f"{scratch}/in.npz", f"{scratch}/out.npy"]
        subprocess.run(command, check=True)
        peer = np.split(np.load(f"{scratch}/out.npy"), np.cumsum([*EPISODES.values()])[:-1])
    ours = _accuracies(WhitenedHead(), cache.pooled(PATCH_WEIGHT), cache.labels)
    gaps = [a - b for a, b in zip(ours, peer, strict=True)]
    found = {"peer": peer, "default": ours, "default - peer": gaps}
    found["--pooling=model"] = _accuracies(WhitenedHead(), cache.plain, cache.labels)
    return console.table(["", *SHOTS], [[k, *map(studies.interval, v)] for k, v in found.items()])


def heads(cache: studies.Cache, backbone: str) -> str:
    features = cache.pooled(PATCH_WEIGHT) if "dinov2" in backbone else cache.plain
    cases = {"means": (WhitenedHead(), features), "logistic": (LogisticHead(), features)}
    cases["model"] = (CosineHead(), features)
    if "dinov2" in backbone:
        cases["means, class token"] = (WhitenedHead(), cache.plain)
    rows = [
        [name, *map(studies.interval, _accuracies(*case, cache.labels))]
        for name, case in cases.items()
    ]
    return console.table([backbone, *SHOTS], rows)


def trustworthiness(cache: studies.Cache) -> str:
    runner, rows = studies.Runner(WhitenedHead(), cache.pooled(PATCH_WEIGHT), cache.labels), []
    for way, shots, count in TRUST_EPISODES:
        found = list(runner.outcomes(shots, count, way))
        fitted = [trust.calibration_factor(each.held) for each in found]
        errors = [studies.calibration(found, factors)[0] for factors in ([1] * count, fitted)]
        limits = [trust.unknown_limit(o.held, o.support_distances, o.support_labels) for o in found]
        pairs = [(each.stranger_distances, each.distances) for each in found]
        areas = [100 * stats.mannwhitneyu(a, b).statistic / (len(a) * len(b)) for a, b in pairs]
        right = np.mean([each.logits.argmax(1) == each.labels for each in found])
        held = np.concatenate([o.held.logits.argmax(1) == o.held.labels for o in found])
        rows.append([
            f"{way}-way {shots}", count, f"{100 * right:.1f}",
            f"{100 * held.mean():.1f}" if len(held) else "-", *(f"{x:.1f}" for x in errors),
            *map(studies.interval, [areas, *studies.rejections(found, limits)]),
        ])  # fmt: skip
    header = ["episodes", "count", "accuracy", "left out", "ECE before", "ECE after", "AUROC"]
    return console.table([*header, "known rejected", "unseen rejected"], rows)


if __name__ == "__main__":
    folder, python, *wanted = sys.argv[1:]
    for name in wanted:
        source = ("report", "dinov2-small") if name in ("peer", "trust") else ("compare", name)
        cache = studies.Cache(Path(folder), *source)
        if name == "peer":
            table = against_peer(cache, python)
        else:
            table = trustworthiness(cache) if name == "trust" else heads(cache, name)
        files.write_text(Path(__file__).with_name(f"report_{name}.txt"), table + "\n")
        print(table, end="\n\n")
