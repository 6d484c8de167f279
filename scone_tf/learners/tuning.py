"""The base of the methods that tune the encoder on each support set, and then forget it."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from scone_tf.backbones.base import Backbone
from scone_tf.backbones.embedding import Execution, current_execution
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting, check_integer, check_number
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.heads.base import Head, cross_entropy, shots_of, unit_length
from scone_tf.heads.centroid import CosineHead, class_means
from scone_tf.layers import descent
from scone_tf.layers.context import EncoderState
from scone_tf.learners.episodic import EpisodicLearner

Steps: TypeAlias = int | Sequence[Sequence[int]]
_MOST_STEPS = 10_000
_COSINE_SCALE = 10.0


class Support(NamedTuple):
    """What stays the same in every step.

    Attributes:
        encoder: The state before tuning.
        inputs: The images, or what `TuningLearner._inputs` has made of them.
        labels: int32 [support].
    """

    encoder: EncoderState
    inputs: Tensor
    labels: Tensor


def checked_steps(steps: Any) -> Steps:
    if not isinstance(steps, list | tuple):
        check_integer("steps", steps, 0, _MOST_STEPS)
        return steps
    if not steps or not all(isinstance(x, list | tuple) and len(x) == 2 for x in steps):
        raise BadSetting(
            f"`steps` is {steps!r}. Use a whole number, or pairs of a shot and its steps, such as "
            "[(1, 0), (20, 40)]."
        )
    for shot, count in steps:
        check_integer("a shot in steps", shot)
        check_integer("steps", count, 0, _MOST_STEPS)
    if len({shot for shot, _ in steps}) < len(steps):
        raise BadSetting(f"`steps` is {steps!r}. Give each shot only once.")
    return tuple(sorted(map(tuple, steps)))


def steps_for(steps: Steps, shots: Tensor) -> Tensor:
    """int32 []: the mean over the classes' `shots` [way], interpolating in the shot's logarithm."""
    if isinstance(steps, int):
        return tf.constant(steps)
    logs = tf.math.log(tf.cast(shots, tf.float32))
    wanted = tf.zeros_like(logs) + steps[0][1]
    for (low, fewer), (high, more) in itertools.pairwise(steps):
        share = (logs - math.log(low)) / math.log(high / low)
        wanted += (more - fewer) * tf.clip_by_value(share, 0, 1)
    return tf.cast(tf.round(tf.reduce_mean(wanted)), tf.int32)


class TuningLearner(EpisodicLearner):
    """Takes gradient steps on the support set, from the model's own state for those shots.

    Batch norm keeps the moments that it had before the first step. Training episodes are not
    tuned: they train the start, as they would a `MetricLearner`'s.

    A method gives the values to tune in `_start`, and puts them to use in `_tuned` and `_loss`.

    Args:
        steps: A number; or pairs of a shot and its steps, such as [(1, 0), (20, 40)].
        rate: Of those steps.
        head: Classifies after tuning. The default takes the cosine to each class's mean.
        settings: Those of `EpisodicLearner`.
    """

    _modes = ("frozen", "support", "running", "running_joint")
    _rule: Any = staticmethod(descent.adam)

    def __init__(
        self, steps: Steps, rate: float, head: Head | None = None, **settings: Any
    ) -> None:
        super().__init__(head or CosineHead(), **settings)
        check_number("rate", rate)
        self.steps, self.rate = checked_steps(steps), rate
        self._traced_step_for = functools.cache(
            lambda execution: execution.trace(self._step, reduce_retracing=True)
        )

    def attach(self, backbone: Backbone, preprocessing: Preprocessing, seed: int = 0) -> None:
        if isinstance(backbone, Backbone):
            self.check_backbone(backbone)
        super().attach(backbone, preprocessing, seed)

    def constrain(self, execution: Execution) -> Execution:
        # Plans for evaluation expect no gradients, and would keep a whole support's activations.
        taped = execution.taped_images or execution.chunk_size
        # The steps scale no loss, so float16 would round small gradients to zero.
        precision = execution.precision.replace("mixed_float16", "float32")
        return super().constrain(
            dataclasses.replace(execution, taped_images=taped, precision=precision)
        )

    def adapt_encoder(
        self, images: Tensor, labels: Tensor, training: bool = False
    ) -> tuple[EncoderState, Tensor | None]:
        encoder, features = super().adapt_encoder(images, labels, training)
        if training:
            return encoder, features
        encoder, images, labels = tf.nest.map_structure(
            tf.convert_to_tensor, (encoder, images, labels)
        )
        support = Support(encoder, self._inputs(encoder, images), labels)
        # Outside a graph the loop stays in Python, where Ctrl-C can end it after any step.
        step = self._traced_step_for(current_execution()) if tf.executing_eagerly() else self._step
        values = descent.repeat(
            lambda progress: step(progress, support),
            self._start(support),
            steps_for(self.steps, shots_of(labels)),
        )
        return self._tuned(encoder, values), None

    def _inputs(self, encoder: EncoderState, images: Tensor) -> Tensor:
        """Does the work on the images that no step changes."""
        return images

    def _start(self, support: Support) -> descent.Values:
        """The values to tune, as groups that `_rates` names."""
        raise NotImplementedError

    def _rates(self, values: descent.Values) -> dict[str, float]:
        return dict.fromkeys(values, self.rate)

    def _tuned(self, encoder: EncoderState, values: descent.Values) -> EncoderState:
        """The state with these values in it."""
        raise NotImplementedError

    def _loss(self, values: descent.Values, support: Support, taken: Tensor) -> Tensor:
        """The loss [] of the step that follows `taken` others."""
        raise NotImplementedError

    def _features(self, values: descent.Values, support: Support, images: Tensor) -> Tensor:
        return self.embed(self._tuned(support.encoder, values), images, training=True)

    def _class_mean_loss(self, examples: Tensor, queries: Tensor, labels: Tensor) -> Tensor:
        """The cross-entropy of cosines to the examples' means. Both features have these labels."""
        scale = self.head.factor.value if isinstance(self.head, CosineHead) else _COSINE_SCALE
        means = unit_length(class_means(examples, labels))
        cosines = tf.matmul(unit_length(queries), means, transpose_b=True)
        return cross_entropy(scale * cosines, labels)

    def _step(self, progress: descent.Progress, support: Support) -> descent.Progress:
        return descent.step(
            progress,
            lambda values: self._loss(values, support, progress.taken),
            self._rule,
            self._rates(progress.values),
        )


# The functions below are for a caller that takes the steps itself.


def untuned(learner: TuningLearner, images: Tensor, labels: Tensor) -> EncoderState:
    encoder, _ = EpisodicLearner.adapt_encoder(learner, images, labels)
    return tf.nest.map_structure(tf.convert_to_tensor, encoder)


def support_for(
    learner: TuningLearner, encoder: EncoderState, images: Tensor, labels: Tensor
) -> Support:
    """A part of its `inputs` and `labels` is a support too."""
    return Support(encoder, learner._inputs(encoder, tf.constant(images)), tf.constant(labels))


def each_step(learner: TuningLearner, support: Support) -> Iterator[Callable[[], EncoderState]]:
    """Takes a step for each item, without end. Calling the item gives the state after it."""
    progress = descent.begin(learner._start(support))
    while True:
        progress = learner._traced_step_for(current_execution())(progress, support)
        yield functools.partial(learner._tuned, support.encoder, progress.values)
