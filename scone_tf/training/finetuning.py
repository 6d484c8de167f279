"""The second stage: trains the recipe's learner, and makes the choices on validation."""

import dataclasses
import functools
from typing import Any

from scone_tf.backbones.embedding import PLAIN, Execution
from scone_tf.core import parts
from scone_tf.core.episode import Episode
from scone_tf.core.errors import InputError
from scone_tf.data import pipeline
from scone_tf.data.examples import iterate
from scone_tf.layers.conditioning import set_trained_shots
from scone_tf.learners import transfer
from scone_tf.learners.episodic import EpisodicLearner
from scone_tf.learners.metric import baseline
from scone_tf.storage import model_store
from scone_tf.system import console
from scone_tf.system.console import log
from scone_tf.training import choices
from scone_tf.training.difficulty import Weighting
from scone_tf.training.memory import fit_to_memory, log_memory
from scone_tf.training.monitor import film_drift
from scone_tf.training.selection import has_stalled
from scone_tf.training.stages import Stages
from scone_tf.training.step import Step
from scone_tf.training.validation import Validation

_CALIBRATION_EPISODES = 8


def load_judge(stages: Stages) -> EpisodicLearner | None:
    """The frozen model that offline sampling asks for, checked against the run's episodes."""
    recipe, sampling = stages.recipe, stages.recipe.finetuning.sampling
    if not (sampling and sampling.frozen_model and recipe.finetuning.steps):
        return None
    if recipe.learner.batch_size:
        raise InputError(
            f"{recipe.learner.title} trains on batches, which a frozen model cannot judge. "
            "Leave `frozen_model` out."
        )
    with stages.replicas.scope():
        judge = model_store.load(sampling.frozen_model)
    sizes = judge.preprocessing.image_size, stages.reader.preprocessing.image_size
    if sizes[0] != sizes[1]:
        raise InputError(
            f"`frozen_model` takes images of {sizes[0]} px, but this run's have {sizes[1]}. Use a "
            "model that was trained with the same recipe."
        )
    judge.head.check_way(recipe.train_config.way, "Use another `frozen_model`.")
    return judge


def finetune(
    stages: Stages, start: EpisodicLearner, judge: EpisodicLearner | None
) -> EpisodicLearner:
    recipe, data = stages.recipe, stages.data
    learner = new_learner(stages, start)
    execution = plan_memory(stages, learner)
    if recipe.finetuning.steps and not learner.batch_size:
        log_memory(execution, data.largest_episode())
    tasks = data.curve_tasks(recipe.finetuning)
    validation = Validation(
        learner, execution, stages.reader, stages.replicas, tasks, stages.run_dir.finetune
    )
    step = start.origin.step or 0
    curve: dict[int, float] = {}
    if recipe.finetuning.steps:
        step, curve = _train(stages, learner, execution, validation, judge)
    known = curve.get(step) if tasks == data.valid_tasks else None
    if count := learner.head.fitting_episodes:
        episodes = data.episodes(stages.reader)(pipeline.counter(0, count))
        choices.fit_head(learner, execution, _shown(episodes, "Training classes", count))
        known = None

    training = _describe_training(stages)
    training["valid_accuracy"] = choices.choose_best(
        learner, lambda: validation.accuracy(data.valid_tasks), known
    )
    if data.valid_tasks_like_test:
        training["valid_accuracy_like_test"] = validation.accuracy(data.valid_tasks_like_test)
    training["valid_curve"] = [[at, round(value, 4)] for at, value in sorted(curve.items())]
    training["tracking"] = validation.tracking(curve)
    stages.record_training(learner, "finetune", step)
    fits = learner.origin.running_statistics and learner.statistics.needs_running
    training = learner.origin.training | training
    learner.origin = dataclasses.replace(learner.origin, running_statistics=fits, training=training)
    return learner


def new_learner(stages: Stages, start: EpisodicLearner) -> EpisodicLearner:
    """The recipe's learner on a copy of the weights of `start`, told its training shots."""
    recipe = stages.recipe
    learner = recipe.learner.for_sources(stages.data.class_counts())
    with stages.replicas.scope():
        transfer.transfer(start, learner, seed=recipe.seed)
    if recipe.finetuning.steps and not learner.batch_size:
        shots = _shots_after(start, stages.data.training_shots)
        set_trained_shots(learner, shots)
        learner.origin = dataclasses.replace(learner.origin, shots=shots)
    return learner


