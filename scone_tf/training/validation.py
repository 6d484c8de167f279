"""Scores a learner on validation classes, during a stage and for the choices after it."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from scone_tf.backbones.embedding import Execution
from scone_tf.data.pipeline import Reader
from scone_tf.devices.replicas import Replicas
from scone_tf.evaluation.scoring import Evaluator
from scone_tf.evaluation.task import Task
from scone_tf.learners.episodic import EpisodicLearner
from scone_tf.storage.run_dir import StageDir

_TRACKED = 50


class Validation:
    """With a `folder`, it keeps there the episodes' difficulties at each validated step."""

    def __init__(
        self,
        learner: EpisodicLearner,
        execution: Execution,
        reader: Reader,
        replicas: Replicas,
        tasks: Sequence[Task],
        folder: StageDir | None = None,
    ) -> None:
        self._tasks = tasks
        self._folder = folder if replicas.is_chief else None
        self._evaluator = Evaluator(learner, reader, replicas, execution=execution)

    def __call__(self, step: int) -> dict[str, float]:
        """Each source's accuracy."""
        scores = {task.store.name: self._evaluator.scores(task) for task in self._tasks}
        if self._folder:
            difficulties = np.concatenate([each.difficulties for each in scores.values()])
            self._folder.write_difficulties(step, difficulties)
        return {source: float(each.accuracies.mean()) for source, each in scores.items()}

    def accuracy(self, tasks: Sequence[Task]) -> float:
        """Averaged over the tasks."""
        scores = map(self._evaluator.finite_scores, tasks)
        return float(np.mean([each.accuracies.mean() for each in scores]))

    def tracking(self, steps: Iterable[int]) -> dict[str, Any] | None:
        """Follows the episodes that the first validation after step 0 found easiest and hardest."""
        stored = {s: self._folder.read_difficulties(s) for s in sorted(steps) if self._folder}
        found = {step: values for step, values in stored.items() if values is not None}
        chosen_at = next((step for step in found if step), None)
        if chosen_at is None or len(found[chosen_at]) < 2:
            return None
        order = np.argsort(found[chosen_at], kind="stable")
        count = min(_TRACKED, len(order) // 2)
        groups = {"easiest": order[:count], "all": order, "hardest": order[-count:]}
        means = {
            name: [round(float(values[group].mean()), 4) for values in found.values()]
            for name, group in groups.items()
        }
        counts = {"episodes": len(order), "tracked": count}
        return {**counts, "chosen_at": chosen_at, "steps": list(found), **means}
