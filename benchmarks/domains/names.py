"""Scores `--model=accurate` and the default in int8 on six domains, each left out of the training.

  python benchmarks/domains/names.py DATA WORK [--ship]

It takes 30 images of each class, and all classes at once. WORK keeps the features and each finished
result, so a stopped run goes on. --ship also trains the tables that the package carries.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

import features
import numpy as np
import sources

from scone_tf import heads
from scone_tf.core import wording
from scone_tf.core.reading import Reading
from scone_tf.encoding import MODEL_WITH_NAMES, presets
from scone_tf.encoding.encoder import Encoder
from scone_tf.heads.base import Head
from scone_tf.labelling import fitting
from scone_tf.storage import model_store
from scone_tf.system import console, files

import named_tables  # isort: skip  (These import TensorFlow, which scone_tf must start.)
import tables  # isort: skip

SIX = sources.DOMAINS
# The photos of birds are for research only, and the traffic signs' classes have no names.
TRAINED_ON = [name for name in sources.NAMES if name not in ("birds", "traffic_sign")]
EPISODES = {"0": 1, "1": 60, "2": 30, "5": 30, "20": 10, "half": 30}
SHOTS = ("1", "2", "5", "20")
_HALF_SHOT = "5"  # In 'half', half of the classes have so many examples, and the others none.
_TIP_SETTINGS = list(itertools.product((1, 3, 10, 30), (5.5, 20)))
RELEASED, UNROUNDED = "The default in float32, on crops", "The default in float32"
ROUNDED_PEER = "SigLIP 2 with scikit-learn, in int8 and padded"
ACCURATE, FRAMINGS = "accurate", ("crop", "pad")
# Maps a domain's name and the positions of a support and of queries to the queries' classes.
Predict = Callable[[str, np.ndarray, np.ndarray], np.ndarray]


def taken_of(data: Path, name: str) -> np.ndarray:
    classes, images = (99, 30) if name in SIX else (13, 26)
    rng = np.random.default_rng([3, sources.NAMES.index(name)])
    return np.sort(sources.grid(sources.load(data, name).labels, classes, images, rng).ravel())


def episodes(name: str, labels: np.ndarray, shots: str) -> list[tuple[np.ndarray, np.ndarray]]:
    if shots == "0":
        return [(np.zeros(0, int), np.arange(len(labels)))]
    rng, found = np.random.default_rng([4, SIX.index(name), list(EPISODES).index(shots)]), []
    for _ in range(EPISODES[shots]):
        support, query = sources.episode(
            labels, None, _HALF_SHOT if shots == "half" else shots, rng
        )
        if shots == "half":
            way = labels.max() + 1
            support = support[np.isin(labels[support], rng.permutation(way)[: way // 2])]
        found.append((support, query))
    return found


class Benchmark:
    def __init__(self, data: Path, work: Path) -> None:
        self._data, self._work, self._path = data, work, work / "names.json"
        self.results = files.read_json(self._path) if self._path.exists() else {}
        learner, _ = presets.open_model(MODEL_WITH_NAMES)
        self._encoder = Encoder(learner, None, Reading(invert=False, framing="pad"), "int8")
        self._encoder.texts.keeps_tower = True
        size = learner.preprocessing.image_size
        self.sizes = learner.backbone.first.feature_size(size), learner.feature_size
        self._channels = learner.backbone.text_channels(size)
        self.both, self.names = {}, {}
        for name in (*SIX, *(other for other in TRAINED_ON if other not in SIX)):
            taken, source = taken_of(data, name), sources.load(data, name)
            classes, labels = np.unique(source.labels[taken], return_inverse=True)
            rows = features.of_encoder(self._encoder, source, taken, work / f"{name}.accurate.npz")
            self.both[name] = features.Embedded(rows, rows[:, self._channels], np.int32(labels))
            self.names[name] = self.vectors([source.names[label] for label in classes])

    def vectors(self, names: Sequence[str]) -> np.ndarray:
        return self._encoder.embed_texts([wording.sentence(name) for name in names])

    def dinov2(self, framing: str) -> dict[str, features.Embedded]:
        """In float32."""
        data, work = self._data, self._work
        return {
            name: features.load(data, work, name, framing, taken_of(data, name)) for name in SIX
        }

    @functools.cached_property
    def siglip(self) -> dict[str, np.ndarray]:
        """Its image vectors in float32, with its own preprocessing."""
        encoder = Encoder(model_store.load(presets.PRESETS[MODEL_WITH_NAMES].second))
        return {
            name: features.of_encoder(
                encoder, sources.load(self._data, name), taken_of(self._data, name),
                self._work / f"{name}.siglip.npz",
            )
            for name in SIX
        }  # fmt: skip

    @functools.cached_property
    def banks(self) -> tuple[tables.Bank, tables.Bank]:
        """For the head on the first backbone, and for the one on both."""
        both = {name: self.both[name] for name in TRAINED_ON}
        first = {
            name: features.Embedded(
                each.features[:, : self.sizes[0]], each.class_tokens, each.labels
            )
            for name, each in both.items()
        }
        names = {name: self.names[name] for name in TRAINED_ON}
        return tables.Bank(first, len(presets.VIEWS)), named_tables.NamedBank(both, names)

    def by_head(self, head: Head, rows: Callable, names: Callable | None = None) -> Predict:
        """`rows` gives a domain's features, and `names` its names' vectors for one episode."""

        def predict(name: str, support: np.ndarray, query: np.ndarray) -> np.ndarray:
            given = names(name) if names else None
            judge = fitting.by_refitting(head, rows(name), self.both[name].labels, given)
            return np.argmax(judge(support, query)[0], 1)

        return predict

    def peer(self, rows: Callable, standardise: bool) -> Predict:
        return lambda name, support, query: sources.by_scikit_learn(
            rows(name), self.both[name].labels, support, query, standardise
        )

    def score(
        self, method: str, predict: Predict, shots: Sequence[str], names: Sequence[str] = SIX
    ) -> None:
        for name, shot in itertools.product(names, shots):
            labels = self.both[name].labels
            if (key := f"{method}/{name}/{shot}") not in self.results:
                self.results[key] = [
                    round(100 * float(np.mean(predict(name, support, query) == labels[query])), 2)
                    for support, query in episodes(name, labels, shot)
                ]
        files.write_json(self._path, self.results, indent=None)

    def left_out(self, title: str, bank: int, bindings: Sequence[str] = ()) -> dict[str, Head]:
        """For each domain, a head whose tables have not seen it."""
        paths = {name: self._work / f"{title} without {name}.json" for name in SIX}
        if missing := [name for name, path in paths.items() if not path.exists()]:
            train = tables.Trainer(self.banks[bank], bindings)
            for name in console.progress(title, len(missing), "domain", iterable=missing):
                train([other for other in TRAINED_ON if other != name])
                tables.write(paths[name], train.learner.head)
        return {name: presets.shipped_head(self.sizes[bank], path) for name, path in paths.items()}

    def score_accurate(self) -> None:
        def rows(name: str) -> np.ndarray:
            return self.both[name].features

        firsts, seconds = self.left_out("first", 0), self.left_out("both", 1)
        for name in SIX:
            head = presets.cascade(firsts[name], seconds[name], self.sizes)
            rng, way = np.random.default_rng(0), len(self.names[name])
            numbered = self.vectors([f"class_{number}" for number in range(way)])
            for method, each, names, shots in (
                (ACCURATE, head, self.names.get, EPISODES),
                ("shuffled names", head, lambda n, rng=rng: rng.permutation(self.names[n]), SHOTS),
                (
                    "names like class_3",
                    head,
                    lambda _, v=numbered, rng=rng: rng.permutation(v),
                    SHOTS,
                ),
                ("no names", head, None, SHOTS),
                ("SigLIP 2 for every image", seconds[name], self.names.get, SHOTS),
            ):
                self.score(method, self.by_head(each, rows, names), shots, [name])
            labels = self.both[name].labels
            for shot in SHOTS:
                self.results[f"share/{name}/{shot}"] = [
                    100
                    * np.mean(head.needs_rest(head.adapt(rows(name)[s], labels[s]), rows(name)[q]))
                    for s, q in episodes(name, labels, shot)[:3]
                ]

    def score_control(self) -> None:
        firsts = self.left_out("first", 0)
        for name, second in self.left_out("Control", 1, ["max_shot=1"]).items():
            head = presets.cascade(firsts[name], second, self.sizes)
            predict = self.by_head(head, lambda n: self.both[n].features, self.names.get)
            self.score("Control: one row for all shots", predict, EPISODES, [name])

    def score_dinov2(self) -> None:
        head, cropped, padded = presets.shipped_head(self.sizes[0]), *map(self.dinov2, FRAMINGS)
        self.score(RELEASED, self.by_head(head, lambda n: cropped[n].features), SHOTS)
        self.score(UNROUNDED, self.by_head(head, lambda n: padded[n].features), SHOTS)
        rounded = {name: self.both[name].features[:, : self.sizes[0]] for name in SIX}
        self.score("The default", self.by_head(head, rounded.get), SHOTS)
        for name, shot in itertools.product(SIX, SHOTS):
            labels, same = self.both[name].labels, []
            for support, query in episodes(name, labels, shot)[:10]:
                state = head.adapt(rounded[name][support], labels[support])
                each = (
                    head.classify(state, x[query]) for x in (rounded[name], padded[name].features)
                )
                same.append(100 * np.mean(np.equal(*(np.argmax(logits, 1) for logits in each))))
            self.results[f"same/{name}/{shot}"] = same
        for scaled in (False, True):
            peer = self.peer(lambda n: cropped[n].class_tokens, scaled)
            self.score(f"DINOv2 {scaled}", peer, SHOTS)
        self._best("DINOv2 with scikit-learn", "DINOv2", (False, True))

    def score_siglip(self) -> None:
        def names(name: str) -> np.ndarray:
            return self.names[name][:, self._channels]

        for scaled in (False, True):
            self.score(f"SigLIP {scaled}", self.peer(self.siglip.get, scaled), SHOTS)
            rounded = self.peer(lambda n: self.both[n].class_tokens, scaled)
            self.score(f"Rounded SigLIP {scaled}", rounded, SHOTS)
        self._best(ROUNDED_PEER, "Rounded SigLIP", (False, True))
        self._best("SigLIP 2 with scikit-learn", "SigLIP", (False, True))
        self.score("Zero-shot", self.by_head(heads.ZeroShotHead(), self.siglip.get, names), ["0"])
        self.score("CLAP", self.by_head(heads.ClapHead(), self.siglip.get, names), SHOTS)
        for settings in _TIP_SETTINGS:
            predict = self.by_head(heads.TipAdapterHead(*settings), self.siglip.get, names)
            self.score(f"Tip {settings}", predict, SHOTS)
        self._best("Tip-Adapter", "Tip", _TIP_SETTINGS)

    def _best(self, title: str, method: str, settings: Sequence) -> None:
        """Gives a rival its best setting on each domain and shot, which flatters it."""
        for name, shot in itertools.product(SIX, SHOTS):
            tried = [self.results[f"{method} {each}/{name}/{shot}"] for each in settings]
            self.results[f"{title}/{name}/{shot}"] = max(tried, key=np.mean)

    def mean(self, method: str, shot: str, names: Sequence[str] = SIX) -> str:
        if f"{method}/{names[0]}/{shot}" not in self.results:
            return ""
        return f"{np.mean([np.mean(self.results[f'{method}/{n}/{shot}']) for n in names]):.1f}"

    def gap(self, method: str, other: str, shot: str, names: Sequence[str] = SIX) -> str:
        pairs = ([self.results[f"{m}/{name}/{shot}"] for m in (method, other)] for name in names)
        return sources.paired([np.subtract(*pair) for pair in pairs])

    def report(self) -> str:
        peers = ("DINOv2 with scikit-learn", "SigLIP 2 with scikit-learn")
        rivals = (RELEASED, *peers, "Tip-Adapter", "CLAP")
        variants = ("SigLIP 2 for every image", "Control: one row for all shots", "no names")
        methods = (
            *rivals,
            ROUNDED_PEER,
            UNROUNDED,
            "Zero-shot",
            "The default",
            ACCURATE,
            *variants,
        )
        every = {
            "Accuracy": [[m, *(self.mean(m, s) for s in EPISODES)] for m in methods],
            "accurate": [[n, *(self.mean(ACCURATE, s, [n]) for s in EPISODES)] for n in SIX],
        }
        pairs = [(ACCURATE, other) for other in (*rivals, *variants)]
        pairs += [(names, "no names") for names in ("shuffled names", "names like class_3")]
        pairs += [("The default", RELEASED), ("The default", UNROUNDED), (ROUNDED_PEER, peers[1])]
        some = {
            "Gap": [[f"{m} − {o}", *(self.gap(m, o, s) for s in SHOTS)] for m, o in pairs],
            **{
                f"{m} − {o}": [[n, *(self.gap(m, o, s, [n]) for s in SHOTS)] for n in SIX]
                for m, o in (
                    (ACCURATE, peers[0]),
                    (ACCURATE, peers[1]),
                    ("The default", RELEASED),
                    ("The default", peers[0]),
                )
            },
            "Percent of the queries": [
                [title, *(self.mean(key, s) for s in SHOTS)]
                for key, title in (
                    ("share", "that need SigLIP 2"),
                    ("same", "whose label stays in float32"),
                )
            ],
        }
        text = [console.table([title, *EPISODES], rows) for title, rows in every.items()]
        text += [console.table([title, *SHOTS], rows) for title, rows in some.items()]
        return "\n\n".join(text) + "\n"


def main() -> None:
    options = sources.arguments(__doc__)
    benchmark = Benchmark(options.data, options.work)
    if options.ship:
        train = tables.Trainer(benchmark.banks[1])
        train(TRAINED_ON)
        tables.write(presets.NAME_TABLES, train.learner.head)
    benchmark.score_accurate()
    benchmark.score_control()
    benchmark.score_dinov2()
    benchmark.score_siglip()
    files.write_text(Path(__file__).with_name("names.txt"), benchmark.report())
    print(benchmark.report())


if __name__ == "__main__":
    main()
