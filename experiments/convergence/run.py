"""Trains SCONE and its baselines to convergence, and follows their validation accuracy by shot.

python experiments/convergence/run.py train RECORDS RUNS METHOD SEED   # Writes to curves/.
python experiments/convergence/run.py test RECORDS RUNS METHOD SEED    # Writes to results/.

A run that is stopped goes on from its last checkpoint.
"""

import json
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import scone_tf
from scone_tf.data.episode_config import EpisodeConfig
from scone_tf.evaluation.task import make_tasks
from scone_tf.system import files, runtime

HERE = Path(__file__).parent
SHOTS, TEST_SHOTS = (1, 5, 40), (1, 2, 5, 10, 20, 40)
VALID_EPISODES, TEST_EPISODES = 1000, 2000
FIXED = "include 'parts/method/fixed_shot.gin'"
ALL_SHOTS = "include 'parts/method/all_shots.gin'"
METHODS = {
    "Pre-trained": ["include 'parts/method/pretrained.gin'"],
    "All shots": [ALL_SHOTS],
    "1-shot": [FIXED, "fixed_shot=1", "Recipe.validate_like_test=False"],
    "40-shot": [FIXED, "fixed_shot=40", "Recipe.validate_like_test=False"],
    "SCONE": [],
}


def file_name(method: str, seed: int) -> str:
    return f"{method.lower().replace(' ', '_')}_seed{seed}"


def train(records: Path, runs: Path, method: str, seed: int) -> None:
    runtime.start_tensorflow()
    from scone_tf.training import finetuning
    from scone_tf.training.validation import Validation

    path = HERE / "curves" / f"{file_name(method, seed)}.json"
    curve = json.loads(path.read_text())["curve"] if path.exists() else {}

    class ByShot(Validation):
        """Also scores fixed shots, on the same episodes for every run. They choose nothing."""

        def __init__(self, learner: Any, *rest: Any, **named: Any) -> None:
            super().__init__(learner, *rest, **named)
            self.conditioning, stores = learner.conditioning, [self._tasks[0].store]
            config = EpisodeConfig(way=5)
            self.by_shot = make_tasks(stores, "valid", config, VALID_EPISODES, 99, SHOTS)

        def __call__(self, step: int) -> dict[str, float]:
            # The rows are scored as training mixes them.
            for_choosing = self.conditioning.eval_smoothing
            self.conditioning.set_eval_smoothing(self.conditioning.smoothing)
            curve[str(step)] = [round(self.accuracy([task]), 3) for task in self.by_shot]
            self.conditioning.set_eval_smoothing(for_choosing)
            files.write_json(path, {"method": method, "seed": seed, "shots": SHOTS, "curve": curve})
            return super().__call__(step)

    path.parent.mkdir(exist_ok=True)
    start = None if method == "Pre-trained" else runs / file_name("Pre-trained", 0) / "pretrain"
    with mock.patch.object(finetuning, "Validation", ByShot):
        scone_tf.train_model(
            HERE / "recipe.gin", records, bindings=[*METHODS[method], f"Recipe.method={method!r}"],
            run_dir=runs / file_name(method, seed), init_from=start, seed=seed,
        )  # fmt: skip


def test(records: Path, runs: Path, method: str, seed: int) -> None:
    (HERE / "results").mkdir(exist_ok=True)
    name = file_name(method, seed)
    scone_tf.evaluate_model(
        runs / name, records, "cifar100_small", way=5, shots=TEST_SHOTS, episodes=TEST_EPISODES,
        output=HERE / "results" / f"{name}.json",
    )  # fmt: skip


if __name__ == "__main__":
    job, records, runs, method, seed = sys.argv[1:]
    {"train": train, "test": test}[job](Path(records), Path(runs), method, int(seed))
