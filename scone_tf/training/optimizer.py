"""Adam and the loss scale, both able to skip a step without asking the host.

Keras's optimisers skip inside a conditional, which makes a GPU wait on every step and fails under
`tf.distribute` when only one replica overflows.
"""

from collections.abc import Sequence

import keras
import tensorflow as tf

from scone_tf.core.episode import Tensor

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8
_FIRST_LOSS_SCALE, _GROWTH_INTERVAL = 2.0**15, 2000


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
