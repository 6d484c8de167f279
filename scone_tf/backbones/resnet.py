"""Residual networks, in torchvision's layout and in Meta-Dataset's."""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from scone_tf.backbones.base import Backbone
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import check_choice, check_integer
from scone_tf.layers.context import Context
from scone_tf.layers.conv import ConvNorm, pad_equally
from scone_tf.layers.film import Film
from scone_tf.layers.module import MAX_WIDTH, Module, register

_BLOCKS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


class ResidualBlock(Module):
    def __init__(self, name: str, units: list[ConvNorm], shortcut: ConvNorm | None) -> None:
        super().__init__(name)
        self.units, self.shortcut = units, shortcut

    def create_weights(self, rows: int, rng: np.random.Generator) -> None:
        for unit in [*self.units, *([self.shortcut] if self.shortcut else [])]:
            unit.create_weights(rows, rng)

    def call(self, x: Tensor, *, context: Context) -> Tensor:
        skipped = self.shortcut(x, context=context) if self.shortcut else x
        for unit in self.units[:-1]:
            x = tf.nn.relu(unit(x, context=context))
        return tf.nn.relu(self.units[-1](x, context=context) + skipped)


@register
class ResNet(Backbone):
    """A ResNet up to its global average pooling.

        MetricLearner().attach(ResNet(depth=18), Preprocessing(128))  # 512 features.

    Args:
        depth: 18, 34, 50, 101 or 152.
        layout: 'torchvision', which public weights have; or 'meta_dataset', which resizes its
            input to 32 n + 1, projects the first stage's shortcut too, and starts kernels at 0.1.
        width: Channels of the first stage.
    """

    def __init__(self, depth: int = 18, layout: str = "torchvision", width: int = 64) -> None:
        super().__init__()
        check_choice("depth", depth, _BLOCKS)
        check_choice("layout", layout, ("torchvision", "meta_dataset"))
        check_integer("width", width, 1, MAX_WIDTH)
        self.depth, self.layout, self.width = depth, layout, width
        upstream = layout == "meta_dataset"
        unit = functools.partial(ConvNorm, stddev=0.1 if upstream else None)
        self.stem = unit("stem", 3, width, 7, 2)
        blocks, inputs = [], width
        for stage, count in enumerate(_BLOCKS[depth]):
            for position in range(count):
                name, filters = f"stage{stage + 1}.block{position}", width << stage
                stride = 2 if stage and not position else 1
                if depth < 50:
                    shapes = [(inputs, filters, 3, stride), (filters, filters, 3, 1)]
                else:
                    shapes = [(inputs, filters, 1, 1), (filters, filters, 3, stride)]
                    shapes.append((filters, 4 * filters, 1, 1))
                units = [unit(f"{name}.conv{i + 1}", *shape) for i, shape in enumerate(shapes)]
                outputs = shapes[-1][1]
                projects = not position and (upstream or inputs != outputs)
                shortcut = (
                    unit(f"{name}.shortcut", inputs, outputs, 1, stride) if projects else None
                )
                blocks.append(ResidualBlock(name, units, shortcut))
                inputs = outputs
        self.blocks, self._outputs = blocks, inputs

    @property
    def title(self) -> str:
        return f"ResNet{self.depth}"

    def create_weights(self, rows: int, rng: np.random.Generator) -> None:
        for layer in [self.stem, *self.blocks]:
            layer.create_weights(rows, rng)

    def feature_size(self, image_size: int) -> int:
        return self._outputs

    def stages(self) -> list[list[Film]]:
        blocks = iter(self.blocks)
        return [
            [unit.norm for block in itertools.islice(blocks, count) for unit in block.units]
            for count in _BLOCKS[self.depth]
        ]

    def call(self, images: Tensor, *, context: Context) -> Tensor:
        x = images
        for segment in self.segments():
            x = segment(x, context=context)
        return x

    def segments(self) -> list[Callable[..., Tensor]]:
        return [self._pooled_stem, *self.blocks, _averaged]

    def _pooled_stem(self, x: Tensor, *, context: Context) -> Tensor:
        if self.layout == "meta_dataset":
            side = 32 * math.ceil(x.shape[1] / 32) + 1
            resized = tf.compat.v1.image.resize_bilinear(x, [side, side], align_corners=True)
            x = tf.cast(resized, x.dtype)
        # ReLU commutes with max-pooling, and makes padding with zeros equal to no padding.
        x, padding = pad_equally(self.stem(x, context=context), 3, 2)
        return tf.nn.relu(tf.nn.max_pool2d(x, 3, 2, padding))


def _averaged(x: Tensor, *, context: Context) -> Tensor:
    return tf.reduce_mean(tf.cast(x, tf.float32), (1, 2))
