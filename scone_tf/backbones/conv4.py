"""The four-layer network of the few-shot literature."""

import numpy as np
import tensorflow as tf

from scone_tf.backbones.base import Backbone
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting, check_choice, check_integer
from scone_tf.layers.context import Context
from scone_tf.layers.conv import ConvNorm
from scone_tf.layers.module import MAX_WIDTH, register


def pooled_blocks(x: Tensor, units: list[ConvNorm], context: Context) -> Tensor:
    """Applies each unit, with ReLU and 2 x 2 max-pooling."""
    for unit in units:
        # ReLU commutes with max-pooling, and afterwards has a quarter of the work.
        x = tf.nn.relu(tf.nn.max_pool2d(unit(x, context=context), 2, 2, "VALID"))
    return x


@register
class Conv4(Backbone):
    """Four times a 3 x 3 convolution, batch norm, ReLU and 2 x 2 max-pooling.

        MetricLearner().attach(Conv4(width=64), Preprocessing(84))  # 1,600 features.

    Args:
        width: The channels of each convolution.
        pooling: What becomes of the last map: 'flatten', or a global 'max', as FEAT has it.
    """

    def __init__(self, width: int = 64, pooling: str = "flatten") -> None:
        super().__init__()
        check_integer("width", width, 1, MAX_WIDTH)
        check_choice("pooling", pooling, ("flatten", "max"))
        self.width, self.pooling = width, pooling
        self.units = [ConvNorm(f"conv{i + 1}", width if i else 3, width, 3) for i in range(4)]

    @property
    def map_channels(self) -> int | None:
        return self.width if self.pooling == "flatten" else None

    def create_weights(self, rows: int, rng: np.random.Generator) -> None:
        for unit in self.units:
            unit.create_weights(rows, rng)

    def feature_size(self, image_size: int) -> int:
        if image_size < 16:
            raise BadSetting(
                f"Conv4 pools {image_size} px away. Use an `image_size` of 16 or more."
            )
        return self.width * (1 if self.pooling == "max" else (image_size // 16) ** 2)

    def call(self, images: Tensor, *, context: Context) -> Tensor:
        x = pooled_blocks(images, self.units, context)
        if self.pooling == "max":
            return tf.reduce_max(x, (1, 2))
        return tf.reshape(x, [-1, self.feature_size(images.shape[1])])
