"""The tables of scales and offsets that make a normalisation layer conditional."""

from typing import Any

import keras
import numpy as np
from keras import ops

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import InputError, check_integer
from scone_tf.core.smoothing import MAX_ROWS
from scone_tf.layers.context import Modulation
from scone_tf.layers.module import Module


@keras.saving.register_keras_serializable("scone_tf")
class Film(Module):
    """Scales and shifts each channel, by values that it mixes from two tables.

    The tables `gamma` and `beta` are float32 [rows, channels], and start at 1 and 0. Put the layer
    after a normalisation that has no scale or offset of its own:

        row_weights = ShotConditioning(max_shot=50, smoothing=0.9)(shots)
        x = keras.layers.BatchNormalization(scale=False, center=False)(x)
        y = Film(rows=50)(x, row_weights)

    Args:
        rows: The number of rows in each table, which is the conditioning's `rows`.
        options: Those of every Keras layer, such as `name`.
    """

    def __init__(self, rows: int = 1, **options: Any) -> None:
        super().__init__(**options)
        check_integer("rows", rows, 1, MAX_ROWS + 1)
        self.rows, self.built = rows, False

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.channels = input_shape[-1]
        self.gamma = self.new_weight("gamma", np.ones((self.rows, self.channels)))
        self.beta = self.new_weight("beta", np.zeros((self.rows, self.channels)))

    def call(self, x: Tensor, row_weights: Tensor) -> Tensor:
        """Maps [count, ..., channels] to the same shape and dtype.

        Args:
            row_weights: [rows] for all of `x`, or [count, rows] for each of its items.
        """
        if row_weights.shape[-1] != self.rows:
            raise InputError(
                f"{self.name} has {self.rows} rows, but got weights for {row_weights.shape[-1]}. "
                "Give `Film` the `rows` of the conditioning."
            )
        gamma, beta, _ = self.mix(ops.cast(row_weights, "float32"))
        shape = (-1, *[1] * (len(x.shape) - 2), self.channels)
        y = ops.cast(x, "float32") * ops.reshape(gamma, shape) + ops.reshape(beta, shape)
        return ops.cast(y, x.dtype)

    def mix(self, row_weights: Tensor) -> Modulation:
        """Maps float32 [..., rows] to a scale and an offset, each [..., channels]."""
        # Not a matrix product, which a GPU would round to TensorFloat-32.
        weights = row_weights[..., None]
        return Modulation(*(ops.sum(weights * t.value, -2) for t in (self.gamma, self.beta)))

    def penalty(self, row_weights: Tensor | None = None) -> Tensor:
        """‖γ - 1‖² + ‖β‖², of the whole tables or only of what `row_weights` mix from them."""
        if row_weights is None:
            gamma, beta = self.gamma.value, self.beta.value
        else:
            gamma, beta, _ = self.mix(row_weights)
        return ops.sum(ops.square(gamma - 1)) + ops.sum(ops.square(beta))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"name": self.name, "trainable": self.trainable}
