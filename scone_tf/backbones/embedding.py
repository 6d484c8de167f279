"""Runs a backbone on any number of images, in bounded memory and a few fixed shapes."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from scone_tf.backbones.base import Backbone
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import InputError, suggestion
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.layers.context import INPUT, Context, EncoderState, Moments

DTYPES = {"float32": tf.float32, "mixed_bfloat16": tf.bfloat16, "mixed_float16": tf.float16}
_PRODUCTS = ("Conv2D", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2", "Einsum")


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
        if not backbone.follows_precision:
            execution = dataclasses.replace(execution, precision="float32")
        self._backbone, self._preprocessing, self.execution = backbone, preprocessing, execution
        self.feature_size = backbone.feature_size(preprocessing.image_size)
        self._pass: Callable[..., tuple[Tensor, Moments]] = self._plain_pass
        if execution.xla:
            self._pass = tf.function(self._plain_pass, jit_compile=True, autograph=False)

    def __call__(
        self, state: EncoderState, images: Tensor, training: bool = False, taped: Tensor = 0
    ) -> tuple[Tensor, Moments]:
        """Returns the features, and the moments that batch norm has used.

        With moments in `state`, each image is embedded on its own. Without, the images are
        normalised together, and so pass as one whatever their number.

        Args:
            taped: How many images already use the budget of `Execution.taped_images`.
        """
        images = self._checked(images)
        state, frozen = self._with_weights(state)
        if self._backbone.batch_norms() and not state.moments:
            return self._together(state, frozen, images, training)
        if not training:
            return self._in_chunks(state, frozen, images), state.moments
        if self.execution.taped_images is None:
            return self._at_once(state, frozen, images, True), state.moments
        size = self.execution.chunk_size
        kept = tf.maximum((self.execution.taped_images - taped) // size, 1) * size
        first = self._at_once(state, frozen, images[:kept], True)
        return tf.concat([first, self._recomputed(state, frozen, images[kept:])], 0), state.moments

    def activations_per_image(self) -> int:
        """Counts the outputs of one image's convolutions and matrix products, without running."""
        backbone, size = self._backbone, self._preprocessing.image_size

        def one_image() -> Tensor:
            films = backbone.modulations(tf.ones([backbone.rows]))
            state = EncoderState(films, backbone.running_moments(), {})
            image = tf.zeros([1, size, size, 3], tf.uint8)
            return Embedder(backbone, self._preprocessing, Execution())(state, image)[0]

        graph = tf.function(one_image, autograph=False).get_concrete_function().graph
        outputs = [op.outputs[0] for op in graph.get_operations() if op.type in _PRODUCTS]
        return max(sum(output.shape.num_elements() or 0 for output in outputs), size * size * 3)

    def _checked(self, images: Tensor) -> Tensor:
        images, size = tf.convert_to_tensor(images), self._preprocessing.image_size
        if images.dtype != tf.uint8:
            raise InputError(
                f"The images are {images.dtype.name}, but a learner takes uint8 and standardises "
                "them itself. Pass normalize=False to `data.episodes`."
            )
        if not images.shape.is_compatible_with([None, size, size, 3]):
            raise InputError(
                f"The images have shape {images.shape}, but this learner takes (count, {size}, "
                f"{size}, 3). Pass preprocessing=learner.preprocessing to `data.episodes`."
            )
        return images

    def _with_weights(self, state: EncoderState) -> tuple[EncoderState, dict[str, Tensor]]:
        """Adds the trainable weights to the replaced ones. Also returns the frozen rest."""
        own = {weight.path: weight for weight in self._backbone.replaceable_weights()}
        for path in state.weights.keys() - own.keys():
            raise InputError(
                f"`EncoderState.weights` has {path!r}, which is no weight of the backbone. FiLM "
                f"values and moments have fields of their own.{suggestion(path, own)}"
            )
        learned = {path: weight.value for path, weight in own.items() if weight.trainable}
        learned |= state.weights
        frozen = {path: weight.value for path, weight in own.items() if path not in learned}
        state = EncoderState(dict(state.films), dict(state.moments), learned)
        return tf.nest.map_structure(tf.convert_to_tensor, (state, frozen))

    def _plain_pass(
        self,
        state: EncoderState,
        frozen: dict[str, Tensor],
        images: Tensor,
        mask: Tensor | None,
        training: bool,
    ) -> tuple[Tensor, Moments]:
        """A pure function of tensors, which is what compiling and recomputing both need."""
        x = tf.cast(images, tf.float32)
        if not self._backbone.takes_pixels:
            mean = tf.constant(self._preprocessing.mean, tf.float32)
            std = tf.constant(self._preprocessing.std, tf.float32)
            x = (x - 255 * mean) * (1 / (255 * std))
        x = tf.stop_gradient(x)
        if INPUT in state.films:
            x = x * state.films[INPUT].gamma + state.films[INPUT].beta
        x = tf.cast(x, DTYPES[self.execution.precision])
        values = tf.nest.map_structure(tf.stop_gradient, frozen) | state.weights
        pairs = [(weight, values[weight.path]) for weight in self._backbone.replaceable_weights()]
        context = Context(state, mask, training, self.execution.for_cpu)
        with keras.StatelessScope(pairs):
            features = self._backbone(x, context=context)
        return tf.cast(features, tf.float32), context.measured

    def _padded(self, images: Tensor) -> Tensor:
        if not self.execution.pad:
            return images
        extra = -tf.shape(images)[0] % self.execution.chunk_size
        padded = tf.pad(images, [[0, extra], [0, 0], [0, 0], [0, 0]])
        return tf.ensure_shape(padded, [None, *images.shape[1:]])

    def _together(
        self, state: EncoderState, frozen: dict[str, Tensor], images: Tensor, training: bool
    ) -> tuple[Tensor, Moments]:
        count, padded, mask = tf.shape(images)[0], self._padded(images), None
        if self.execution.pad:
            mask = tf.sequence_mask(count, tf.shape(padded)[0], tf.float32)
        features, moments = self._pass(state, frozen, padded, mask, training)
        return features[:count], moments

    def _at_once(
        self, state: EncoderState, frozen: dict[str, Tensor], images: Tensor, training: bool
    ) -> Tensor:
        features, _ = self._pass(state, frozen, self._padded(images), None, training)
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

    def _in_chunks(self, state: EncoderState, frozen: dict[str, Tensor], images: Tensor) -> Tensor:
        if images.shape[0] == 1:  # As in a LiteRT file, which is better off without a loop.
            return self._at_once(state, frozen, images, False)

        def add(done: Tensor, chunk: slice) -> Tensor:
            return tf.concat([done, self._at_once(state, frozen, images[chunk], False)], 0)

        shape = tf.TensorShape([None, self.feature_size])
        return self._each_chunk(images, add, tf.zeros([0, self.feature_size]), shape)

    def _recomputed(self, state: EncoderState, frozen: dict[str, Tensor], images: Tensor) -> Tensor:
        """Like `_in_chunks`, with exact gradients at the price of a second forward pass."""

        @tf.custom_gradient
        def embed(*flat: Tensor) -> Any:
            def gradient(d_features: Tensor, variables: Any = None) -> Any:
                def add(totals: list[Tensor], chunk: slice) -> list[Tensor]:
                    with tf.GradientTape(watch_accessed_variables=False) as tape:
                        tape.watch(flat)
                        watched = tf.nest.pack_sequence_as(state, flat)
                        features = self._at_once(watched, frozen, images[chunk], True)
                    parts = tape.gradient(features, flat, d_features[chunk], "zero")
                    return [total + part for total, part in zip(totals, parts, strict=True)]

                totals = self._each_chunk(images, add, [tf.zeros_like(x) for x in flat])
                return (totals, [None] * len(variables)) if variables else totals

            stopped = tf.nest.pack_sequence_as(state, [tf.stop_gradient(x) for x in flat])
            return self._in_chunks(stopped, frozen, images), gradient

        return embed(*tf.nest.flatten(state))
