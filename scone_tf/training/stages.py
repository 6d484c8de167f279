"""Pre-training and fine-tuning: each sets up a trainer and ends with a model."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf import console, parts
from scone_tf.console import log
from scone_tf.data import pipeline
from scone_tf.evaluation.scoring import Evaluator
from scone_tf.learners.base import EpisodicLearner, Learner
from scone_tf.learners.classifier import Classifier
from scone_tf.model_store import Model
from scone_tf.nn import module
from scone_tf.replicas import Replicas
from scone_tf.run_dir import RunDir, StageDir
from scone_tf.training.checkpoints import Checkpoints
from scone_tf.training.memory import fit_to_memory
from scone_tf.training.monitor import Monitor, film_drift
from scone_tf.training.recipe import Recipe
from scone_tf.training.run_data import RunData
from scone_tf.training.selection import best_step
from scone_tf.training.step import Step
from scone_tf.training.trainer import Trainer

_CALIBRATION_EPISODES = 8


@dataclasses.dataclass(frozen=True)
class Stages:
    """What the stages of one run share."""

    recipe: Recipe
    configuration: str
    run_dir: RunDir
    data: RunData
    reader: pipeline.Reader
    replicas: Replicas
    profile_steps: int = 0

    def pretrain(self, model: Model) -> Model:
        """Trains the backbone of an unconditioned model as a classifier, to the last step."""
        recipe, stage = self.recipe, self.recipe.pretraining
        classifier = self._classifier(model.learner)
        if stage.steps:
            classes = self.data.training_classes()
            with self.replicas.scope():
                classifier.create_heads([len(names) for names in classes.values()], recipe.seed)
            self._trainer(
                self.run_dir.pretrain,
                Step(classifier, self.replicas),
                self._validation(model.learner),
                curve_smoothing=None,
                title="Pre-training",
                stage=stage,
                data=self.data.training_batches(self.reader, self.replicas.count),
                per_update=self.replicas.count,
            ).run()
        model = self._trained(model, "pretrain", stage.steps) if stage.steps else model
        return self.estimate_statistics(model, min(stage.statistics_batches, max(stage.steps, 4)))

    def estimate_statistics(self, model: Model, batches: int) -> Model:
        """Replaces running statistics, which lag behind the weights, with averages over batches."""
        classifier = self._classifier(model.learner)
        if variables := classifier.running_variables():
            dataset = self.data.statistics_batches(self.reader)(pipeline.counter(0, batches))
            signature = [dataset.element_spec.images]
            measure = tf.function(classifier.measure_statistics, signature, autograph=False)
            measured = []
            with console.progress("Batch-norm statistics", batches, "batch", leave=False) as bar:
                for batch in pipeline.iterate(dataset):
                    measured.append([value.numpy() for value in measure(batch.images)])
                    bar.update()
            for variable, values in zip(variables, zip(*measured, strict=True), strict=True):
                variable.assign(np.mean(values, axis=0))
        return Model(model.learner, dataclasses.replace(model.origin, running_statistics=True))

    def finetune(self, start: Model) -> Model:
        """Trains the recipe's learner on episodes, and makes the choices on validation."""
        stage, learner = self.recipe.finetuning, self.attached_learner(start)
        data = self.data.episodes(self.reader)
        first_episodes = data(pipeline.counter(0, _CALIBRATION_EPISODES))
        fit_to_memory(learner, self.recipe.hardware, self.replicas, self.data.largest_episode())
        validate = self._validation(learner)
        trainer = self._trainer(
            self.run_dir.finetune,
            Step(learner, self.replicas, stage.film_rate_multiplier),
            validate,
            curve_smoothing=stage.curve_smoothing,
            probe=film_drift(learner.backbone),
            title="Fine-tuning",
            stage=stage,
            data=data,
            per_update=stage.episodes_per_update or self.replicas.count,
            validate_at_start=True,
            begin=lambda: learner.calibrate(pipeline.iterate(first_episodes)),
        )
        trainer.monitor.episode(next(pipeline.iterate(first_episodes)))
        curve = trainer.run()

        self.replicas.sum_over_workers()  # The chief has written the last checkpoint.
        step = best_step(curve, stage.curve_smoothing)
        trainer.checkpoints.restore(step)
        log.info("Chose step %d, with a validation accuracy of %.2f.", step, curve[step])
        _tune_evaluation(learner, validate, curve[step])
        model = self._trained(Model(learner, start.origin), "finetune", step)
        fits = model.origin.running_statistics and learner.statistics == "frozen"
        return Model(learner, dataclasses.replace(model.origin, running_statistics=fits))

    def attached_learner(self, start: Model) -> EpisodicLearner:
        """The recipe's learner, on a copy of a model's backbone."""
        learner, source = parts.copy(self.recipe.learner), start.learner
        with self.replicas.scope():
            learner.attach(parts.copy(source.backbone), source.preprocessing, self.recipe.seed)
        weights = module.snapshot(module.named_weights(source.backbone))
        learner.backbone.start_from(weights, start.origin.name)
        return learner

    def _classifier(self, learner: Learner) -> Classifier:
        """A classifier on the very backbone of `learner`, which so can validate it."""
        classifier = parts.copy(self.recipe.pretraining.classifier)
        classifier.attach(learner.backbone, learner.preprocessing)
        # Batches have one shape already.
        classifier.set_execution(dataclasses.replace(learner.embedder.execution, pad=False))
        return classifier

    def _trained(self, model: Model, stage: str, step: int) -> Model:
        seen = dict(model.origin.trained_on)
        for source, names in self.data.training_classes().items():
            seen[source] = list(dict.fromkeys([*seen.get(source, ()), *names]))
        origin = dataclasses.replace(
            model.origin, name=self.run_dir.name, stage=stage, step=step, seed=self.recipe.seed,
            trained_on=seen,
        )  # fmt: skip
        return Model(model.learner, origin)

    def _validation(self, learner: EpisodicLearner) -> Callable[[], dict[str, float]]:
        evaluator, tasks = Evaluator(learner, self.reader, self.replicas), self.data.valid_tasks
        return lambda: {task.store.name: float(evaluator.accuracies(task).mean()) for task in tasks}

    def _trainer(
        self,
        folder: StageDir,
        step: Step,
        validate: Callable[[], dict[str, float]],
        curve_smoothing: float | None,
        probe: Callable[[], dict[str, float]] = dict,
        **options: Any,
    ) -> Trainer:
        recipe, writes = self.recipe, self.replicas.is_chief
        monitor = Monitor(folder.path, writes, probe, self.profile_steps)
        monitor.configuration(self.configuration)
        return Trainer(
            step=step,
            replicas=self.replicas,
            checkpoints=Checkpoints(
                folder, step.variables, recipe.validate_every, curve_smoothing, writes
            ),
            monitor=monitor,
            validate=validate,
            validate_every=recipe.validate_every,
            checkpoint_every=recipe.checkpoint_every,
            log_every=recipe.log_every,
            **options,
        )


def _tune_evaluation(
    learner: EpisodicLearner, validate: Callable[[], dict[str, float]], accuracy: float
) -> None:
    """Adopts the best of the learner's evaluation choices. `accuracy` is the current settings'."""
    current, scored = learner.evaluation_settings(), []
    for settings in learner.evaluation_choices():
        learner.choose(settings)
        score = accuracy if settings == current else float(np.mean(list(validate().values())))
        listed = ", ".join(f"{name} {value}" for name, value in settings.items())
        log.info("Validation with %s: %.2f", listed, score)
        scored.append((score, settings))
    if scored:
        learner.choose(max(scored, key=lambda pair: pair[0])[1])