def _shots_after(start: EpisodicLearner, shots: tuple[int, int]) -> tuple[int, int] | None:
    """Rows that `start` has trained stay in use. If it does not say which, all do."""
    if start.conditioning.rows == 1:
        return shots
    if start.origin.shots is None:
        return None
    return min(start.origin.shots[0], shots[0]), max(start.origin.shots[1], shots[1])


def without_training(stages: Stages, start: EpisodicLearner) -> EpisodicLearner:
    """The recipe's learner on the weights of `start`, or `start` itself if that is the same."""
    recipe = stages.recipe
    is_its_baseline = parts.describe(start) == parts.describe(baseline(recipe.learner))
    if is_its_baseline and transfer.is_same_method(start, recipe.learner):
        return start
    with stages.replicas.scope():
        learner = transfer.untrained_on(start, recipe.learner)
    learner.origin = dataclasses.replace(
        start.origin, name=stages.run_dir.name, stage="finetune", step=0
    )
    return learner


def plan_memory(stages: Stages, learner: EpisodicLearner) -> Execution:
    """The execution for fine-tuning."""
    recipe = stages.recipe
    if recipe.finetuning.steps and not learner.batch_size:
        return fit_to_memory(
            learner, recipe.hardware, stages.replicas, stages.data.largest_episode()
        )
    return stages.execution(learner)


def _train(
    stages: Stages,
    learner: EpisodicLearner,
    execution: Execution,
    validation: Validation,
    judge: EpisodicLearner | None,
) -> tuple[int, dict[int, float]]:
    """Leaves the chosen checkpoint in `learner`, and returns its step and the validation curve."""
    stage, replicas = stages.recipe.finetuning, stages.replicas
    data, per_update = stages.data.finetuning_data(stages.reader), stage.per_update
    first = data(pipeline.counter(0, _CALIBRATION_EPISODES))
    weighting, drift = None, film_drift(learner.backbone)
    if sampling := stage.sampling:
        judge_execution = stages.execution(judge) if judge else PLAIN
        with replicas.scope():
            weighting = Weighting(sampling, stage.steps, per_update, judge, judge_execution)
        if not judge and sampling.scheme != "baseline" and stage.steps <= sampling.warmup_steps:
            log.warning("All steps fall in the warm-up. Lower `DifficultySampling.warmup_steps`.")

    def begin() -> None:
        with execution.scope():
            learner.calibrate(iterate(first))
        if sampling and weighting and judge:
            count = sampling.offline_episodes
            weighting.estimate(_shown(data(pipeline.counter(0, count)), "Difficulties", count))

    trainer = stages.trainer(
        stages.run_dir.finetune,
        Step(learner, replicas, stage.film_rate_multiplier, weighting, stage, execution),
        validation,
        curve_smoothing=stage.curve_smoothing,
        probe=lambda: drift() | (weighting.estimates() if weighting else {}),
        title="Fine-tuning",
        stage=stage,
        data=data,
        per_update=per_update,
        validate_at_start=True,
        begin=begin,
        has_stalled=functools.partial(
            has_stalled, weight=stage.curve_smoothing, patience=stage.patience
        ),
    )
    if isinstance(example := next(iterate(first)), Episode):
        trainer.monitor.episode(example)
    curve = trainer.run()

    replicas.sum_over_workers()  # The chief has written the last checkpoint.
    step = trainer.checkpoints.restore_best(curve)
    log.info("Chose step %d, with a validation accuracy of %.2f.", step, curve[step])
    return step, curve


def _shown(episodes: Any, title: str, count: int) -> Any:
    iterable = iterate(episodes)
    return console.progress(title, count, "episode", iterable=iterable, leave=False)


def _describe_training(stages: Stages) -> dict[str, Any]:
    recipe, config = stages.recipe, stages.recipe.train_config
    sampling = recipe.finetuning.sampling
    return {
        "method": recipe.method,
        "way": config.way,
        "shots": list(config.shot_range) if config.shot_range else None,
        "sampling": sampling.title if sampling else None,
    }
