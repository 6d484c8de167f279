"""Made-up results, whose statistics the tests work out for themselves."""

import csv

import numpy as np

from scone_tf import report
from scone_tf.evaluation.results import write_results
from tests.miniatures import call


def row(method, accuracies, source="birds", shot=1, seed=0, sampling=None, **more):
    training = {"method": method, "way": 5, "shots": [1, 1], "sampling": sampling}
    return {
        "source": source, "split": "test", "way": 5 if shot else None, "shot": shot,
        "episodes": len(accuracies), "episodes_id": f"{source} {shot}", "accuracy": 0, "ci95": 0,
        "episode_accuracies": list(map(float, accuracies)), "stage": "finetune", "train_seed": seed,
        "learner": "ProtoNet", "backbone": "Conv4", "max_shot": 1, "trained_on": ["birds"],
        "training": training | more.pop("training", {}), **more,
    }  # fmt: skip


def noisy(mean, seed, count=200):
    """Accuracies that share their episodes' luck, as those of real models do."""
    luck = np.random.default_rng(0).normal(0, 8, count)
    return mean + luck + np.random.default_rng(seed + 1).normal(0, 1, count)


def call_report(folder, rows, *flags):
    write_results(folder / "results.json", rows)
    return call(report, folder / "results.json", f"--output={folder / 'out'}", *flags)


def table(folder, name):
    with open(folder / "out/tables" / f"{name}.csv", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
