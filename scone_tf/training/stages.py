"""What the stages of a run share, and the first of them: pre-training."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from scone_tf.backbones.embedding import Execution
from scone_tf.core import parts
from scone_tf.core.origin import Origin
from scone_tf.data import pipeline
from scone_tf.data.examples import iterate
from scone_tf.devices.replicas import Replicas
from scone_tf.learners.base import Learner
from scone_tf.learners.classifier import Classifier
from scone_tf.learners.episodic import EpisodicLearner
from scone_tf.storage.run_dir import Computation, RunDir, StageDir
from scone_tf.system import console
from scone_tf.training.checkpoints import Checkpoints
from scone_tf.training.monitor import Monitor
from scone_tf.training.recipe import Recipe
from scone_tf.training.run_data import RunData
from scone_tf.training.step import Step
from scone_tf.training.trainer import Trainer
from scone_tf.training.validation import Validation

# Gets the stage ('pretrain' or 'finetune'), the step, and the scalars by TensorBoard's tags.
Callback = Callable[[str, int, dict[str, float]], None]


@dataclasses.dataclass(frozen=True)
class Stages:
    """What the stages of one run share."""

    recipe: Recipe
    configuration: str
    run_dir: RunDir
    data: RunData
    reader: pipeline.Reader
    replicas: Replicas
    computation: Computation
    profile_steps: int = 0
    callback: Callback | None = None

    def execution(self, learner: Learner) -> Execution:
        """How this run evaluates a learner, or trains it on batches."""
        return learner.constrain(self.recipe.hardware.execution(learner.embedder, self.replicas))

    def pretraining_execution(self, learner: Learner) -> Execution:
        return dataclasses.replace(self.execution(learner), pad=False)  # Batches have one shape.

    def pretrain(self, learner: EpisodicLearner) -> None:
        """Trains the backbone of an unconditioned model as a classifier, to the last step."""
        recipe, stage = self.recipe, self.recipe.pretraining
        classifier = self.classifier(learner)
        if stage.steps:
            with self.replicas.scope():
                classifier.create_heads(list(self.data.class_counts().values()), recipe.seed)
            execution, tasks = self.pretraining_execution(learner), self.data.curve_tasks(stage)
            self.trainer(
                self.run_dir.pretrain,
                Step(classifier, self.replicas, stage=stage, execution=execution),
                Validation(learner, self.execution(learner), self.reader, self.replicas, tasks),
                curve_smoothing=None,
                title="Pre-training",
                stage=stage,
                data=self.data.training_batches(self.reader),
                per_update=stage.shards,
            ).run()
            self.record_training(learner, "pretrain", stage.steps)
        # A Keras model may come with statistics, and then no step has outdated them.
        has_statistics = any(norm.mean.numpy().any() for norm in learner.backbone.batch_norms())
        if stage.steps or not has_statistics:
            self.estimate_statistics(learner, min(stage.statistics_batches, max(stage.steps, 4)))

    def estimate_statistics(self, learner: EpisodicLearner, batches: int) -> None:
        """Replaces running statistics, which lag behind the weights, with averages over batches."""
        classifier = self.classifier(learner)
        if variables := classifier.running_variables():
            dataset = self.data.statistics_batches(self.reader)(pipeline.counter(0, batches))
            signature = [dataset.element_spec.images]
            measure = self.pretraining_execution(learner).trace(
                classifier.measure_statistics, signature
            )
            measured = []
            with console.progress("Batch-norm statistics", batches, "batch", leave=False) as bar:
                for batch in iterate(dataset):
                    measured.append([value.numpy() for value in measure(batch.images)])
                    bar.update()
            for variable, values in zip(variables, zip(*measured, strict=True), strict=True):
                variable.assign(np.mean(values, axis=0))
        learner.origin = dataclasses.replace(learner.origin, running_statistics=True)

    def classifier(self, learner: Learner) -> Classifier:
        """A classifier on the very backbone of `learner`, which so can validate it."""
        classifier = parts.copy(self.recipe.pretraining.classifier)
        classifier.attach(learner.backbone, learner.preprocessing)
        return classifier

    def after_training(self, origin: Origin) -> Origin:
        """An origin with this run's training classes and their readings added."""
        seen = dict(origin.trained_on)
        for source, names in self.data.training_classes().items():
            seen[source] = list(dict.fromkeys([*seen.get(source, ()), *names]))
        readings = {store.name: store.reading for store in self.data.train_stores}
        return dataclasses.replace(origin, trained_on=seen, readings=origin.readings | readings)

    def record_training(self, learner: EpisodicLearner, stage: str, step: int) -> None:
        computation = dataclasses.asdict(self.computation)
        computation["precision"] = self.execution(learner).precision  # A backbone may have its own.
        learner.origin = dataclasses.replace(
            self.after_training(learner.origin),
            name=self.run_dir.name,
            stage=stage,
            step=step,
            seed=self.recipe.seed,
            training=computation,
        )

    def trainer(
        self,
        folder: StageDir,
        step: Step,
        validate: Validation,
        curve_smoothing: float | None,
        probe: Callable[[], dict[str, float]] = dict,
        **options: Any,
    ) -> Trainer:
        recipe, writes = self.recipe, self.replicas.is_chief
        listener = functools.partial(self.callback, folder.path.name) if self.callback else None
        monitor = Monitor(folder.path, writes, probe, self.profile_steps, listener)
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
