"""The optimisers and the loss scale, all able to skip a step without asking the host.

Keras's own loss scaling skips inside a conditional, which makes a GPU wait on every step and fails
under `tf.distribute` when only one replica overflows.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting, suggestion

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8
_FIRST_LOSS_SCALE, _GROWTH_INTERVAL = 2.0**15, 2000
# Options that the stage sets itself, or that would be left without effect.
_REPLACED_OPTIONS = {
    "learning_rate": "Bind the stage's `learning_rate`.",
    "global_clipnorm": "Bind the stage's `clip_norm`.",
    "clipnorm": "Bind the stage's `clip_norm`.",
    "clipvalue": "Bind the stage's `clip_norm`.",
    "loss_scale_factor": "The trainer scales the loss itself in float16.",
    "gradient_accumulation_steps": "Bind `episodes_per_update`, or a larger `batch_size`.",
    "use_ema": "The trainer chooses a checkpoint on validation instead.",
}


def set_local(variable: tf.Variable | keras.Variable, value: Tensor) -> None:
    """Assigns this replica's copy. All replicas compute the same value, so none need be told."""
    tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)


class Adam:
    """TensorFlow's fused Adam, as Meta-Dataset uses it, with a rate multiplier per weight."""

    def __init__(self, weights: Sequence[keras.Variable], multipliers: Sequence[float]) -> None:
        self._weights, self._multipliers = weights, multipliers
        self.variables = {"adam/updates": tf.Variable(0, dtype=tf.int64, trainable=False)}
        for weight in weights:
            for slot in "mv":
                zeros = tf.Variable(tf.zeros(weight.shape), trainable=False)
                self.variables[f"adam/{slot}/{weight.path}"] = zeros

    def apply(self, gradients: Sequence[Tensor], rate: Tensor, finite: Tensor) -> None:
        """Takes a step if `finite`, and otherwise leaves weights and moments as they are."""
        counter = self.variables["adam/updates"]
        updates = tf.cast(counter + 1, tf.float32)
        shared = {
            "beta1_power": _BETA_1**updates,
            "beta2_power": _BETA_2**updates,
            "beta1": tf.where(finite, _BETA_1, 1.0),
            "beta2": tf.where(finite, _BETA_2, 1.0),
            "epsilon": _EPSILON,
        }
        rate = tf.where(finite, rate, 0.0)
        for weight, multiplier, gradient in zip(
            self._weights, self._multipliers, gradients, strict=True
        ):
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle,
                m=self.variables[f"adam/m/{weight.path}"].handle,
                v=self.variables[f"adam/v/{weight.path}"].handle,
                lr=rate * multiplier,
                grad=tf.where(finite, gradient, 0.0),
                **shared,
            )
        set_local(counter, counter + tf.cast(finite, tf.int64))


def keras_optimizer(
    name: str | None, options: Mapping[str, Any] | None
) -> keras.optimizers.Optimizer | None:
    """Returns one of Keras's optimisers, in any letter case, or one registered with Keras."""
    if name is None and not options:
        return None
    known = {
        key.lower(): value
        for key, value in (vars(keras.optimizers) | keras.saving.get_custom_objects()).items()
        if isinstance(value, type) and issubclass(value, keras.optimizers.Optimizer)
    }
    del known["optimizer"], known["lossscaleoptimizer"]
    if not isinstance(name, str) or name.lower() not in known:
        hint = suggestion(str(name).lower(), known)
        raise BadSetting(f"`optimizer` is {name!r}. Name one of Keras's, such as 'SGD'.{hint}")
    if not isinstance(options, Mapping | None):
        raise BadSetting(f"`optimizer_options` is {options!r}. Write it as {{'momentum': 0.9}}.")
    for option in _REPLACED_OPTIONS.keys() & (options or {}).keys():
        raise BadSetting(f"`optimizer_options` has {option!r}. {_REPLACED_OPTIONS[option]}")
    try:
        return known[name.lower()](**options or {})
    except (TypeError, ValueError) as error:
        raise BadSetting(f"{name} refuses its `optimizer_options`: {error}") from None


class KerasOptimizers:
    """Any Keras optimiser in the role of `Adam`, with one copy of it for each rate multiplier.

    Its `weight_decay` acts on kernels only: it would pull the FiLM tables' unused rows to zero.
    """

    def __init__(
        self,
        make: Callable[[], keras.optimizers.Optimizer],
        weights: Sequence[keras.Variable],
        multipliers: Sequence[float],
    ) -> None:
        self._weights, self._groups = weights, []
        self.variables = {}
        for number, multiplier in enumerate(sorted(set(multipliers))):
            positions = [i for i, each in enumerate(multipliers) if each == multiplier]
            optimizer, own = make(), [weights[i] for i in positions]
            optimizer.exclude_from_weight_decay([w for w in own if w.name != "kernel"])
            optimizer.build(own)
            self._groups.append((optimizer, multiplier, positions))
            for position, variable in enumerate(optimizer.variables):
                self.variables[f"optimizer/{number}/{position}"] = variable

    def apply(self, gradients: Sequence[Tensor], rate: Tensor, finite: Tensor) -> None:
        """Takes a step, and takes it back unless `finite`."""
        changed = [*self._weights, *self.variables.values()]
        before = [tf.identity(variable.value) for variable in changed]
        replicas = tf.distribute.get_strategy().num_replicas_in_sync  # Keras sums over them again.
        for optimizer, multiplier, positions in self._groups:
            set_local(optimizer.learning_rate, rate * multiplier)
            shares = [tf.where(finite, gradients[i], 0.0) / replicas for i in positions]
            optimizer.apply(shares, [self._weights[i] for i in positions])
        for variable, value in zip(changed, before, strict=True):
            set_local(variable, tf.where(finite, variable.value, value))


class LossScale:
    """Keeps float16 gradients in range: halves on overflow, doubles after a calm stretch.

    Other precisions have float32's range, and keep a scale of 1.
    """

    def __init__(self, dynamic: bool) -> None:
        self._dynamic = dynamic
        self._scale = tf.Variable(_FIRST_LOSS_SCALE, trainable=False)
        self._calm = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.variables = {"loss_scale/scale": self._scale, "loss_scale/calm": self._calm}

    def value(self) -> Tensor:
        return tf.convert_to_tensor(self._scale if self._dynamic else 1.0)

    def update(self, finite: Tensor) -> None:
        if self._dynamic:
            calm = (self._calm + 1) * tf.cast(finite, tf.int64)
            factor = tf.where(finite, tf.where(calm == _GROWTH_INTERVAL, 2.0, 1.0), 0.5)
            set_local(self._scale, tf.clip_by_value(self._scale * factor, 1.0, 2.0**24))
            set_local(self._calm, calm % _GROWTH_INTERVAL)
