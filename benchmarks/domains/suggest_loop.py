"""Simulates labelling from no labels on, with suggested and with random images.

python benchmarks/domains/suggest_loop.py DATA WORK

DATA, WORK and the crops are those of run.py. A seed puts two thirds of a domain into the pile, and
the rest is the test. The true classes stand in for the person, who labels ten images a round.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import features as embedded
import numpy as np
import sources

from scone_tf.encoding import presets
from scone_tf.heads.base import Head
from scone_tf.labelling import fitting, scorer, selection
from scone_tf.system import console

ROUND, SUGGESTED, RANDOM = 10, 60, 100
RANDOM_DRAWS = 4  # For each seed.


class Split:
    def __init__(self, head: Head, features: np.ndarray, labels: np.ndarray, seed: int) -> None:
        self.head, self.features, self.labels = head, features, labels
        self.vectors = scorer.comparable(head, features)
        self.rng = np.random.default_rng(seed)
        self.pile, self.test = np.split(self.rng.permutation(len(labels)), [len(labels) * 2 // 3])
        self._ranked: dict[tuple, Any] = {}

    def ranked(self, known: list[int]) -> tuple[np.ndarray, np.ndarray | None]:
        """Each image's predicted class, and its margin if there are two classes."""
        if (key := tuple(known)) not in self._ranked:
            self._ranked[key] = self._rank(known)
        return self._ranked[key]

    def _rank(self, known: list[int]) -> tuple[np.ndarray, np.ndarray | None]:
        classes = np.unique(self.labels[known])
        if len(classes) < 2:
            return np.full(len(self.labels), -1), None
        labels = np.searchsorted(classes, self.labels).astype(np.int32)  # Right for the known.
        judge = fitting.by_refitting(self.head, self.features, labels)
        logits = judge(np.array(known), np.arange(len(labels)))[0].numpy()
        second, first = np.sort(logits, axis=1)[:, -2:].T
        return classes[logits.argmax(1)], first - second

    def accuracy(self, known: list[int]) -> float:
        return 100 * float(np.mean((self.ranked(known)[0] == self.labels)[self.test]))

    def suggested(self) -> list[int]:
        known: list[int] = []
        while len(known) < RANDOM:
            rest, margins = np.setdiff1d(self.pile, known), self.ranked(known)[1]
            known += selection.to_label(self.vectors, rest, np.array(known, int), margins, ROUND)
        return known

    def labels_until_all_classes(self, order: list[int]) -> int:
        """The rest of the pile follows in a random order."""
        order = [*order, *self.rng.permutation(np.setdiff1d(self.pile, order))]
        return int(np.unique(self.labels[order], return_index=True)[1].max()) + 1


def measure(split: Split) -> dict[str, float]:
    suggested = split.suggested()
    draws = [split.rng.permutation(split.pile).tolist() for _ in range(RANDOM_DRAWS)]

    def at_random(figure: Callable[[list[int]], float]) -> float:
        return float(np.mean([figure(draw) for draw in draws]))

    found = {
        f"suggested {n}": split.accuracy(suggested[:n]) for n in range(ROUND, RANDOM + 1, ROUND)
    }
    found |= {
        f"random {n}": at_random(lambda draw, n=n: split.accuracy(draw[:n]))
        for n in (SUGGESTED, RANDOM)
    }
    found["lead"] = found[f"suggested {SUGGESTED}"] - found[f"random {RANDOM}"]
    found["all, suggested"] = split.labels_until_all_classes(suggested)
    found["all, random"] = at_random(split.labels_until_all_classes)
    return found


def summary(name: str, runs: list[dict[str, float]]) -> list[str]:
    means = {key: float(np.mean([run[key] for run in runs])) for key in runs[0]}

    def with_interval(key: str) -> str:
        half = 1.96 * np.std([run[key] for run in runs], ddof=1) / np.sqrt(len(runs))
        return f"{means[key]:.1f} ± {half:.1f}"

    budgets = range(ROUND, RANDOM + 1, ROUND)
    needed = next(
        (n for n in budgets if means[f"suggested {n}"] >= means[f"random {RANDOM}"]), None
    )
    accuracies = (f"random {SUGGESTED}", f"random {RANDOM}", f"suggested {SUGGESTED}")
    return [
        name,
        *(f"{means[key]:.1f}" for key in accuracies),
        with_interval("lead"),
        str(needed or f"over {RANDOM}"),
        with_interval("all, random"),
        with_interval("all, suggested"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    console.show_logs()
    domains = {name: embedded.load(options.data, options.work, name) for name in sources.DOMAINS}
    head, rows = presets.shipped_head(domains["birds"].features.shape[1]), []
    for name, domain in domains.items():
        labels = domain.labels
        splits = (Split(head, domain.features, labels, seed) for seed in range(options.seeds))
        runs = list(map(measure, splits))
        rows.append(summary(f"{name} ({labels.max() + 1} classes)", runs))
    header = ["domain", f"{SUGGESTED} random", f"{RANDOM} random", f"{SUGGESTED} suggested"]
    header += ["lead", "labels to match", "all classes: random", "suggested"]
    print(console.table(header, rows))


if __name__ == "__main__":
    main()
