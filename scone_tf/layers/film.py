"""The tables of scales and offsets that make a normalisation layer conditional."""

from collections.abc import Mapping

import numpy as np
from keras import ops

from scone_tf.core.episode import Tensor
from scone_tf.layers.context import Modulation, Rows
from scone_tf.layers.module import Module


class Film(Module):
    """Holds γ and β, each one float32 [rows, channels] variable."""

    def __init__(self, name: str, channels: int) -> None:
        super().__init__(name)
        self.channels = channels

    def create_weights(self, rows: int) -> None:
        self.gamma = self.new_weight("gamma", np.ones((rows, self.channels)))
        self.beta = self.new_weight("beta", np.zeros((rows, self.channels)))

    def mix(self, rows: Rows) -> Modulation:
        if isinstance(rows, Mapping):
            return Modulation(rows[self.name].gamma, rows[self.name].beta)
        # Not a matrix product, which a GPU would round to TensorFloat-32.
        weights = rows[:, None]
        return Modulation(*(ops.sum(weights * t.value, 0) for t in (self.gamma, self.beta)))

    def penalty(self, rows: Tensor | None = None) -> Tensor:
        """‖γ - 1‖² + ‖β‖², of the whole tables or only of what `rows` mixes from them."""
        gamma, beta = (self.gamma.value, self.beta.value) if rows is None else self.mix(rows)
        return ops.sum(ops.square(gamma - 1)) + ops.sum(ops.square(beta))
