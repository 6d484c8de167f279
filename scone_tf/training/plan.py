"""How much work a run has left, and how long that will take on this machine."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from scone_tf.data import pipeline
from scone_tf.data.examples import iterate
from scone_tf.devices.replicas import Replicas
from scone_tf.evaluation.results import Row
from scone_tf.evaluation.scoring import Evaluator, embedded_images
from scone_tf.evaluation.task import Task
from scone_tf.learners import transfer
from scone_tf.learners.episodic import EpisodicLearner
from scone_tf.storage.run_dir import StageDir
from scone_tf.system import console
from scone_tf.system.console import log
from scone_tf.training import choices, finetuning
from scone_tf.training.recipe import Recipe
from scone_tf.training.run_data import Data, RunData
from scone_tf.training.stages import Stages
from scone_tf.training.step import Step

PRETRAINING, FINETUNING = "Pre-training", "Fine-tuning"
_SAMPLED_EPISODES = 100  # For the mean size of a training episode.
_TIMED_ELEMENTS, _WARM_UP_SECONDS, _TIMED_SECONDS = 4, 5.0, 1.5
# Images times their activations. Less takes a few minutes on two cores, and is not worth timing.
_LONG_RUN = 2e10
_DAY = 86400


@dataclasses.dataclass(frozen=True)
class Work:
    """One line of a plan.

    Attributes:
        images: How many pass through the backbone.
        learner: For validation and tests, the one that is scored.
    """

    title: str
    images: int
    steps: int | None = None
    learner: EpisodicLearner | None = None
    seconds: float | None = None

    def as_row(self) -> Row:
        return {name: getattr(self, name) for name in ("title", "steps", "images", "seconds")}


def count(
    recipe: Recipe,
    data: RunData,
    model: EpisodicLearner,
    final: EpisodicLearner,
    done: tuple[int, int] = (0, 0),
) -> list[Work]:
    """The work that is left after `done` steps of each stage, from `model` to `final`."""

    def scored(learner: EpisodicLearner, tasks: Sequence[Task], times: int = 1) -> int:
        return times and times * sum(embedded_images(learner, task) for task in tasks)

    def validations(first: int, last: int) -> int:
        return -(-last // recipe.validate_every) - first // recipe.validate_every

    work = []
    if (steps := recipe.steps["pretrain"] - done[0]) > 0:
        tasks = data.curve_tasks(recipe.pretraining)
        images = scored(model, tasks, validations(done[0], done[0] + steps))
        work.append(Work(PRETRAINING, steps * recipe.pretraining.batch_size, steps))
        work.append(Work("Validation in pre-training", images, learner=model))
    curve = data.curve_tasks(recipe.finetuning)
    if (steps := recipe.finetuning.steps - done[1]) > 0:
        elements = steps * recipe.finetuning.per_update
        images = scored(final, curve, validations(done[1], done[1] + steps) + (done[1] == 0))
        work.append(Work(FINETUNING, round(elements * _element_size(recipe, data)), steps))
        work.append(Work("Validation in fine-tuning", images, learner=final))
    if recipe.adapts:
        is_known = bool(recipe.finetuning.steps) and curve == data.valid_tasks
        images = scored(final, data.valid_tasks, choices.count_validations(final, is_known))
        images += scored(final, data.valid_tasks_like_test)
        work.append(Work("Validation of the final model", images, learner=final))
        if recipe.test_pretrained:
            images = scored(model, data.test_tasks)
            work.append(Work("Test of the pre-trained model", images, learner=model))
    work.append(Work("Test", scored(final, data.test_tasks), learner=final))
    return [line for line in work if line.images]


def _element_size(recipe: Recipe, data: RunData) -> float:
    if recipe.learner.batch_size:
        return recipe.learner.batch_size
    numbers = range(-(-_SAMPLED_EPISODES // len(data.train_samplers)))
    plans = (sampler(number) for sampler in data.train_samplers for number in numbers)
    return float(np.mean([len(plan.image_records) for plan in plans]))


def make(stages: Stages, model: EpisodicLearner, always_time: bool = False) -> list[Work]:
    """Counts the work, and times it on copies of the model unless the run is short."""
    recipe, replicas = stages.recipe, stages.replicas
    # One device is timed, so that no worker waits for another.
    alone = dataclasses.replace(stages, replicas=Replicas(replicas.devices[:1]))
    model = transfer.duplicate(model)
    if recipe.adapts:
        final = finetuning.new_learner(alone, model)
    else:
        # The model will have running statistics by the time that it is tested.
        model.origin = dataclasses.replace(model.origin, running_statistics=True)
        final = finetuning.without_training(alone, model)
    done = _steps_done(stages.run_dir.pretrain), _steps_done(stages.run_dir.finetune)
    if done[0] < recipe.steps["pretrain"]:  # Any fine-tuning that is there will be superseded.
        done = done[0], 0
    work = count(recipe, stages.data, model, final, done)
    activations = sum(line.images for line in work) * model.embedder.activations_per_image
    if activations < _LONG_RUN and not always_time:
        return work
    log.info("Timing a few steps, to say how long the run will take.")
    speeds: dict[Any, float] = {}
    timed = []
    for line in work:
        if (key := id(line.learner) if line.learner else line.title) not in speeds:
            speeds[key] = _speed_up(recipe, line, replicas) * _speed(alone, line, model, final)
        timed.append(dataclasses.replace(line, seconds=line.images / speeds[key]))
    return timed


def _steps_done(folder: StageDir) -> int:
    return max(folder.checkpoint_steps(), default=0)


def _speed_up(recipe: Recipe, line: Work, replicas: Replicas) -> float:
    """At best, since the devices of one machine share a reader."""
    if line.learner:
        return replicas.count
    parts = recipe.pretraining.shards if line.title == PRETRAINING else recipe.finetuning.per_update
    return parts / replicas.passes(parts)


def _speed(stages: Stages, line: Work, model: EpisodicLearner, final: EpisodicLearner) -> float:
    """Images a second on one device."""
    recipe, data = stages.recipe, stages.data
    learner = line.learner or (model if line.title == PRETRAINING else final)
    if line.learner:
        return _scoring_speed(stages, learner)
    if line.title == PRETRAINING:
        classifier = stages.classifier(learner)
        classifier.create_heads(list(data.class_counts().values()))
        execution = stages.pretraining_execution(learner)
        step = Step(classifier, stages.replicas, stage=recipe.pretraining, execution=execution)
        return _training_speed(step, data.training_batches(stages.reader))
    execution = finetuning.plan_memory(stages, learner)
    step = Step(learner, stages.replicas, stage=recipe.finetuning, execution=execution)
    return _training_speed(step, data.finetuning_data(stages.reader))


def _training_speed(step: Step, data: Data) -> float:
    first = data(pipeline.counter(0, _TIMED_ELEMENTS))
    step.prepare(first.element_spec)

    def images(elements: Iterable[Any]) -> Iterator[float]:
        return (float(step([element], 0.0).images) for element in iterate(elements))

    return _images_a_second(images(first), lambda n: images(data(pipeline.counter(0, n).repeat())))


def _scoring_speed(stages: Stages, learner: EpisodicLearner) -> float:
    evaluator = Evaluator(
        learner,
        stages.reader,
        stages.replicas,
        reuse_features=False,
        execution=stages.execution(learner),
    )
    known = (stages.data.valid_tasks or stages.data.test_tasks)[0]
    task = Task(known.store, known.sampler, 1)

    def images() -> Iterator[float]:
        while True:
            evaluator.scores(task)
            yield len(task.plans[0].image_records)

    return _images_a_second(itertools.islice(images(), 1), lambda _: images())


def _images_a_second(first: Iterator[float], again: Callable[[int], Iterator[float]]) -> float:
    """Times a second round over the same elements, since the first one traces and compiles."""
    start, warmed = time.perf_counter(), 0
    for _ in first:
        warmed += 1
        if time.perf_counter() - start > _WARM_UP_SECONDS:
            break
    rounds = again(warmed)
    start, images = time.perf_counter(), 0.0
    while (seconds := time.perf_counter() - start) < _TIMED_SECONDS:
        images += next(rounds)
    return images / seconds


def duration(seconds: float) -> str:
    for unit, length in (("days", _DAY), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.{int(seconds < 10 * length)}f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def describe(rows: Sequence[Row]) -> str:
    """A table of timed `Work`, with its sum."""
    total = {name: sum(row[name] for row in rows) for name in ("images", "seconds")}
    cells = [
        [row["title"], f"{row['steps']:,}" if row["steps"] else "", f"{row['images']:,}",
         duration(row["seconds"])]
        for row in (*rows, total | {"title": "In all", "steps": None})
    ]  # fmt: skip
    return console.table(["Plan", "Steps", "Images", "Time here"], cells)


def announce(work: Sequence[Work], on_gpu: bool) -> None:
    if work[0].seconds is None:
        images = sum(line.images for line in work)
        log.info("This is a short run: %s images. --dry_run times its stages.", f"{images:,}")
        return
    log.info("%s", describe([line.as_row() for line in work]))
    warn_if_long(work, on_gpu)


def warn_if_long(work: Sequence[Work], on_gpu: bool) -> None:
    seconds = sum(line.seconds or 0 for line in work)
    if seconds <= _DAY or on_gpu:
        return
    remedies = ["Use a GPU, lower `finetune_steps`, or start from gin/scone_small.gin."]
    if pretraining := sum(line.seconds or 0 for line in work if line.title == PRETRAINING):
        remedies.append(
            f"Public weights spare the {duration(pretraining)} of pre-training: pass "
            "--init_from=hf://timm/resnet18.a1_in1k."
        )
    log.warning(
        "This run would take about %s on this CPU. %s", duration(seconds), " ".join(remedies)
    )
