"""A fully connected layer in float32, for heads and adaptation networks."""

import numpy as np
from keras import ops

from scone_tf.core.episode import Tensor
from scone_tf.layers.module import Module


class Dense(Module):
    """Maps [..., inputs] to [..., outputs]. It starts as PyTorch's linear layer does."""

    def __init__(self, name: str, inputs: int, outputs: int, rng: np.random.Generator) -> None:
        super().__init__(name)
        bound = 1 / np.sqrt(inputs)
        self.kernel = self.new_weight("kernel", rng.uniform(-bound, bound, (inputs, outputs)))
        self.bias = self.new_weight("bias", rng.uniform(-bound, bound, outputs))

    def call(self, x: Tensor) -> Tensor:
        return ops.matmul(x, self.kernel.value) + self.bias.value
