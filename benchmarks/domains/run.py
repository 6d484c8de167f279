"""Scores `predict`'s default against its peers on ten sources, leaving one source out at a time.

  python benchmarks/domains/run.py DATA WORK [--ship]

DATA holds the folders that sources.py names. WORK keeps the features and each finished result, so
a stopped run goes on. --ship also trains the tables that the package carries. Every method
sees centre crops, and framing.py measures what the whole picture changes.
"""

import functools
from collections.abc import Callable
from pathlib import Path

import features
import numpy as np
import sources

from scone_tf.encoding import presets
from scone_tf.heads import WhitenedHead
from scone_tf.heads.base import Head
from scone_tf.labelling import fitting
from scone_tf.system import console, files

import tables  # isort: skip  (It imports TensorFlow, which scone_tf must start.)

NAMES = sources.NAMES
TRAINED_ON = [name for name in NAMES if name != "birds"]  # Its photos are for research only.
EPISODES = {"1": 100, "2": 50, "5": 30, "10": 20, "20": 15, "mixed": 30}
SPECIALISTS = ("1", "5", "20")
_FEWER_EPISODES = 3  # The four other sources have more classes, and get a third of these.
# Maps a source's name and the positions of a support and of queries to the queries' classes.
Predict = Callable[[str, np.ndarray, np.ndarray], np.ndarray]


def episodes(name: str, each: features.Embedded, shots: str) -> list[tuple[np.ndarray, np.ndarray]]:
    count = EPISODES[shots] // (1 if name in sources.DOMAINS else _FEWER_EPISODES)
    rng = np.random.default_rng([1, NAMES.index(name), sources.SHOTS.index(shots)])
    return [sources.episode(each.labels, each.tracks, shots, rng) for _ in range(count)]


class Benchmark:
    def __init__(self, data: Path, work: Path) -> None:
        self.embedded = {name: features.load(data, work, name) for name in NAMES}
        self._work, self._path = work, work / "accuracies.json"
        self.accuracies = files.read_json(self._path) if self._path.exists() else {}

    @functools.cached_property
    def bank(self) -> tables.Bank:
        trained_on = {name: self.embedded[name] for name in TRAINED_ON}
        return tables.Bank(trained_on, len(presets.VIEWS))

    def peer(self, standardise: bool) -> Predict:
        def predict(name: str, support: np.ndarray, query: np.ndarray) -> np.ndarray:
            each = self.embedded[name]
            return sources.by_scikit_learn(
                each.class_tokens, each.labels, support, query, standardise
            )

        return predict

    def by_head(self, head: Head, view: Callable = np.asarray) -> Predict:
        judges = {
            name: fitting.by_refitting(head, np.asarray(view(each.features)), each.labels)
            for name, each in self.embedded.items()
        }
        return lambda name, support, query: np.argmax(judges[name](support, query)[0], 1)

    def score(self, method: str, name: str, predict: Predict, shots: tuple[str, ...]) -> None:
        each = self.embedded[name]
        for shot in shots:
            self.accuracies[f"{method}/{name}/{shot}"] = [
                round(100 * float(np.mean(predict(name, support, query) == each.labels[query])), 2)
                for support, query in episodes(name, each, shot)
            ]
        files.write_json(self._path, self.accuracies, indent=None)

    def left(self, method: str, shots: tuple[str, ...]) -> list[str]:
        return [name for name in NAMES if f"{method}/{name}/{shots[-1]}" not in self.accuracies]

    def fixed(self, method: str, predict: Predict) -> None:
        for name in self.left(method, sources.SHOTS):
            self.score(method, name, predict, sources.SHOTS)

    def learnt(self, method: str, bindings: list[str], only_shot: str | None = None) -> None:
        """Scores each source with tables that have not seen it."""
        shots = (only_shot,) if only_shot else sources.SHOTS
        names = [n for n in self.left(method, shots) if method == "default" or n in sources.DOMAINS]
        if not names:
            return
        train = tables.Trainer(self.bank, bindings)
        predict = self.by_head(train.learner.head)
        for name in console.progress(method, len(names), "source", iterable=names):
            others = [other for other in TRAINED_ON if other != name]
            train(others, shots if only_shot else tables.TRAINING_SHOTS)
            if method == "default":  # For trust.py.
                tables.write(self._work / f"without_{name}.json", train.learner.head)
            self.score(method, name, predict, shots)

    def gap(self, names: tuple[str, ...], shots: tuple[str, ...], method: str, other: str) -> str:
        """The mean paired difference over sources and shots, with its 95% interval."""
        gaps = []
        for name in names:
            for shot in shots:
                rivals = ("peer", "standardised peer") if other == "better peer" else (other,)
                best = max((self.accuracies[f"{x}/{name}/{shot}"] for x in rivals), key=np.mean)
                gaps.append(np.subtract(self.accuracies[f"{method}/{name}/{shot}"], best))
        return sources.paired(gaps)

    def report(self) -> str:
        def mean(method: str, names: tuple[str, ...], shot: str) -> str:
            return (
                f"{np.mean([np.mean(self.accuracies[f'{method}/{n}/{shot}']) for n in names]):.1f}"
            )

        shots, six = sources.SHOTS, sources.DOMAINS
        methods = ("peer", "standardised peer", "means", "default")
        blocks = {
            "Accuracy, six domains": [[m, *(mean(m, six, s) for s in shots)] for m in methods]
        }
        groups = {"six domains": six} | {name: (name,) for name in NAMES}
        blocks["Default's accuracy"] = [
            [n, *(mean("default", (n,), s) for s in shots)] for n in NAMES
        ]
        for other in ("better peer", "means"):
            blocks[f"Default minus {other}"] = [
                [title, *(self.gap(names, (s,), "default", other) for s in shots)]
                for title, names in groups.items()
            ]
        blocks["Default minus, six domains"] = [
            ["Control", *(self.gap(six, (s,), "default", "Control") for s in shots)],
            [
                "specialist",
                *(
                    self.gap(six, (s,), "default", "specialist") if s in SPECIALISTS else ""
                    for s in shots
                ),
            ],
        ]
        text = [console.table([title, *shots], rows) for title, rows in blocks.items()]
        text.append(
            f"Default minus Control, all shots: {self.gap(six, shots, 'default', 'Control')}"
        )
        return "\n\n".join(text) + "\n"


def main() -> None:
    options = sources.arguments(__doc__)
    benchmark = Benchmark(options.data, options.work)
    if options.ship:
        train = tables.Trainer(benchmark.bank)
        train(TRAINED_ON)
        tables.write(presets.TABLES, train.learner.head)
    benchmark.learnt("default", [])
    benchmark.fixed("peer", benchmark.peer(standardise=False))
    benchmark.fixed("standardised peer", benchmark.peer(standardise=True))
    pooled = presets.shipped_head(benchmark.embedded["birds"].features.shape[1]).comparable
    benchmark.fixed("means", benchmark.by_head(WhitenedHead(), pooled))
    benchmark.learnt("Control", ["max_shot=1"])
    for shot in SPECIALISTS:
        benchmark.learnt("specialist", ["max_shot=1"], shot)
    files.write_text(Path(__file__).with_name("results.txt"), benchmark.report())
    print(benchmark.report())


if __name__ == "__main__":
    main()
