"""One update: gradients of several episodes on several replicas, weighted and applied."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from scone_tf.backbones.embedding import PLAIN, Execution
from scone_tf.core.episode import Tensor
from scone_tf.devices.replicas import Replicas
from scone_tf.layers.module import named_weights, sublayers
from scone_tf.learners.base import Learner
from scone_tf.learners.fixed_shapes import fixed_shapes
from scone_tf.training.difficulty import Weighting
from scone_tf.training.optimizer import Adam, KerasOptimizers, LossScale, set_local
from scone_tf.training.recipe import Stage


class _Sums(NamedTuple):
    """Sums over episodes, all float32. Gradients are still multiplied by the loss scale."""

    episodes: Tensor
    images: Tensor
    loss: Tensor
    accuracy: Tensor
    weights: Tensor
    squared_weights: Tensor
    gradients: list[Tensor]
    running_values: list[Tensor]


class Outcome(NamedTuple):
    """Values that stay on the device until someone looks.

    Attributes:
        sample_size: The effective one, which divides the weighted losses.
        weighed: With a weighting, each pass's difficulties and weights, float32 [2, replicas].
    """

    loss: Tensor
    accuracy: Tensor
    images: Tensor
    sample_size: Tensor
    weighed: tuple[Tensor, ...] = ()


def _count_images(data: Any) -> Tensor:
    counts = [tf.shape(part)[0] for part in tf.nest.flatten(data) if part.dtype == tf.uint8]
    return tf.cast(tf.add_n(counts), tf.float32)


class Step:
    """Owns the optimiser and the traced functions. Each is traced once, whatever the episodes.

    With XLA, the loss, the gradients and the update are one compiled program if the learner has
    `fixed_shapes`. They are two if gradients must be weighted or summed in between. For other
    learners, the backbone and the update are compiled, and the head runs op by op.

    Args:
        stage: Chooses the optimiser and the clipping. The default is Adam, and none.

    Attributes:
        variables: All that a checkpoint must hold, by name.
        skipped: Counts the updates that were left out for a non-finite loss or gradient.
        skipped_in_a_row: Counts those since the last good one.
        fixed: The learner's `fixed_shapes`, if they are used.
        compiled_update: Maps padded data, its number of images and the rate to the `Outcome`.
    """

    def __init__(
        self,
        learner: Learner,
        replicas: Replicas,
        film_rate_multiplier: float = 1,
        weighting: Weighting | None = None,
        stage: Stage | None = None,
        execution: Execution = PLAIN,
    ) -> None:
        self._execution = execution = learner.constrain(execution)
        self._learner, self._replicas, self._weighting = learner, replicas, weighting
        self._weights = learner.trainable_weights
        self._clip_norm = stage.clip_norm if stage else None
        rates = {table.path: film_rate_multiplier for table in learner.backbone.film_tables()}
        for layer in sublayers(learner):
            if (multiplier := getattr(layer, "rate_multiplier", 1)) != 1:
                rates |= {weight.path: multiplier for weight in layer.weights}
        multipliers = [rates.get(weight.path, 1.0) for weight in self._weights]
        with replicas.scope():
            self._optimizer = (
                KerasOptimizers(stage.new_optimizer, self._weights, multipliers)
                if stage and stage.optimizer
                else Adam(self._weights, multipliers)
            )
            self._loss_scale = LossScale(execution.precision == "mixed_float16")
            self.skipped = tf.Variable(0, dtype=tf.int64, trainable=False)
            self.skipped_in_a_row = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.variables = {
            **named_weights(learner),
            **self._optimizer.variables,
            **self._loss_scale.variables,
            **(weighting.variables if weighting else {}),
            "skipped/total": self.skipped,
            "skipped/in_a_row": self.skipped_in_a_row,
        }
        self.fixed = fixed_shapes(learner, execution) if execution.xla else None
        self.compiled_update = self._compiled(
            lambda data, images, rate: self._update(self._sums(data, images), rate)
        )
        self._compiled_sums = self._compiled(self._sums)
        # Keras's optimisers sum over the replicas themselves, which XLA cannot.
        compiles = execution.xla and (replicas.count == 1 or isinstance(self._optimizer, Adam))
        self._update_alone = self._compiled(self._update) if compiles else self._update
        self.gradients: Any = None
        self.whole: Any = None
        self._weigh = self._replicated(self._weighted)
        self._without_fillers = self._replicated(self._zeroed_if_filler)
        self._add = self._replicated(lambda *sums: tf.nest.map_structure(tf.add, *sums))
        self._apply = self._replicated(self._apply_sums)

    def prepare(self, element_spec: Any) -> None:
        """Fixes the signature, from a dataset whose episodes have unknown sizes."""
        self.gradients = self._replicated(self._gradients, [element_spec])
        if self.fixed and not self._weighting and self._replicas.count == 1:
            self.whole = self._replicated(self._whole, [element_spec, tf.TensorSpec([])])

    def __call__(self, elements: Iterable[Any], rate: float, count: int | None = None) -> Outcome:
        """Updates the weights from per-replica episodes or batches, taken one after another.

        Args:
            count: How many they hold over all replicas, without the fillers that `Replicas.feed`
                adds to the last. By default all count.
        """
        replicas = self._replicas.count
        if count is None:
            elements = list(elements)
            count = len(elements) * replicas
        if self.whole and count == 1:
            return self.whole(next(iter(elements)), tf.constant(rate, tf.float32))
        sums, weighed = None, []
        for number, element in enumerate(elements):
            busy = min(count - number * replicas, replicas)
            new, measure = self.gradients(element)
            if self._weighting:
                new, record = self._weigh(new, measure, busy)
                weighed.append(self._replicas.first_local(record))
            if busy < replicas:
                new = self._without_fillers(new, busy)
            sums = new if sums is None else self._add(sums, new)
        outcome = self._replicas.first_local(self._apply(sums, tf.constant(rate, tf.float32)))
        return outcome._replace(weighed=tuple(weighed))

    def loss_scale_is_settled(self) -> bool:
        """False while skipped updates may only mean that float16's loss scale is too high."""
        return float(self._loss_scale.value()) == 1

    def _compiled(self, function: Callable[..., Any]) -> Any:
        return self._execution.trace(function, jit_compile=True)

    def _replicated(self, function: Callable[..., Any], signature: Any = None) -> Any:
        @tf.autograph.experimental.do_not_convert
        def on_replica(*arguments: Any) -> Any:
            with self._execution.scope():  # Here, since each replica is traced in its own thread.
                return function(*arguments)

        def run(*arguments: Any) -> Any:
            return self._replicas.strategy.run(on_replica, arguments)

        return tf.function(run, input_signature=signature, autograph=False)

    def _differentiate(
        self, function: Callable[[], tuple[Tensor, Any]]
    ) -> tuple[list[Tensor], Any]:
        values = [weight.value for weight in self._weights]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(values)
            total, rest = function()
            total = tf.convert_to_tensor(total, tf.float32)
        gradients = tape.gradient(total, values, unconnected_gradients="zero")
        return [tf.convert_to_tensor(gradient) for gradient in gradients], rest

    def _whole(self, data: Any, rate: Tensor) -> Outcome:
        assert self.fixed is not None
        return self.compiled_update(self.fixed.pad(data), _count_images(data), rate)

    def _gradients(self, data: Any) -> tuple[_Sums, Tensor]:
        if self.fixed:
            sums = self._compiled_sums(self.fixed.pad(data), _count_images(data))
        else:
            sums = self._sums(data, _count_images(data))
        return sums, self._weighting.measure(data, sums.loss) if self._weighting else sums.episodes

    def _sums(self, data: Any, images: Tensor) -> _Sums:
        def scaled_loss() -> tuple[Tensor, Any]:
            objective = (self.fixed or self._learner).objective(data)
            return (objective.loss + objective.extra_loss) * self._loss_scale.value(), objective

        gradients, objective = self._differentiate(scaled_loss)
        one = tf.constant(1.0)
        scalars = (one, images, objective.loss, objective.accuracy, one, one)
        return _Sums(*scalars, gradients, list(objective.running_values))

    def _zeroed_if_filler(self, sums: _Sums, busy: int) -> _Sums:
        counts = tf.distribute.get_replica_context().replica_id_in_sync_group < busy
        return tf.nest.map_structure(lambda value: tf.where(counts, value, 0.0), sums)

    def _weighted(self, sums: _Sums, measure: Tensor, busy: int) -> tuple[_Sums, Tensor]:
        """An online weight depends on the earlier episodes, which other replicas may hold."""
        assert self._weighting is not None
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        own = tf.range(busy) == replica
        measures = self._summed_over_replicas(tf.where(own[:, None], measure, 0.0))
        weights = self._weighting.weigh(tf.unstack(measures, busy))
        weight = tf.reduce_sum(tf.where(own, weights, 0.0))
        gradients = [weight * gradient for gradient in sums.gradients]
        sums = sums._replace(weights=weight, squared_weights=weight**2, gradients=gradients)
        return sums, tf.stack([measures[:, 0], weights])

    def _summed_over_replicas(self, values: Any) -> Any:
        if self._replicas.count == 1:
            return values
        placed = tf.nest.map_structure(tf.identity, values)  # Arguments have no device yet.
        return tf.distribute.get_replica_context().all_reduce("SUM", placed)

    def _apply_sums(self, sums: _Sums, rate: Tensor) -> Outcome:
        # Summed before the check, so that one replica's overflow makes all of them skip.
        return self._update_alone(self._summed_over_replicas(sums), rate)

    def _update(self, sums: _Sums, rate: Tensor) -> Outcome:
        sample_size = tf.math.divide_no_nan(tf.square(sums.weights), sums.squared_weights)
        penalties, _ = self._differentiate(lambda: (self._learner.penalty(), None))
        factor = 1 / (tf.maximum(sample_size, 1) * self._loss_scale.value())
        gradients = [g * factor + p for g, p in zip(sums.gradients, penalties, strict=True)]
        # Adam squares gradients, so their squares must be finite too.
        checked = [sums.loss, *map(tf.nn.l2_loss, gradients + sums.running_values)]
        finite = tf.reduce_all(tf.math.is_finite(tf.stack(checked)))
        if self._clip_norm:
            gradients, _ = tf.clip_by_global_norm(gradients, self._clip_norm)
        self._optimizer.apply(gradients, rate, finite)
        self._loss_scale.update(finite)
        for variable, total in zip(
            self._learner.running_variables(), sums.running_values, strict=True
        ):
            set_local(variable, tf.where(finite, total / sums.episodes, variable.value))
        skip = tf.cast(~finite, tf.int64)
        set_local(self.skipped, self.skipped + skip)
        set_local(self.skipped_in_a_row, (self.skipped_in_a_row + 1) * skip)
        loss, accuracy = sums.loss / sums.episodes, sums.accuracy / sums.episodes
        return Outcome(loss, accuracy, sums.images, sample_size)
