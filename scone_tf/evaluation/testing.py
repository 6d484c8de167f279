"""Tests a model, and records what produced each figure."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import scone_tf
from scone_tf.core import wording
from scone_tf.core.errors import InputError
from scone_tf.core.origin import Origin
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.data import official
from scone_tf.data.episode_config import EpisodeConfig
from scone_tf.data.sampling import EpisodeSampler
from scone_tf.data.store import ClassStore
from scone_tf.devices import hardware
from scone_tf.devices.replicas import Replicas
from scone_tf.encoding.cache import Cache
from scone_tf.encoding.encoder import Encoder
from scone_tf.evaluation.outside import function_scores
from scone_tf.evaluation.results import Row, write_results
from scone_tf.evaluation.scoring import Evaluator, Names, Scores
from scone_tf.evaluation.statistics import mean_and_interval
from scone_tf.evaluation.stored import StoredFeatures
from scone_tf.evaluation.task import Task
from scone_tf.learners.episodic import AdaptsTo, EpisodicLearner
from scone_tf.storage import model_store
from scone_tf.system import console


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
        names = _class_names(store, split)
        for source, seen in origin.trained_on.items():
            if shared := sorted(names.intersection(seen)):
                console.log.warning(
                    "%d of the %d classes of %s/%s overlap, by name, with the model's training "
                    "classes from %s: %s.",
                    len(shared), len(names), store.name, split, source, console.some(shared),
                )  # fmt: skip


def _class_names(store: ClassStore, split: str) -> set[str]:
    return {store.spec.class_names[class_id] for class_id in store.spec.classes(split)}


def _overlap(origin: Origin, task: Task) -> Row:
    """What the weights may have seen of the tested classes."""
    seen = itertools.chain.from_iterable(origin.trained_on.values())
    return {
        "unknown_data": origin.unknown_data,
        "public_data": origin.public_data,
        "seen_classes": len(_class_names(task.store, task.sampler.split).intersection(seen)),
    }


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


def evaluation_settings(learner: EpisodicLearner) -> dict[str, Any]:
    """The current values of the settings that affect only evaluation."""
    return learner.conditioning.evaluation_settings() | learner.head.evaluation_settings()


def _describe_task(task: Task) -> Row:
    config = task.sampler.config
    return {
        "source": task.store.name,
        "split": task.sampler.split,
        "way": config.way,
        "shot": config.shot if isinstance(config.shot, int) else None,
        "shot_range": list(config.shot) if isinstance(config.shot, tuple) else None,
        "queries": config.queries,
        "episodes": task.episodes,
        "episodes_id": task.episodes_id(),
        "records_id": task.store.pixels_id,
        "classes": len(task.store.spec.classes(task.sampler.split)),
        "unofficial": official.difference_of(task.store),
        "episode_config": _changed_settings(config),
        "seed": task.sampler.seed,
    }


def describe_test(learner: EpisodicLearner, task: Task, precision: str) -> Row:
    """A result row without its figures. Equal descriptions give equal figures."""
    return _describe_task(task) | {
        "stage": learner.origin.stage,
        "model": learner.origin.name,
        "weights_id": model_store.weights_id(learner),
        "step": learner.origin.step,
        "train_seed": learner.origin.seed,
        "trained_on": list(learner.origin.trained_on),
        **_overlap(learner.origin, task),
        "training": learner.origin.training,
        "learner": learner.title,
        "backbone": learner.backbone.title,
        "max_shot": learner.conditioning.max_shot,
        "batch_norm": learner.statistics.value,
        "smoothing": None,
        **evaluation_settings(learner),
        "image_size": learner.preprocessing.image_size,
        "precision": precision,
    }


def result_row(task: Task, description: Row, scores: Scores, replicas: int = 1) -> Row:
    accuracies, difficulties = np.round(scores, 4)  # Keeps files small.
    accuracy, interval = mean_and_interval(accuracies)
    versions = {name: metadata.version(name) for name in ("keras", "numpy")}
    return description | {
        "accuracy": accuracy,
        "ci95": interval,
        "replicas": replicas,
        "versions": {"scone_tf": scone_tf.__version__, "tensorflow": tf.__version__, **versions},
        "episode_accuracies": accuracies.tolist(),
        "episode_difficulties": difficulties.tolist(),
        **_shots(task),
    }


def score_learner(
    learner: EpisodicLearner,
    tasks: Sequence[Task],
    precision: str,
    replicas: Replicas,
    name: str | None,
    output: Path | None,
    cache: Cache | None = None,
    phrase: str = wording.DEFAULT_PHRASE,
) -> list[Row]:
    """Tests a learner on each task."""
    names = _names(learner, phrase, cache)
    learner.head.check_way(tasks[0].sampler.config.way, f"Pass --way={learner.head.fixed_way}.")
    machine = hardware.Hardware(precision)
    execution = learner.constrain(machine.execution(learner.embedder, replicas))
    used = execution.precision
    console.log.info("Device: %s. Precision: %s.", hardware.describe(replicas), used)
    log_sampling(task.sampler for task in tasks)
    warn_of_overlap(learner.origin, tasks)
    reader = machine.reader(learner.preprocessing)
    stored = StoredFeatures(learner, cache) if cache else None
    evaluator = Evaluator(
        learner, reader, replicas, execution=execution, stored=stored, names=names
    )
    named: Row = {"training": learner.origin.training | {"method": name}} if name else {}
    named |= {"phrase": phrase} if names else {}
    rows = (
        result_row(
            task,
            describe_test(learner, task, used) | named,
            evaluator.finite_scores(task),
            replicas.count,
        )
        for task in tasks
    )
    with replicas.explaining_failures():
        return _collected(rows, output if replicas.is_chief else None)


def _names(learner: EpisodicLearner, phrase: str, cache: Cache | None) -> Names | None:
    if not learner.head.reads_names:
        if phrase != wording.DEFAULT_PHRASE:
            raise InputError(f"{learner.title} does not read names. Leave --phrase out.")
        return None
    encoder = Encoder(learner, cache=cache)
    encoder.texts.check()
    if learner.adapts_to > AdaptsTo.SHOTS:
        raise InputError(
            f"{learner.title} adapts to the support's images, and so cannot read names. Use "
            "MetricLearner with that head."
        )

    @functools.cache
    def of_task(task: Task) -> dict[int, np.ndarray]:
        texts = [wording.sentence(name, phrase) for name in task.class_names.values()]
        return dict(zip(task.class_names, encoder.embed_texts(texts), strict=True))

    return of_task


def score_function(
    function: Callable[..., Any],
    tasks: Sequence[Task],
    preprocessing: Preprocessing,
    name: str | None,
    output: Path | None,
) -> list[Row]:
    """Tests a model that is not ours on each task."""
    name = name or getattr(function, "__name__", type(function).__name__)
    about = {"model": name, "learner": name, "image_size": preprocessing.image_size}
    reader = hardware.Hardware().reader(preprocessing)
    log_sampling(task.sampler for task in tasks)
    rows = (
        result_row(task, _describe_task(task) | about, function_scores(function, reader, task))
        for task in tasks
    )
    return _collected(rows, output)


def _collected(rows: Iterator[Row], output: Path | None) -> list[Row]:
    found = []
    for row in rows:
        found.append(row)
        if output:
            write_results(output, found)  # After each row, so that an interruption loses little.
    return found
