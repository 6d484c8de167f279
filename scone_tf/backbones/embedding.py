"""Runs a backbone on any number of images, in bounded memory and a few fixed shapes."""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from scone_tf.backbones import recomputing
from scone_tf.backbones.base import Backbone, Portion
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import InputError, suggestion
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.layers.context import INPUT, Context, EncoderState, Moments

DTYPES = {"float32": tf.float32, "mixed_bfloat16": tf.bfloat16, "mixed_float16": tf.float16}
_PRODUCTS = ("Conv2D", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2", "Einsum")


@dataclasses.dataclass(frozen=True)
class Execution:
    """How the arithmetic is carried out. Only `precision` changes results beyond rounding.

    Whoever traces a learner says how it shall run. Outside any `scope`, it runs as `PLAIN`.

        embed = Execution("mixed_bfloat16").trace(learner.embed)

    Attributes:
        precision: A key of `DTYPES`.
        chunk_size: Images per pass, wherever images do not depend on each other.
        taped_images: Most images whose activations are kept for the backward pass; the rest are
            computed again, a chunk at a time. None keeps all.
        pad: Pad each pass to a multiple of `chunk_size`, so that few shapes get compiled and tuned.
        xla: Compile the backbone, and in training as much of the step as has fixed shapes.
        for_cpu: Take the routes that are faster on a CPU, such as Winograd's convolution.
        by_segments: Where images are normalised together, keep only the inputs of the backbone's
            segments for the backward pass. It takes effect only with `taped_images`.
        one_pass: The caller keeps to `chunk_size` when it takes no gradients. That spares a loop,
            which takes long to trace.
    """

    precision: str = "float32"
    chunk_size: int = 128
    taped_images: int | None = None
    pad: bool = False
    xla: bool = False
    for_cpu: bool = False
    by_segments: bool = False
    one_pass: bool = False

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Applies to the learners that this thread calls inside, and to those calls' gradients."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def trace(self, function: Callable[..., Any], signature: Any = None, **options: Any) -> Any:
        """A `tf.function` that is traced in this scope, wherever it is called."""

        def scoped(*arguments: Any) -> Any:
            with self.scope():
                return function(*arguments)

        return tf.function(scoped, input_signature=signature, autograph=False, **options)

    def padded(self, images: Tensor) -> Tensor:
        """Adds zeros to [count, ...] up to a multiple of the chunk size, if `pad` is set."""
        if not self.pad:
            return images
        extra = -tf.shape(images)[0] % self.chunk_size
        padded = tf.pad(images, [[0, extra]] + [[0, 0]] * (len(images.shape) - 1))
        return tf.ensure_shape(padded, [None, *images.shape[1:]])


PLAIN = Execution()
_current = contextvars.ContextVar("execution", default=PLAIN)


def current_execution() -> Execution:
    return _current.get()


class PaddedImages(NamedTuple):
    """Images for one training pass of a fixed shape.

    Attributes:
        images: uint8 [rows, size, size, 3].
        mask: float32 [rows], 0 for padding.
    """

    images: Tensor
    mask: Tensor


class Embedder:
    """Maps uint8 images [count, size, size, 3] to float32 features [count, feature_size].

    Its execution is fixed, since a backward pass may be traced after the scope has ended.

    Args:
        portion: Runs in place of the whole backbone.
    """

    def __init__(
        self,
        backbone: Backbone,
        preprocessing: Preprocessing,
        execution: Execution,
        portion: Portion | None = None,
    ) -> None:
        self._backbone, self._preprocessing, self.execution = backbone, preprocessing, execution
        self.feature_size = backbone.feature_size(preprocessing.image_size)
        self._portion = portion or Portion(backbone, (self.feature_size,), takes_images=True)
        self._compiled_pass = tf.function(self._plain_pass, jit_compile=True, autograph=False)

    def __call__(
        self, state: EncoderState, images: Tensor, training: bool = False, taped: Tensor = 0
    ) -> tuple[Tensor, Moments]:
        """Returns the features, and the moments that batch norm has used.

        With moments in `state`, each image is embedded on its own. Without, the images are
        normalised together, and so pass as one whatever their number.

        Args:
            images: A tensor, or `PaddedImages`.
            taped: How many images already use the budget of `Execution.taped_images`.
        """
        features, moments = self._unprojected(state, images, training, taped)
        return (tf.matmul(features, state.projection) if state.projects else features), moments

    def _unprojected(
        self, state: EncoderState, images: Tensor, training: bool, taped: Tensor
    ) -> tuple[Tensor, Moments]:
        if isinstance(images, PaddedImages):
            pixels = self._checked(images.images)
            return self._pass(*self._with_weights(state), pixels, images.mask, training)
        if self._portion.takes_images:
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
        rest = recomputing.recomputed_in_chunks(
            lambda state, chunk: self._at_once(state, frozen, chunk, False),
            lambda state, chunk: self._at_once(state, frozen, chunk, True),
            state, images[kept:], size, tf.TensorSpec(self._portion.shape),
        )  # fmt: skip
        return tf.concat([first, rest], 0), state.moments

    @functools.cached_property
    def activations_per_image(self) -> int:
        """Counts the outputs of one image's convolutions and matrix products, without running."""
        backbone, size = self._backbone, self._preprocessing.image_size

        def one_image() -> Tensor:
            films = backbone.modulations(tf.ones([backbone.rows]))
            state = EncoderState(films, backbone.running_moments(), {})
            image = tf.zeros([1, size, size, 3], tf.uint8)
            return Embedder(backbone, self._preprocessing, PLAIN)(state, image)[0]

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

    @property
    def _pass(self) -> Callable[..., tuple[Tensor, Moments]]:
        # Inside a compiled step, a function of its own would hide which results go unused.
        if self.execution.xla and tf.__internal__.get_enclosing_xla_context() is None:
            return self._compiled_pass
        return self._plain_pass

    def _plain_pass(
        self,
        state: EncoderState,
        frozen: dict[str, Tensor],
        x: Tensor,
        mask: Tensor | None,
        training: bool,
        segment: int | None = None,
    ) -> tuple[Tensor, Moments]:
        """Runs the backbone or one segment of it. Compiling and recomputing need it to be pure."""
        if self._portion.takes_images and segment in (None, 0):
            x = self._standardised(x, state)
        values = tf.nest.map_structure(tf.stop_gradient, frozen) | state.weights
        pairs = [(weight, values[weight.path]) for weight in self._backbone.replaceable_weights()]
        dtype = DTYPES[self.execution.precision]
        context = Context(state, mask, training, self.execution.for_cpu, dtype)
        with keras.StatelessScope(pairs):
            if segment is None:
                x = tf.cast(self._portion.function(x, context=context), tf.float32)
            else:
                x = self._backbone.segments()[segment](x, context=context)
        return x, context.measured

    def _standardised(self, images: Tensor, state: EncoderState) -> Tensor:
        x = tf.cast(images, tf.float32)
        if not self._backbone.takes_pixels:
            mean = tf.constant(self._preprocessing.mean, tf.float32)
            std = tf.constant(self._preprocessing.std, tf.float32)
            x = (x - 255 * mean) * (1 / (255 * std))
        x = tf.stop_gradient(x)
        if INPUT in state.films:
            x = x * state.films[INPUT].gamma + state.films[INPUT].beta
        return tf.cast(x, DTYPES[self.execution.precision])

    def _with_mask(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        if not self.execution.pad:
            return images, None
        padded = self.execution.padded(images)
        # Floats, since a GPU would send an int32 comparison to the host.
        ones = tf.ones(tf.shape(images)[:1])
        return padded, tf.pad(ones, [[0, tf.shape(padded)[0] - tf.shape(images)[0]]])

    def _together(
        self, state: EncoderState, frozen: dict[str, Tensor], images: Tensor, training: bool
    ) -> tuple[Tensor, Moments]:
        saves_memory = training and self.execution.by_segments and self.execution.taped_images
        is_task_norm = any(film.is_task_norm for film in state.films.values())
        if saves_memory and self._backbone.segments() and not is_task_norm:
            features, moments = self._by_segments(state, frozen, images)
        else:
            features, moments = self._pass(state, frozen, *self._with_mask(images), training)
        return features[: tf.shape(images)[0]], moments

    def _by_segments(
        self, state: EncoderState, frozen: dict[str, Tensor], images: Tensor
    ) -> tuple[Tensor, Moments]:
        x, moments = self._first_segment(state, frozen, images)
        x, mask = self._with_mask(x)

        def run(segment: int, state: EncoderState, x: Tensor) -> tuple[Tensor, Moments]:
            return self._pass(state, frozen, x, mask, True, segment)

        for segment in range(1, len(self._backbone.segments())):
            x, measured = recomputing.recomputed(functools.partial(run, segment), state, x)
            moments |= measured
        return tf.cast(x, tf.float32), moments

    def _first_segment(
        self, state: EncoderState, frozen: dict[str, Tensor], images: Tensor
    ) -> tuple[Tensor, Moments]:
        """Its maps are the largest, so it runs in chunks: for its moments, and then with them."""

        def measure(state: EncoderState, chunk: Tensor) -> Tensor:
            """The chunk's mean and variance for each of its images: [count, 2, channels]."""
            moments = self._pass(state, frozen, *self._with_mask(chunk), True, 0)[1][name]
            return tf.ones([tf.shape(chunk)[0], 1, 1]) * tf.stack(moments)

        def apply(state: EncoderState, chunk: Tensor) -> Tensor:
            maps, _ = self._pass(state, frozen, self.execution.padded(chunk), None, True, 0)
            return maps[: tf.shape(chunk)[0]]

        # Only the shapes of this are used, so a graph does not run it.
        example, measured = self._plain_pass(state, frozen, images[:1], None, False, 0)
        ((name, (example_mean, _)),) = measured.items()
        size, row = self.execution.chunk_size, tf.TensorSpec([2, *example_mean.shape])
        rows = recomputing.recomputed_in_chunks(measure, measure, state, images, size, row)
        # Without `keepdims`, the gradient of a mean makes the host wait for a GPU.
        mean = tf.reduce_mean(rows[:, 0], 0, keepdims=True)
        variance = tf.reduce_mean(rows[:, 1] + tf.square(rows[:, 0] - mean), 0, keepdims=True)
        moments = {name: (mean[0], variance[0])}
        state = state._replace(moments=moments)
        row = tf.TensorSpec(example.shape[1:], example.dtype)
        maps = recomputing.recomputed_in_chunks(apply, apply, state, images, size, row)
        return maps, dict(moments)

    def _at_once(
        self, state: EncoderState, frozen: dict[str, Tensor], images: Tensor, training: bool
    ) -> Tensor:
        features, _ = self._pass(state, frozen, self.execution.padded(images), None, training)
        return features[: tf.shape(images)[0]]

    def _in_chunks(self, state: EncoderState, frozen: dict[str, Tensor], images: Tensor) -> Tensor:
        # A LiteRT file takes one image, and is better off without a loop.
        if self.execution.one_pass or images.shape[0] == 1:
            return self._at_once(state, frozen, images, False)
        return recomputing.in_chunks(
            lambda state, chunk: self._at_once(state, frozen, chunk, False),
            state, images, self.execution.chunk_size, tf.TensorSpec(self._portion.shape),
        )  # fmt: skip
