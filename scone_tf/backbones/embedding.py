"""Runs a backbone on any number of images, in bounded memory and a few fixed shapes."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from scone_tf.backbones.base import Backbone
from scone_tf.core.episode import Tensor
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.layers.context import INPUT, Context, Moments, Rows

DTYPES = {"float32": tf.float32, "mixed_bfloat16": tf.bfloat16, "mixed_float16": tf.float16}


@dataclasses.dataclass(frozen=True)
class Execution:
    """How the arithmetic is carried out. Only `precision` changes results beyond rounding.

    Attributes:
        precision: A key of `DTYPES`.
        chunk_size: Images per pass, wherever images do not depend on each other.
        taped_images: Most images whose activations are kept for the backward pass; the rest are
            computed again, a chunk at a time. None keeps all.
        pad: Pad each pass to a multiple of `chunk_size`, so that few shapes get compiled and tuned.
        xla: Compile the backbone.
        for_cpu: Convolve by the routes that are faster on a CPU, such as Winograd's.
    """

    precision: str = "float32"
    chunk_size: int = 128
    taped_images: int | None = None
    pad: bool = False
    xla: bool = False
    for_cpu: bool = False


class Embedder:
    """Maps uint8 images [count, size, size, 3] to float32 features [count, feature_size]."""

    def __init__(
        self, backbone: Backbone, preprocessing: Preprocessing, execution: Execution
    ) -> None:
        self._backbone, self._preprocessing, self.execution = backbone, preprocessing, execution
        self.feature_size = backbone.feature_size(preprocessing.image_size)
        self._replacements: Mapping[str, Tensor] = {}
        self._pass: Callable[..., tuple[Tensor, Moments]] = self._plain_pass
        if execution.xla:
            self._pass = tf.function(self._plain_pass, jit_compile=True, autograph=False)

    def replacing(self, weights: Mapping[str, Tensor]) -> "Embedder":
        """An embedder that uses these values, by path, in place of the backbone's own."""
        other = copy.copy(self)
        other._replacements = weights
        return other

    def with_own_moments(
        self, images: Tensor, rows: Rows, training: bool
    ) -> tuple[Tensor, Moments]:
        """Normalises the images together, so they pass as one whatever their number."""
        count, padded = tf.shape(images)[0], self._padded(images)
        mask = (
            tf.sequence_mask(count, tf.shape(padded)[0], tf.float32) if self.execution.pad else None
        )
        features, moments = self._pass(self._weights(), padded, rows, None, mask, training)
        return features[:count], moments

    def with_moments(
        self, images: Tensor, rows: Rows, moments: Moments, training: bool, taped: Tensor = 0
    ) -> Tensor:
        """Embeds each image on its own. `taped` counts images that already use the budget."""
        weights = self._weights()
        moments = tf.nest.map_structure(tf.convert_to_tensor, dict(moments))
        if not training:
            return self._in_chunks(weights, images, rows, moments)
        if self.execution.taped_images is None:
            return self._at_once(weights, images, rows, moments, True)
        size = self.execution.chunk_size
        kept = tf.maximum((self.execution.taped_images - taped) // size, 1) * size
        first = self._at_once(weights, images[:kept], rows, moments, True)
        return tf.concat([first, self._recomputed(weights, images[kept:], rows, moments)], 0)

    def activations_per_image(self) -> int:
        """Counts the outputs of one image's convolutions and matrix products, without running."""
        size, rows = self._preprocessing.image_size, self._backbone.film_tables()[0].shape[0]
        direct = Embedder(self._backbone, self._preprocessing, Execution())

        def one_image() -> Tensor:
            image = tf.zeros([1, size, size, 3], tf.uint8)
            moments = self._backbone.running_moments()
            return direct._plain_pass(self._weights(), image, tf.ones([rows]), moments, None, False)

        graph = tf.function(one_image, autograph=False).get_concrete_function().graph
        products = ("Conv2D", "MatMul", "BatchMatMulV2", "Einsum")
        outputs = [op.outputs[0] for op in graph.get_operations() if op.type in products]
        return sum(output.shape.num_elements() for output in outputs)

    def _weights(self) -> list[Tensor]:
        values = (self._replacements.get(w.path, w.value) for w in self._backbone.weights)
        return [tf.convert_to_tensor(value) for value in values]

    def _plain_pass(
        self,
        weights: list[Tensor],
        images: Tensor,
        rows: Rows,
        moments: Moments | None,
        mask: Tensor | None,
        training: bool,
    ) -> tuple[Tensor, Moments]:
        """A pure function of tensors, which is what compiling and recomputing both need."""
        mean, std = (
            tf.constant(self._preprocessing.mean, tf.float32),
            tf.constant(self._preprocessing.std, tf.float32),
        )
        x = (tf.cast(images, tf.float32) - 255 * mean) * (1 / (255 * std))
        x = tf.stop_gradient(x)
        if isinstance(rows, Mapping) and INPUT in rows:
            x = x * rows[INPUT].gamma + rows[INPUT].beta
        x = tf.cast(x, DTYPES[self.execution.precision])
        values = [
            (variable, value if variable.trainable else tf.stop_gradient(value))
            for variable, value in zip(self._backbone.weights, weights, strict=True)
        ]
        context = Context(rows, moments, mask, training, self.execution.for_cpu)
        with keras.StatelessScope(values):
            features = self._backbone(x, context=context)
        return tf.cast(features, tf.float32), context.measured

    def _padded(self, images: Tensor) -> Tensor:
        if not self.execution.pad:
            return images
        extra = -tf.shape(images)[0] % self.execution.chunk_size
        padded = tf.pad(images, [[0, extra], [0, 0], [0, 0], [0, 0]])
        return tf.ensure_shape(padded, [None, *images.shape[1:]])

    def _at_once(
        self, weights: list[Tensor], images: Tensor, rows: Rows, moments: Moments, training: bool
    ) -> Tensor:
        features, _ = self._pass(weights, self._padded(images), rows, moments, None, training)
        return features[: tf.shape(images)[0]]

    def _each_chunk(
        self, images: Tensor, add: Callable[[Any, slice], Any], total: Any, shapes: Any = None
    ) -> Any:
        size = self.execution.chunk_size
        return tf.while_loop(
            lambda start, _: start < tf.shape(images)[0],
            lambda start, total: (start + size, add(total, slice(start, start + size))),
            (tf.constant(0), total),
            shape_invariants=None if shapes is None else (tf.TensorShape([]), shapes),
            parallel_iterations=1,  # Overlapping chunks would undo the bound on memory.
        )[1]

    def _in_chunks(
        self, weights: list[Tensor], images: Tensor, rows: Rows, moments: Moments
    ) -> Tensor:
        def add(done: Tensor, chunk: slice) -> Tensor:
            return tf.concat([done, self._at_once(weights, images[chunk], rows, moments, False)], 0)

        shape = tf.TensorShape([None, self.feature_size])
        return self._each_chunk(images, add, tf.zeros([0, self.feature_size]), shape)

    def _recomputed(
        self, weights: list[Tensor], images: Tensor, rows: Rows, moments: Moments
    ) -> Tensor:
        """Like `_in_chunks`, with exact gradients at the price of a second forward pass."""
        learned = [i for i, variable in enumerate(self._backbone.weights) if variable.trainable]
        inputs = ([weights[i] for i in learned], rows, moments)

        def unpack(flat: Any) -> tuple[list[Tensor], Rows, Moments]:
            values, rows, moments = tf.nest.pack_sequence_as(inputs, flat)
            replaced = dict(zip(learned, values, strict=True))
            return [replaced.get(i, weight) for i, weight in enumerate(weights)], rows, moments

        @tf.custom_gradient
        def embed(*flat: Tensor) -> Any:
            def gradient(d_features: Tensor, variables: Any = None) -> Any:
                def add(totals: list[Tensor], chunk: slice) -> list[Tensor]:
                    with tf.GradientTape(watch_accessed_variables=False) as tape:
                        tape.watch(flat)
                        values, rows, moments = unpack(flat)
                        features = self._at_once(values, images[chunk], rows, moments, True)
                    parts = tape.gradient(features, flat, d_features[chunk], "zero")
                    return [total + part for total, part in zip(totals, parts, strict=True)]

                totals = self._each_chunk(images, add, [tf.zeros_like(x) for x in flat])
                return (totals, [None] * len(variables)) if variables else totals

            values, rows, moments = unpack([tf.stop_gradient(x) for x in flat])
            return self._in_chunks(values, images, rows, moments), gradient

        return embed(*tf.nest.flatten(inputs))
