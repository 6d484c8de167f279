"""CNAPs' adaptation networks: from a support set to a frozen backbone's scales and shifts."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf
from keras import ops

from scone_tf.backbones.base import Backbone
from scone_tf.backbones.conv4 import pooled_blocks
from scone_tf.core.episode import Tensor
from scone_tf.layers.context import Context, Modulation
from scone_tf.layers.conv import ConvNorm
from scone_tf.layers.dense import Dense
from scone_tf.layers.film import Film
from scone_tf.layers.module import Module


class SetEncoder(Backbone):
    """Five convolutional blocks, or as many as the images have room for; then a global average."""

    def __init__(self, width: int, image_size: int) -> None:
        super().__init__()
        self.width, blocks = width, min(5, image_size.bit_length() - 1)
        self.units = [
            ConvNorm(f"encoder.conv{i + 1}", width if i else 3, width, 3) for i in range(blocks)
        ]

    def create_weights(self, rows: int, rng: np.random.Generator) -> None:
        for unit in self.units:
            unit.create_weights(rows, rng)

    def feature_size(self, image_size: int) -> int:
        return self.width

    def call(self, images: Tensor, *, context: Context) -> Tensor:
        maps = pooled_blocks(images, self.units, context)
        return tf.reduce_mean(tf.cast(maps, tf.float32), (1, 2))


class _Generator(Module):
    """Three residual layers, whose output a learned gate holds near zero at the start."""

    def __init__(self, name: str, inputs: int, outputs: int, rng: np.random.Generator) -> None:
        super().__init__(name)
        sizes = (inputs, outputs, outputs)
        self.dense = [Dense(f"{name}.{i}", size, outputs, rng) for i, size in enumerate(sizes)]
        self.gate = self.new_weight("gate", rng.normal(0, 0.001, outputs))

    def call(self, x: Tensor) -> Tensor:
        for position, layer in enumerate(self.dense):
            x = ops.relu(x) if position else x
            x = layer(x) + (x if x.shape[1] == layer.bias.shape[0] else 0.0)
        return self.gate.value * x[0]


class FilmGenerator(Module):
    """One shared layer per stage, and two generators for each of its normalisations."""

    def __init__(
        self, stages: Sequence[Sequence[Film]], inputs: int, rng: np.random.Generator
    ) -> None:
        super().__init__("generator")
        self._names = [[film.name for film in stage] for stage in stages]
        self.shared = [
            Dense(f"generator.stage{i + 1}", inputs, stage[0].channels, rng)
            for i, stage in enumerate(stages)
        ]
        self.generators = {
            film.name: [
                _Generator(f"generator.{film.name}.{kind}", stage[0].channels, film.channels, rng)
                for kind in ("scale", "shift")
            ]
            for stage in stages
            for film in stage
        }

    def modulate(self, films: Mapping[str, Modulation], task: Tensor) -> dict[str, Modulation]:
        """Follows the layers' own `films` by those generated from the task vector [inputs]."""
        films = dict(films)
        for shared, names in zip(self.shared, self._names, strict=True):
            hidden = ops.relu(shared(task[None]))
            for name in names:
                scale, shift = (generate(hidden) for generate in self.generators[name])
                films[name] = films[name].followed_by(1 + scale, shift)
        return films

    def penalty(self) -> Tensor:
        gates = (each.gate.value for pair in self.generators.values() for each in pair)
        return sum(ops.sum(ops.square(gate)) for gate in gates)
