"""Checks what the default classifier says of itself, on sources that its tables have not seen.

  python benchmarks/domains/trust.py DATA WORK

Run run.py first, with the same WORK. Each episode leaves a third of the classes out, as strangers.
"""

import sys
from pathlib import Path

import features
import numpy as np
import sources
from sklearn import metrics, preprocessing

from scone_tf.encoding import presets
from scone_tf.encoding.pixels import Encoded
from scone_tf.heads.base import Head
from scone_tf.items.item import PERSON, Item
from scone_tf.labelling import fitting
from scone_tf.labelling.options import Options
from scone_tf.system import console, files

EPISODES = {"1": 20, "3": 10, "5": 10, "20": 3}
_MOST_CLASSES, _BINS = 15, 10
HEADER = ("accuracy", "reported", "gap", "ECE", "AUROC", "expected", "all views", "best logit")


def measure(head: Head, each: features.Embedded, shots: str) -> list[float]:
    """The figures of `HEADER`, in percent. The last two are the AUROC of other measures."""
    rng, rows, scores, right = np.random.default_rng(2), [], [], []
    for _ in range(EPISODES[shots]):
        classes = rng.permutation(each.labels.max() + 1)[:_MOST_CLASSES]
        known = np.sort(classes[len(classes) // 3 :])
        support, query = sources.episode(each.labels, each.tracks, shots, rng)
        support = support[np.isin(each.labels[support], known)]
        query = query[np.isin(each.labels[query], classes)]
        examples = [
            Encoded(Item(label=int(each.labels[i]), labelled_by=PERSON), features=each.features[i])
            for i in support
        ]
        fitted = fitting.fit(Options(), features.encoder(), head, examples)
        report, found = fitted.report, fitted.scorer.scores(each.features[query])
        familiar = np.isin(each.labels[query], known)
        correct = known[found.best][familiar] == each.labels[query][familiar]
        scores.append(found.probabilities[familiar].max(1))
        right.append(correct)

        means = [each.features[support[each.labels[support] == label]].mean(0) for label in known]
        in_all_views = -(each.features[query] @ preprocessing.normalize(means).T).max(1)
        areas = [
            100 * metrics.roc_auc_score(~familiar, novelty)
            for novelty in (found.distance, in_all_views, -found.logits.max(1))
        ]
        accuracy, reported = 100 * correct.mean(), report.accuracy
        reported = np.nan if reported is None else reported
        expected = report.separation or np.nan
        rows.append([accuracy, reported, abs(reported - accuracy), areas[0], expected, *areas[1:]])
    best, correct = np.concatenate(scores), np.concatenate(right)
    gaps = np.bincount(np.minimum(_BINS * best, _BINS - 1).astype(int), best - correct)
    figures = np.mean(rows, 0).tolist()
    return [*figures[:3], 100 * np.abs(gaps).sum() / len(best), *figures[3:]]


def main(data: Path, work: Path) -> None:
    found: dict[str, dict[str, list[float]]] = {shots: {} for shots in EPISODES}
    for name in sources.NAMES:
        each = features.load(data, work, name)
        head = presets.shipped_head(each.features.shape[1], work / f"without_{name}.json")
        for shots in EPISODES:
            found[shots][name] = measure(head, each, shots)
    tables = []
    for shots, by_source in found.items():
        by_source["six domains"] = np.mean([by_source[name] for name in sources.DOMAINS], 0)
        rows = [
            [name, *(f"{x:.1f}".replace("nan", "") for x in row)] for name, row in by_source.items()
        ]
        tables.append(console.table([f"shot {shots}", *HEADER], rows))
    files.write_text(Path(__file__).with_name("trust.txt"), "\n\n".join(tables) + "\n")
    print("\n\n".join(tables))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
