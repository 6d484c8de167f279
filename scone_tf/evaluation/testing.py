"""Tests a model, and records what produced each figure."""

import dataclasses
from collections.abc import Iterable, Sequence
from importlib import metadata
from typing import Any

import numpy as np
import tensorflow as tf

import scone_tf
from scone_tf.data.episode_config import EpisodeConfig
from scone_tf.data.sampling import EpisodeSampler
from scone_tf.data.store import ClassStore
from scone_tf.evaluation.results import Row
from scone_tf.evaluation.scoring import Evaluator
from scone_tf.evaluation.statistics import mean_and_interval
from scone_tf.evaluation.task import Task
from scone_tf.storage.model_store import Model, Origin
from scone_tf.system import console


def make_tasks(
    stores: Iterable[ClassStore],
    split: str,
    config: EpisodeConfig,
    episodes: int,
    seed: int,
    shots: Sequence[int] = (),
) -> list[Task]:
    """One task per source and, if any are given, per shot. Refuses impossible episodes."""
    configs = [dataclasses.replace(config, shot=shot) for shot in dict.fromkeys(shots)] or [config]
    return [
        Task(store, EpisodeSampler(store.name, store.spec, split, each, seed), episodes)
        for store in stores
        for each in configs
    ]


def log_sampling(samplers: Iterable[EpisodeSampler]) -> None:
    for line in dict.fromkeys(sampler.summary() for sampler in samplers):
        console.log.info("  %s", line)


def warn_of_overlap(origin: Origin, tasks: Sequence[Task]) -> None:
    """Accuracy on classes that a model was trained on is not few-shot accuracy."""
    if origin.public_data:
        console.log.warning(
            "%s was pre-trained on %s, which may hold the test classes, or these very images.",
            origin.name, origin.public_data,
        )  # fmt: skip
    elif origin.unknown_data:
        console.log.warning(
            "What %s was pre-trained on is not recorded. It may have seen the test classes, or "
            "these very images.", origin.name,
        )  # fmt: skip
    for store, split in dict.fromkeys((task.store, task.sampler.split) for task in tasks):
        names = {store.spec.class_names[class_id] for class_id in store.spec.classes(split)}
        for source, seen in origin.trained_on.items():
            if shared := sorted(names.intersection(seen)):
                console.log.warning(
                    "%d of the %d classes of %s/%s overlap, by name, with the model's training "
                    "classes from %s: %s.",
                    len(shared), len(names), store.name, split, source, console.some(shared),
                )  # fmt: skip


def _changed_settings(config: EpisodeConfig) -> dict[str, Any]:
    defaults = dataclasses.asdict(EpisodeConfig())
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in dataclasses.asdict(config).items()
        if value != defaults[name]
    }


def _shots(task: Task) -> Row:
    """Where shots vary: each episode's mean shot, and how many classes had each shot."""
    if isinstance(task.sampler.config.shot, int):
        return {}
    counts = np.unique(np.concatenate([plan.shots for plan in task.plans]), return_counts=True)
    return {
        "shot_counts": np.transpose(counts).tolist(),
        "episode_shots": [round(float(plan.shots.mean()), 2) for plan in task.plans],
    }


def describe_test(model: Model, task: Task) -> Row:
    """A result row without its figures. Equal descriptions give equal figures."""
    config, learner = task.sampler.config, model.learner
    return {
        "source": task.store.name,
        "split": task.sampler.split,
        "way": config.way,
        "shot": config.shot if isinstance(config.shot, int) else None,
        "shot_range": list(config.shot) if isinstance(config.shot, tuple) else None,
        "queries": config.queries,
        "episodes": task.episodes,
        "episodes_id": task.episodes_id(),
        "episode_config": _changed_settings(config),
        "seed": task.sampler.seed,
        "stage": model.origin.stage,
        "model": model.origin.name,
        "weights_id": model.weights_id(),
        "step": model.origin.step,
        "train_seed": model.origin.seed,
        "trained_on": list(model.origin.trained_on),
        "training": model.origin.training,
        "learner": learner.title,
        "backbone": learner.backbone.title,
        "max_shot": learner.max_shot,
        "batch_norm": learner.statistics,
        "smoothing": None,
        **learner.evaluation_settings(),
        "image_size": learner.preprocessing.image_size,
        "precision": learner.embedder.execution.precision,
    }


def run_test(evaluator: Evaluator, task: Task, description: Row) -> Row:
    accuracies, difficulties = np.round(evaluator.finite_scores(task), 4)  # Keeps files small.
    accuracy, interval = mean_and_interval(accuracies)
    versions = {name: metadata.version(name) for name in ("keras", "numpy")}
    return description | {
        "accuracy": accuracy,
        "ci95": interval,
        "versions": {"scone_tf": scone_tf.__version__, "tensorflow": tf.__version__, **versions},
        "episode_accuracies": accuracies.tolist(),
        "episode_difficulties": difficulties.tolist(),
        **_shots(task),
    }
