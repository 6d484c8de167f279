"""Varies each default of `predict` on the 30 classes that are set aside for choosing them.

python experiments/predict/choose.py CACHE > experiments/predict/choose.txt
"""

import sys
from pathlib import Path

import numpy as np
import studies

from scone_tf.heads.centroid import CosineHead, EuclideanHead
from scone_tf.heads.logistic import LogisticHead
from scone_tf.heads.whitened import WhitenedHead
from scone_tf.labelling import trust
from scone_tf.labelling.defaults import PATCH_WEIGHT
from scone_tf.system import console

EPISODES = {"1": 200, "5": 20, "10": 20, "1-10": 20}
SMALL_EPISODES = [(2, "5"), (5, "2"), (5, "5"), (5, "1-10"), (20, "2")]


def accuracy(cache: studies.Cache, default: np.ndarray) -> None:
    views = {"class token": cache.plain}
    views |= {f"focus {focus}": cache.pooled(PATCH_WEIGHT, focus=focus) for focus in (0, 2, 4, 8)}
    views |= {f"patch weight {weight}": cache.pooled(weight) for weight in (0.5, 2)}
    cases = {name: (WhitenedHead(), features) for name, features in views.items()}
    heads = {"Euclidean": EuclideanHead(), "cosine": CosineHead()}
    heads |= {f"whitened {strength}": WhitenedHead(strength) for strength in (0.3, 1, 3)}
    heads |= {f"logistic {penalty}": LogisticHead(penalty) for penalty in (0.1, 0.01)}
    cases |= {name: (head, default) for name, head in heads.items()}
    rows = []
    for name, (head, features) in cases.items():
        runner = studies.Runner(head, features, cache.labels)
        rows.append([name, *(f"{runner.accuracies(*e).mean():.2f}" for e in EPISODES.items())])
    print(console.table(["30-way accuracy, by shots", *EPISODES], rows), end="\n\n")


def trustworthiness(title: str, runner: studies.Runner) -> None:
    def scores(outcomes: list, factors: list[float]) -> str:
        return "{:.1f}, {:.3f}".format(*studies.calibration(outcomes, factors))

    def limits(outcomes: list, share: float) -> str:
        found = [
            trust.unknown_limit(o.held, o.support_distances, o.support_labels, share)
            for o in outcomes
        ]
        return "{:.0f}, {:.0f}".format(*studies.rejections(outcomes, found).mean(1))

    print(f"{title}: calibration error and log loss; % of known and of unseen images rejected")
    rows, scales, shares = [], (15, 20, 25), (0.8, 0.85, 0.9)
    for way in (2, 5, 20):
        found = list(runner.outcomes("1", 60, way))
        cells = [scores(found, [scale / WhitenedHead().scale] * len(found)) for scale in scales]
        rows.append([f"{way}-way 1", *cells, *(limits(found, share) for share in shares)])
    header = [*(f"scale {x}" for x in scales), *(f"limit {x}" for x in shares)]
    print(console.table(["episodes", *header], rows), end="\n\n")
    rows, errors, shares = [], (0, 0.1, 0.25), (0.5, 0.6, 0.7)
    for way, shots in SMALL_EPISODES:
        found = list(runner.outcomes(shots, 30, way))
        cells = [
            scores(found, [trust.calibration_factor(o.held, x) for o in found]) for x in errors
        ]
        rows.append([f"{way}-way {shots}", *cells, *(limits(found, share) for share in shares)])
    header = [*(f"assumed errors {x}" for x in errors), *(f"limit {x}" for x in shares)]
    print(console.table(["episodes", *header], rows), end="\n\n")


if __name__ == "__main__":
    cache = studies.Cache(Path(sys.argv[1]), "choose", "dinov2-small")
    default = cache.pooled(PATCH_WEIGHT)
    accuracy(cache, default)
    # These photos are easy. A few of the features stand in for a harder task.
    for title, features in (("All features", default), ("24 features", default[:, :24])):
        trustworthiness(title, studies.Runner(WhitenedHead(), features, cache.labels))
