"""The labels and checks that it takes to vouch for 95% on a pile of real images.

    scone embed --model=fast --framing=crop --query=PILE --output=features.npz
    python benchmarks/audit_effort.py features.npz [SEEDS]

PILE has class folders. Ours links three of every five files of Caltech-101, in sorted order.
An image's folder stands in for the person. We label what `suggest` names, and use the default
head. The peer labels at random, and fits scikit-learn's logistic regression to the class token of
the same network at the same size. Both are checked by the same audit. For each, the numbers of
labels and checks are the best in hindsight. With three seeds, it writes audit_effort.txt.
"""

import dataclasses
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from scone_tf.labelling import audit, audit_bounds
from scone_tf.system import console, runtime

LABELS = (100, 150, 200, 250, 300, 400, 500, 600, 800, 1000, 1300, 1600, 2000, 2500)
CHECKS = (100, 150, 200, 300, 400, 600, 800)
MOST_SUGGESTED, ROUND, DRAWS = 1000, 50, 10
VIEWS = 8  # The first is the class token.
TOKEN_LENGTH = 48  # About that of DINOv2-small's, which our features scale to 1.

# The examples, and for the other images whether the label is wrong, and its score.
Stage = tuple[int, np.ndarray, np.ndarray]


def peer(features: np.ndarray, truth: np.ndarray, seed: int) -> Iterator[Stage]:
    tokens = TOKEN_LENGTH * np.split(features, VIEWS, axis=1)[0]
    order = np.random.default_rng(seed).permutation(len(truth))
    for count in LABELS:
        known, rest = order[:count], order[count:]
        model = LogisticRegression(max_iter=300).fit(tokens[known], truth[known])
        chances = model.predict_proba(tokens[rest])
        yield count, model.classes_[chances.argmax(1)] != truth[rest], chances.max(1)


def ours(features: np.ndarray, truth: np.ndarray, seed: int) -> Iterator[Stage]:
    from scone_tf.encoding import presets
    from scone_tf.labelling import fitting, report, scorer, selection, validation

    order = np.random.default_rng(seed).permutation(len(truth))
    features, truth = features[order], truth[order]
    head = presets.shipped_head(features.shape[1])
    vectors = scorer.comparable(head, features)
    known, rest, margins = np.zeros(0, int), np.arange(len(truth)), None
    while len(known) < MOST_SUGGESTED:
        known = np.append(known, selection.to_label(vectors, rest, known, margins, ROUND))
        rest = np.setdiff1d(rest, known)
        classes, labels = np.unique(truth[known], return_inverse=True)
        labels = labels.astype(np.int32)
        fitted = scorer.Scorer.fit(head, features[known], labels)
        if len(known) in LABELS:
            judge = fitting.by_refitting(head, features[known], labels)
            factor = report.logit_factor(validation.out_of_fold(labels, judge, 10))
            fitted = dataclasses.replace(fitted, factor=factor)
        ranked = fitted.rank(features)
        margins = ranked.margins
        if len(known) in LABELS:
            yield len(known), (classes[ranked.best] != truth)[rest], ranked.scores[rest]


def left_to_check(is_wrong: np.ndarray, scores: np.ndarray, checks: int, seed: int) -> int:
    sample = audit.draw(len(scores), checks, seed)
    rows = np.array(sample.rows)
    threshold = audit_bounds.vouched_score(scores, rows, is_wrong[rows], 0.95, sample.risk)
    return int(np.delete(scores < (np.inf if threshold is None else threshold), rows).sum())


def summary(runs: list[list[Stage]]) -> tuple[dict[int, float], list[tuple[int, ...]]]:
    """The accuracy by labels, and the cheapest (total, labels, checks) for each of three goals."""
    accuracies, whole, most, finished = {}, [], [], []
    for stages in zip(*runs, strict=True):
        labels, pile = stages[0][0], len(stages[0][1])
        accuracies[labels] = 1 - np.mean([is_wrong.mean() for _, is_wrong, _ in stages])
        for checks in (min(each, pile) for each in CHECKS):
            left = np.array(
                [
                    left_to_check(is_wrong, scores, checks, run * DRAWS + draw)
                    for run, (_, is_wrong, scores) in enumerate(stages)
                    for draw in range(DRAWS)
                ]
            )
            if np.median(left) == 0:
                whole.append((labels + checks, labels, checks))
            if np.median(left) <= 0.1 * pile:
                most.append((labels + checks, labels, checks))
            finished.append((labels + checks + round(left.mean()), labels, checks))
    return accuracies, [min(plans, default=()) for plans in (whole, most, finished)]


def main(path: str, seeds: str = "3") -> None:
    runtime.start_tensorflow()
    warnings.filterwarnings("ignore", "The number of unique classes")
    stored = np.load(path)
    folders = [Path(each).parent.name for each in stored["paths"]]
    features, truth = stored["features"], np.unique(folders, return_inverse=True)[1]
    (our_accuracies, our_plans), (peers_accuracies, peers_plans) = (
        summary([list(way(features, truth, seed)) for seed in range(int(seeds))])
        for way in (ours, peer)
    )

    def cell(plan: tuple[int, ...]) -> str:
        return "{:,} ({:,} labels, {:,} checks)".format(*plan) if plan else "not reached"

    goals = (
        "The whole pile is vouched for, in half of the audits",
        "Nine tenths of it are, in half of the audits",
        "The person labels the rest too, on average",
    )
    efforts = [
        [goal, cell(our), cell(their), f"{our[0] / their[0]:.2f}" if our and their else "-"]
        for goal, our, their in zip(goals, our_plans, peers_plans, strict=True)
    ]
    curve = [
        [count, f"{our_accuracies[count]:.1%}" if count in our_accuracies else "-", f"{their:.1%}"]
        for count, their in peers_accuracies.items()
    ]
    text = "\n\n".join(
        [
            f"{len(truth):,} images of {truth.max() + 1} classes; {seeds} seeds, {DRAWS} audits.",
            console.table(
                ["Images that the person judges until", "Ours", "Peer", "Ratio"], efforts
            ),
            console.table(["Labels", "Ours: accuracy on the rest", "Peer"], curve),
        ]
    )
    print(text)
    if seeds == "3":
        Path(__file__).with_suffix(".txt").write_text(text + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
