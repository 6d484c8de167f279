"""SigLIP's text tower."""

import numpy as np
import tensorflow as tf

from scone_tf.backbones import transformer
from scone_tf.backbones.transformer import Block, Linear
from scone_tf.core.episode import Tensor
from scone_tf.layers import module
from scone_tf.layers.context import Context, EncoderState, Modulation
from scone_tf.layers.normalization import LayerNorm


class TextTower(module.Module):
    """Maps the vectors of tokens, float32 [count, length, width], to unit vectors [count, outputs].

    The table of tokens is no part of it, since a few words need only a few of its many rows.
    """

    def __init__(
        self, width: int, depth: int, heads: int, hidden: int, length: int, outputs: int,
        epsilon: float,
    ) -> None:  # fmt: skip
        super().__init__("text")
        self.width, self.length = width, length
        self.blocks = [
            Block(f"text.block{i}", width, heads, hidden, transformer.gelu_by_tanh, hidden, epsilon)
            for i in range(depth)
        ]
        self.norm = LayerNorm("text.norm", width, epsilon)
        self.projection = Linear("text.projection", width, outputs)

    def create_weights(self, rng: np.random.Generator) -> None:
        self.positions = self.new_weight("positions", np.zeros((self.length, self.width)))
        for block in self.blocks:
            block.create_weights(1, rng)
        self.norm.create_weights(1)
        self.projection.create_weights(rng)

    def call(self, tokens: Tensor) -> Tensor:
        norms = [layer for layer in module.sublayers(self) if isinstance(layer, LayerNorm)]
        films = {norm.name: Modulation(norm.gamma.value[0], norm.beta.value[0]) for norm in norms}
        context, x = Context(EncoderState(films, {}, {})), tokens + self.positions.value
        for block in self.blocks:
            x = block.call(x, context=context)
        last = self.norm.call(x[:, -1], context=context)  # Which is padding, as in its training.
        return tf.math.l2_normalize(self.projection.call(last, context=context), 1)
