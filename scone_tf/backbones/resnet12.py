"""The twelve-layer residual network of the few-shot literature."""

import numpy as np
import tensorflow as tf

from scone_tf.backbones.base import Backbone
from scone_tf.backbones.resnet import ResidualBlock
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting, check_integer
from scone_tf.layers.context import Context
from scone_tf.layers.conv import ConvNorm
from scone_tf.layers.film import Film
from scone_tf.layers.module import MAX_WIDTH, register


@register
class ResNet12(Backbone):
    """Four blocks of three 3 x 3 convolutions, each max-pooled; then a global average.

    This is Arnold et al.'s: plain ReLU, no DropBlock, and `width` doubling from block to block.

        MetricLearner().attach(ResNet12(width=64), Preprocessing(84))  # 512 features.

    Args:
        width: The channels of the first block.
    """

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        check_integer("width", width, 1, MAX_WIDTH)
        self.width = width
        blocks, inputs = [], 3
        for stage in range(4):
            name, filters = f"stage{stage + 1}", width << stage
            units = [
                ConvNorm(f"{name}.conv{i + 1}", filters if i else inputs, filters, 3)
                for i in range(3)
            ]
            shortcut = ConvNorm(f"{name}.shortcut", inputs, filters, 1)
            blocks.append(ResidualBlock(name, units, shortcut))
            inputs = filters
        self.blocks = blocks

    def create_weights(self, rows: int, rng: np.random.Generator) -> None:
        for block in self.blocks:
            block.create_weights(rows, rng)

    def feature_size(self, image_size: int) -> int:
        if image_size < 16:
            raise BadSetting(
                f"ResNet-12 pools {image_size} px away. Use an `image_size` of 16 or more."
            )
        return 8 * self.width

    def stages(self) -> list[list[Film]]:
        return [[unit.norm for unit in block.units] for block in self.blocks]

    def call(self, images: Tensor, *, context: Context) -> Tensor:
        x = images
        for block in self.blocks:
            x = tf.nn.max_pool2d(block(x, context=context), 2, 2, "VALID")
        return tf.reduce_mean(tf.cast(x, tf.float32), (1, 2))
