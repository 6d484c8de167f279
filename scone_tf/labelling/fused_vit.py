"""Runs a folded vision transformer on a CPU, through TensorFlow's fused kernels."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from scone_tf.backbones.vit import ViT
from scone_tf.core import parts
from scone_tf.core.episode import Tensor
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.labelling.folded_vit import Block, Dense, FoldedViT
from scone_tf.layers import module
from scone_tf.layers.context import EncoderState


def _apply(layer: Dense, x: Tensor) -> Tensor:
    """oneDNN fuses the bias and a following GELU into the product, if `x` is a matrix."""
    kernel, bias = layer
    return tf.nn.bias_add(tf.matmul(tf.cast(x, kernel.dtype), kernel), bias)


def _apply_wide(layer: Dense, x: Tensor) -> Tensor:
    """For a layer whose bias is float32, as is then the result."""
    kernel, bias = layer
    return tf.nn.bias_add(tf.cast(tf.matmul(tf.cast(x, kernel.dtype), kernel), tf.float32), bias)


class FusedViT(FoldedViT):
    """It traces one block for all of them, which saves seconds at the start."""

    def __init__(
        self, backbone: ViT, encoder: EncoderState, preprocessing: Preprocessing, precision: str
    ) -> None:
        weights = module.snapshot(module.named_weights(backbone) | encoder.weights)
        for name, film in encoder.films.items():
            weights |= {f"gamma:{name}": film.gamma.numpy(), f"beta:{name}": film.beta.numpy()}
        super().__init__(parts.settings(backbone), weights, preprocessing, precision)
        self.blocks = tf.nest.map_structure(tf.convert_to_tensor, self.blocks)
        tokens = tf.TensorSpec([None, len(self.tokens) + len(self.positions), backbone.width])
        block = tf.nest.map_structure(tf.TensorSpec.from_tensor, self.blocks[0])
        pixels = tf.TensorSpec([None, len(self.positions), len(self.patch_layer[0])], tf.uint8)
        self._traced_embed = tf.function(self._embed, [pixels], autograph=False)
        self._traced_block = tf.function(self._block, [block, tokens, tokens], autograph=False)

    def after_each_block(self, pixels: np.ndarray) -> Iterator[Tensor]:
        x, standardised = self._traced_embed(pixels)
        for block in self.blocks:
            x, standardised = self._traced_block(block, x, standardised)
            yield standardised

    def _embed(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        x = tf.cast(tf.reshape(pixels, [-1, pixels.shape[2]]), tf.float32) - 128
        x = _apply_wide(self.patch_layer, x)
        x = tf.reshape(x, [-1, *self.positions.shape]) + self.positions
        x = tf.concat([tf.zeros_like(x[:, :1]) + self.tokens, x], 1)
        return x, self._rescaled(x)

    def _block(self, block: Block, x: Tensor, standardised: Tensor) -> tuple[Tensor, Tensor]:
        """Maps tokens, float32 [count, tokens, width], and their standardised form to the next."""
        _, tokens, width = x.shape
        y = _apply(block.attend, tf.reshape(standardised, [-1, width]))
        y = tf.reshape(y, [-1, tokens, 3, self.heads, width // self.heads])
        queries, keys, values = tf.unstack(tf.transpose(y, [2, 0, 3, 1, 4]))
        y = tf.matmul(tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True)), values)
        y = _apply_wide(block.output, tf.reshape(tf.transpose(y, [0, 2, 1, 3]), [-1, width]))
        x = tf.reshape(x, [-1, width]) + y
        y = _apply_wide(block.contract, tf.nn.gelu(_apply(block.expand, self._rescaled(x))))
        x = tf.reshape(x + y, [-1, tokens, width])
        return x, self._rescaled(x)

    def _narrow(self, x: Tensor) -> Tensor:
        return tf.cast(x, self.precision)

    def _rescaled(self, x: Tensor) -> Tensor:
        return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + self.epsilon)
