"""How often the audit's intervals hold the truth, over simulated labelling sessions.

    python benchmarks/audit_coverage.py [SESSIONS]

Each pile has long-tailed classes, bursts of near copies, and a class that the model never sees.
Half of the sessions name each cluster by its typical images, and half label the least certain for
four rounds. The simulated person looks after each round of checks, and checks more until the
result is good enough. In a third of the sessions they skip hard images, mostly the model's errors.
With 1,000 sessions, it writes audit_coverage.txt.
"""

import collections
import sys
from pathlib import Path

import numpy as np
from scipy import special
from sklearn.cluster import KMeans

from scone_tf.labelling import audit
from scone_tf.system import console

CLASSES, WIDTH, MOST_ROUNDS = 8, 12, 4
WAYS = ("typical", "least certain")


def pile(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Features [images, WIDTH] and true classes [images], in bursts of up to ten frames."""
    shares = 1 / np.arange(1, CLASSES + 1) ** rng.uniform(1, 2.5)
    events = rng.choice(CLASSES, rng.integers(500, 2000), p=shares / shares.sum())
    centres = rng.normal(size=(CLASSES, WIDTH)) * rng.uniform(0.9, 1.8)
    features = centres[events] + rng.normal(size=(len(events), WIDTH))
    frames = np.repeat(np.arange(len(events)), rng.integers(1, 11, len(events)))
    return features[frames] + 0.1 * rng.normal(size=(len(frames), WIDTH)), events[frames]


def predict(
    features: np.ndarray, truth: np.ndarray, examples: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The label and the score of each image, by the nearest class mean."""
    classes = np.unique(truth[examples])
    means = np.stack([features[examples[truth[examples] == label]].mean(0) for label in classes])
    chances = special.softmax(features @ means.T - (means**2).sum(1) / 2, axis=1)
    return classes[chances.argmax(1)], chances.max(1)


def label(
    way: str, features: np.ndarray, truth: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The examples that a person ends with. They never name one of the rarer classes."""
    named = np.flatnonzero(truth != rng.integers(2, CLASSES))
    if way == "typical":
        clusters = KMeans(CLASSES, n_init=1, max_iter=10, random_state=0)
        distances = clusters.fit_transform(features[named])
        return np.unique(named[np.argsort(distances, axis=0)[:5]])
    examples = named[np.unique(truth[named], return_index=True)[1]]
    for _ in range(4):
        _, scores = predict(features, truth, examples)
        rest = np.setdiff1d(named, examples)
        examples = np.concatenate([examples, rest[np.argsort(scores[rest])[:20]]])
    return examples


def outcomes(
    result: audit.Audit, predicted: np.ndarray, truth: np.ndarray, scores: np.ndarray
) -> list[tuple[str, bool]]:
    """For each thing that the audit shows, whether it is true."""

    def holds(interval: audit.Interval, value: float) -> bool:
        return interval.low - 1e-8 <= value <= interval.high + 1e-8

    is_right = predicted == truth
    found = [("accuracy", holds(result.accuracy, is_right.mean()))]
    for name in range(CLASSES):
        is_of_class = truth == name
        row = result.classes.get(name)
        if row is None:
            found.append(("count, class not seen", is_of_class.sum() <= result.unseen_limit))
            continue
        kind = "rare class" if is_of_class.mean() < 0.02 else "common class"
        kind = kind if row.predicted else "class that the model lacks"
        found.append((f"count, {kind}", holds(row.count, row.known + is_of_class.sum())))
        if row.predicted:
            found.append(("precision", holds(row.precision, is_right[predicted == name].mean())))
        if is_of_class.any():
            found.append(("recall", holds(row.recall, is_right[is_of_class].mean())))
    if result.threshold is not None:
        is_met = is_right[scores >= result.threshold].mean() >= result.target
        found.append(("a vouched-for set meets its target", is_met))
    return found


def session(seed: int) -> tuple[str, list[list[tuple[str, bool]]]]:
    """The way of labelling, and the outcomes at each look."""
    rng, way = np.random.default_rng(seed), WAYS[seed % 2]
    features, truth = pile(rng)
    examples = label(way, features, truth, rng)
    known = collections.Counter(truth[examples].tolist())
    predicted, scores = (np.delete(each, examples) for each in predict(features, truth, examples))
    truth = np.delete(truth, examples)
    skip_chances = np.where(predicted == truth, 0.005, 0.3) * (seed % 3 == 0)
    is_skipped = rng.random(len(truth)) < skip_chances

    # The hardest person to be right for: one who hopes for just more than is true.
    hope = (predicted == truth).mean() + 0.001
    sample, looks = audit.draw(len(truth), int(rng.choice([100, 200])), seed), []
    for _ in range(MOST_ROUNDS):
        answers = {row: audit.SKIPPED if is_skipped[row] else truth[row] for row in sample.rows}
        result = audit.evaluate(sample, answers, predicted.tolist(), scores, known=known)
        looks.append(outcomes(result, predicted, truth, scores))
        if result.accuracy.low >= hope:
            break
        sample = sample.extended()
    return way, looks


def main(sessions: int = 1000) -> None:
    first, last = (collections.defaultdict(list) for _ in range(2))
    always = collections.defaultdict(list)
    for way, looks in map(session, range(sessions)):
        for tally, look in ((first, looks[0]), (last, looks[-1])):
            for name, is_true in look:
                tally[name].append(is_true)
        for name in ("accuracy", "a vouched-for set meets its target"):
            shown = [is_true for look in looks for each, is_true in look if each == name]
            if shown:
                always[name, way].append(all(shown))

    def share(values: list[bool]) -> str:
        return f"{np.mean(values):.1%} of {len(values):,}" if values else "-"

    rows = [[name, share(first[name]), share(last[name])] for name in sorted(first)]
    throughout = [[*key, share(values)] for key, values in sorted(always.items())]
    text = "\n\n".join(
        [
            f"{sessions:,} sessions. The target is that each holds at least 93% of the time.",
            console.table(["What is shown", "At the first look", "At the last look"], rows),
            console.table(["What is shown", "Labelling", "At every look"], throughout, 2),
        ]
    )
    print(text)
    if sessions == 1000:
        Path(__file__).with_suffix(".txt").write_text(text + "\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
