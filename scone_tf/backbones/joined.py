"""Two backbones side by side."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from scone_tf.backbones.base import Backbone, Portion
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting
from scone_tf.layers.context import Context
from scone_tf.layers.module import register


@register
class Joined(Backbone):
    """The features of one backbone and then those of another, for the same picture.

        backbone = Joined(ViT(), ViT(family="siglip"))

    Args:
        first: The cheaper one. Labelling may do without the second where this one is sure.
        second: Its layers need other names than the first's.
        scale: With `shift`, it turns each channel as the first takes it into what the second takes.
        shift: Added after `scale`.
    """

    def __init__(
        self,
        first: Backbone,
        second: Backbone,
        scale: Sequence[float] = (1, 1, 1),
        shift: Sequence[float] = (0, 0, 0),
    ) -> None:
        super().__init__("joined")
        if not all(isinstance(x, Backbone) for x in (first, second)) or first.name == second.name:
            raise BadSetting("`Joined` takes two backbones of different families.")
        if np.array([scale, shift], np.float32).shape != (2, 3):
            raise BadSetting("`scale` and `shift` take one number per colour channel.")
        self.first, self.second, self.scale, self.shift = first, second, tuple(scale), tuple(shift)

    @property
    def title(self) -> str:
        return f"{self.first.title} and {self.second.title}"

    def create_weights(self, rows: int, rng: np.random.Generator) -> None:
        self.first.create_weights(rows, rng)
        self.second.create_weights(rows, rng)

    def feature_size(self, image_size: int) -> int:
        return self.first.feature_size(image_size) + self.second.feature_size(image_size)

    def text_channels(self, image_size: int) -> slice | None:
        own, start = self.second.text_channels(image_size), self.first.feature_size(image_size)
        return slice(start + own.start, start + own.stop) if own else None

    def int8_kernels(self) -> list[keras.Variable]:
        return self.first.int8_kernels() + self.second.int8_kernels()

    def portions(self, image_size: int) -> list[Portion]:
        return [
            Portion(self.first, (self.first.feature_size(image_size),), takes_images=True),
            Portion(self._second, (self.second.feature_size(image_size),), takes_images=True),
        ]

    def call(self, images: Tensor, *, context: Context) -> Tensor:
        first = self.first(images, context=context)
        return tf.concat([first, self._second(images, context=context)], 1)

    def _second(self, images: Tensor, *, context: Context) -> Tensor:
        x = tf.cast(images, tf.float32) * list(self.scale) + list(self.shift)
        return self.second(tf.cast(x, images.dtype), context=context)
