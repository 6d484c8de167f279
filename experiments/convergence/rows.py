"""Shows what SCONE's rows have learnt, by sending each shot's episodes through each shot's row.

python experiments/convergence/rows.py RECORDS RUN...

The episodes are those of the validation curves, and each figure is a mean over the runs.
"""

import sys
from pathlib import Path
from typing import Any

import frozen
import numpy as np
import run

import scone_tf
from scone_tf.data import resizing
from scone_tf.data.episode_config import EpisodeConfig
from scone_tf.data.sampling import EpisodePlan, EpisodeSampler
from scone_tf.data.store import open_sources
from scone_tf.evaluation.scoring import score_episode
from scone_tf.system import console


def features_by_row(learner: Any, pixels: np.ndarray, shot: int) -> np.ndarray:
    """float32 [images, size], under the rows that training mixes for that shot."""
    learner.conditioning.set_eval_smoothing(learner.conditioning.smoothing)
    encoder, _ = learner.adapt_encoder(pixels[:0], np.zeros(shot, np.int32))
    return learner.embed(encoder, pixels).numpy()


def scores(learner: Any, features: np.ndarray, plans: list[EpisodePlan]) -> np.ndarray:
    """The mean accuracy and loss, for features [episodes, images, size]."""
    found = []
    for plan, own in zip(plans, features, strict=True):
        support, query = np.split(own, [len(plan.support_labels)])
        means = np.stack([support[plan.support_labels == c].mean(0) for c in range(5)])
        logits = -float(learner.head.factor.numpy()) * np.square(query[:, None] - means).sum(2)
        found.append(score_episode(logits, plan.query_labels))
    return np.mean(found, 0)


def main(records: Path, runs: list[Path]) -> None:
    store = open_sources(records, [frozen.SOURCE])[frozen.SOURCE]
    learners, plans = [scone_tf.load_model(path) for path in runs], []
    for shot in run.SHOTS:
        sampler = EpisodeSampler(
            store.name, store.spec, "valid", EpisodeConfig(way=5, shot=shot), 99
        )
        plans.append([*map(sampler, range(run.VALID_EPISODES))])
    numbers = [np.array([frozen.rows_of(plan) for plan in each]) for each in plans]
    distinct = np.unique(np.concatenate(numbers, 1))
    encoded = (store.image(*divmod(number, frozen.PER_CLASS)) for number in distinct)
    pixels = np.uint8([resizing.decode_and_resize(x, learners[0].preprocessing) for x in encoded])
    table = []
    for row in run.SHOTS:
        spreads, found = [], []
        for learner in learners:
            features = features_by_row(learner, pixels, row)
            spreads.append(float(learner.head.factor.numpy()) * features.var(0).sum())
            positions = (np.searchsorted(distinct, each) for each in numbers)
            found.append(
                [
                    scores(learner, features[at], each)
                    for at, each in zip(positions, plans, strict=True)
                ]
            )
        cells = [f"{accuracy:.2f} ({loss:.3f})" for accuracy, loss in np.mean(found, 0)]
        table.append([str(row), f"{np.mean(spreads):.1f}", *cells])
    print(console.table(["Row", "Spread", *(f"{shot}-shot (loss)" for shot in run.SHOTS)], table))


if __name__ == "__main__":
    main(Path(sys.argv[1]), [*map(Path, sys.argv[2:])])
