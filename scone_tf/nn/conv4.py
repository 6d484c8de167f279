"""The four-layer network of the few-shot literature."""

import numpy as np
import tensorflow as tf

from scone_tf.episode import Tensor
from scone_tf.errors import InputError, check_integer
from scone_tf.nn.backbone import Backbone
from scone_tf.nn.context import Context
from scone_tf.nn.conv import ConvNorm
from scone_tf.parts import register


@register
class Conv4(Backbone):
    """Four times a 3 x 3 convolution, batch norm, ReLU and 2 x 2 max-pooling; then flattened."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        check_integer("width", width)
        self.width = width
        self.units = [ConvNorm(f"conv{i + 1}", width if i else 3, width, 3) for i in range(4)]

    def create_weights(self, rows: int, rng: np.random.Generator) -> None:
        for unit in self.units:
            unit.create_weights(rows, rng)

    def feature_size(self, image_size: int) -> int:
        if image_size < 16:
            raise InputError(
                f"Conv4 pools {image_size} px away. Use an `image_size` of 16 or more."
            )
        return (image_size // 16) ** 2 * self.width

    def call(self, images: Tensor, *, context: Context) -> Tensor:
        x = images
        for unit in self.units:
            # ReLU commutes with max-pooling, and afterwards has a quarter of the work.
            x = tf.nn.relu(tf.nn.max_pool2d(unit(x, context=context), 2, 2, "VALID"))
        return tf.reshape(x, [-1, self.feature_size(images.shape[1])])
