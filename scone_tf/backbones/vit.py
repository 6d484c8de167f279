"""DINOv2's vision transformer, with conditional layer normalisation."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from scone_tf.backbones.base import Backbone, Portion
from scone_tf.backbones.views import View, parse, pool
from scone_tf.core import parts
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting, check_choice, check_integer, check_number
from scone_tf.layers.context import Context, EncoderState
from scone_tf.layers.module import MAX_WIDTH, Module, register
from scone_tf.layers.normalization import LayerNorm, standardised


def _start(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return 0.02 * rng.standard_normal(shape, np.float32)


@functools.cache
def _bicubic_weights(old: int, new: int, antialias: bool) -> np.ndarray:
    """PyTorch's bicubic resize of one axis as a matrix [new, old]. No TensorFlow op equals it."""
    sharpness, stretch = (-0.5, max(old / new, 1)) if antialias else (-0.75, 1)
    sources = np.arange(old) if antialias else np.arange(-2, old + 2)
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    gap = np.abs(centres[:, None] - sources) / stretch
    near = ((sharpness + 2) * gap - (sharpness + 3)) * gap**2 + 1
    far = sharpness * (gap - 1) * (gap - 2) ** 2
    weights = np.select([gap < 1, gap < 2], [near, far]) @ np.eye(old)[sources.clip(0, old - 1)]
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _gelu(x: Tensor) -> Tensor:
    return (x * 0.5) * (tf.math.erf(x * 0.5**0.5) + 1)  # Faster than `gelu`, which uses erfc.


def _swiglu(x: Tensor) -> Tensor:
    gate, x = tf.split(x, 2, -1)
    return gate * tf.sigmoid(gate) * x


class _Dense(Module):
    """Maps [rows, inputs] to [rows, outputs], and multiplies in the context's dtype.

    It takes matrices, since only then does oneDNN fuse the bias and a GELU into the product.

    Args:
        joins_sum: Its result is added to the tokens, so it and the bias are float32. A rounded
            bias would shift all tokens alike.
    """

    def __init__(self, name: str, inputs: int, outputs: int, joins_sum: bool = False) -> None:
        super().__init__(name)
        self.inputs, self.outputs, self.joins_sum = inputs, outputs, joins_sum

    def create_weights(self, rng: np.random.Generator) -> None:
        self.kernel = self.new_weight("kernel", _start(rng, self.inputs, self.outputs))
        self.bias = self.new_weight("bias", np.zeros(self.outputs))

    def call(self, x: Tensor, *, context: Context, offset: Tensor | None = None) -> Tensor:
        """Takes `x` plus a float32 `offset` [inputs], which it spares the rounding."""
        product, bias = self.product(x, context), self.bias.value
        if offset is not None:
            bias = bias + tf.squeeze(tf.matmul(tf.expand_dims(offset, 0), self.kernel.value), 0)
        if self.joins_sum:
            product = tf.cast(product, tf.float32)
        return tf.nn.bias_add(product, tf.cast(bias, product.dtype))

    def product(self, x: Tensor, context: Context) -> Tensor:
        return tf.matmul(tf.cast(x, context.dtype), tf.cast(self.kernel.value, context.dtype))


class _Block(Module):
    """Attention and a feed-forward branch, each after a norm and scaled by a gain.

    Args:
        expanded: The channels that `activation` takes. It gives `hidden`.
    """

    def __init__(
        self,
        name: str,
        width: int,
        heads: int,
        expanded: int,
        activation: Callable[[Tensor], Tensor],
        hidden: int,
        epsilon: float,
    ) -> None:
        super().__init__(name)
        self.width, self.heads, self.activation = width, heads, activation
        self.norms = [LayerNorm(f"{name}.norm{i}", width, epsilon) for i in (1, 2)]
        self.attention = [
            _Dense(f"{name}.{role}", width, width, joins_sum=role == "output")
            for role in ("query", "key", "value", "output")
        ]
        self.expand = _Dense(f"{name}.expand", width, expanded)
        self.contract = _Dense(f"{name}.contract", hidden, width, joins_sum=True)

    def create_weights(self, rows: int, rng: np.random.Generator) -> None:
        for norm in self.norms:
            norm.create_weights(rows)
        for dense in (*self.attention, self.expand, self.contract):
            dense.create_weights(rng)
        self.gains = [self.new_weight(f"gain{i}", np.ones(self.width)) for i in (1, 2)]

    def call(self, tokens: Tensor, *, context: Context, first_only: bool = False) -> Tensor:
        """Maps float32 [count, tokens, width] to the same, or to each image's first token.

        The sum of the branches stays in float32: its largest channels would swamp 16 bits.
        """
        length, size = tokens.shape[1], self.width // self.heads
        kept = 1 if first_only else length

        def kept_rows(rows: Tensor) -> Tensor:
            return tf.reshape(rows, [-1, length, self.width])[:, 0] if first_only else rows

        def by_head(rows: Tensor, each: int) -> Tensor:
            return tf.transpose(tf.reshape(rows, [-1, each, self.heads, size]), [0, 2, 1, 3])

        # `call` spares Keras's checks, which would slow tracing.
        query, key, value, output = self.attention
        x = tf.reshape(tokens, [-1, self.width])
        y = tf.cast(self.norms[0].call(x, context=context), context.dtype)
        queries = by_head(query.call(kept_rows(y), context=context) * size**-0.5, kept)
        # The softmax ignores the keys' bias and passes on the values'. Both would cost precision.
        # Training keeps the first, so that every weight has a gradient.
        keys = key.call(y, context=context) if context.training else key.product(y, context)
        keys, values = by_head(keys, length), by_head(value.product(y, context), length)
        y = tf.matmul(tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True)), values)
        y = tf.reshape(tf.transpose(y, [0, 2, 1, 3]), [-1, self.width])
        y = output.call(y, context=context, offset=value.bias.value)
        x = kept_rows(x) + self.gains[0].value * y

        y = self.expand.call(self.norms[1].call(x, context=context), context=context)
        x += self.gains[1].value * self.contract.call(self.activation(y), context=context)
        return tf.reshape(x, [-1, kept, self.width])

    def stand_in_for(self, other: "_Block", tokens: Tensor, context: Context) -> Tensor:
        """Runs this block's one trace on another's weights, on a CPU and without gradients.

        Tracing and optimising each block anew would take a second longer at every start.
        """
        values = [weight.value for weight in other._replaceable()]
        films = [context.state.films[norm.name] for norm in other.norms]
        return self._traced(tokens, values, films, context.dtype)

    def _replaceable(self) -> list[keras.Variable]:
        denses = (*self.attention, self.expand, self.contract)
        return [*self.gains, *(weight for dense in denses for weight in (dense.kernel, dense.bias))]

    @tf.function(
        autograph=False, reduce_retracing=True, experimental_attributes={"_noinline": True}
    )
    def _traced(self, tokens: Tensor, values: list, films: list, dtype: tf.DType) -> Tensor:
        named = {norm.name: film for norm, film in zip(self.norms, films, strict=True)}
        context = Context(EncoderState(named, {}, {}), for_cpu=True, dtype=dtype)
        with keras.StatelessScope(list(zip(self._replaceable(), values, strict=True))):
            return self.call(tokens, context=context)


@register
class ViT(Backbone):
    """A vision transformer up to its normalised class token. The defaults are DINOv2-small's.

        MetricLearner().attach(ViT(width=192, depth=6, heads=3, hidden=768), Preprocessing(112))

    Args:
        width: Channels of a token.
        depth: The number of blocks.
        heads: Of attention.
        hidden: Channels inside a block's feed-forward branch.
        patch_size: In pixels.
        grid: Patches a side that positions are stored for. They are resized to the image's.
        registers: Further tokens that belong to no patch.
        gated: SwiGLU in place of GELU.
        epsilon: Of the layer norms.
        views: In place of the class token, vectors side by side, each named as in 'mean:6' by a
            pooling and a block. Unit vectors are the 'class' token, and the patches' 'mean', their
            mean towards the 'centre', and the log of their 'spread', which tells textures. A
            'blend' adds to the class token the central mean at the same length, or at a share of
            it, as in 'blend:12:0.5'.
    """

    def __init__(
        self,
        width: int = 384,
        depth: int = 12,
        heads: int = 6,
        hidden: int = 1536,
        patch_size: int = 14,
        grid: int = 37,
        registers: int = 0,
        gated: bool = False,
        epsilon: float = 1e-6,
        views: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.width, self.depth, self.heads, self.hidden = width, depth, heads, hidden
        self.patch_size, self.grid, self.registers = patch_size, grid, registers
        self.gated, self.epsilon = gated, epsilon
        check_integer("width", width, 1, MAX_WIDTH)
        check_integer("hidden", hidden, 1, 4 * MAX_WIDTH)
        for name in ("depth", "heads", "patch_size", "grid"):
            check_integer(name, getattr(self, name), 1, 256)
        check_integer("registers", registers, 0, 256)
        check_choice("gated", gated, (True, False))
        check_number("epsilon", epsilon)
        parse(views, depth)
        self.views = tuple(views)
        if width % heads:
            raise BadSetting(f"`width` is {width}. Use a multiple of the {heads} heads.")
        self.patches = _Dense("patches", 3 * patch_size**2, width, joins_sum=True)
        expanded, activation = (2 * hidden, _swiglu) if gated else (hidden, _gelu)
        self.blocks = [
            _Block(f"block{i}", width, heads, expanded, activation, hidden, epsilon)
            for i in range(depth)
        ]
        self.norm = LayerNorm("norm", width, epsilon)

    def create_weights(self, rows: int, rng: np.random.Generator) -> None:
        self.tokens = self.new_weight("tokens", _start(rng, 1 + self.registers, self.width))
        self.positions = self.new_weight("positions", _start(rng, self.grid, self.grid, self.width))
        self.patches.create_weights(rng)
        for block in self.blocks:
            block.create_weights(rows, rng)
        self.norm.create_weights(rows)

    def feature_size(self, image_size: int) -> int:
        if image_size < self.patch_size:
            raise BadSetting(
                f"{image_size} px hold no patch. Use an `image_size` of {self.patch_size} or more."
            )
        return self.width * max(len(self.views), 1)

    def with_views(self, views: Sequence[str]) -> Self:
        """A backbone with other views, on the very weights of this one if it has any."""
        settings: dict[str, Any] = parts.settings(self) | {"views": views}
        described = type(self)(**settings)
        if not self.weights:
            return described
        # Keras cannot forget a layer, so the constructor's own could not be replaced.
        other = type(self).__new__(type(self))
        Backbone.__init__(other)
        for name, value in parts.settings(described).items():
            setattr(other, name, value)
        other.patches, other.blocks, other.norm = self.patches, list(self.blocks), self.norm
        other.tokens, other.positions, other.origin = self.tokens, self.positions, self.origin
        return other

    def call(self, images: Tensor, *, context: Context) -> Tensor:
        return self._features(self.first_tokens(images, context), {}, context, after=0)

    def first_tokens(self, images: Tensor, context: Context) -> Tensor:
        """float32 [count, tokens, width]: the class token, the registers, then the patches."""
        patch, side = self.patch_size, images.shape[1] // self.patch_size
        x = tf.reshape(images[:, : side * patch, : side * patch], [-1, patch, side, patch * 3])
        x = tf.reshape(tf.transpose(x, [0, 2, 1, 3]), [-1, 3 * patch**2])
        x = tf.reshape(self.patches(x, context=context), [-1, side**2, self.width])
        # Only the variant with registers was trained with antialiasing.
        resize = _bicubic_weights(self.grid, side, self.registers > 0)
        positions = tf.matmul(resize, tf.reshape(self.positions.value, [self.grid, -1]))
        positions = tf.matmul(resize, tf.reshape(positions, [side, self.grid, self.width]))
        x += tf.reshape(positions, [side**2, self.width])
        return tf.concat([tf.zeros_like(x[:, :1]) + self.tokens.value, x], 1)

    def each_block(
        self, tokens: Tensor, context: Context, numbers: range, class_only: bool = False
    ) -> Iterator[tuple[int, Tensor]]:
        """Yields each block's number, counted from 1, and its tokens [count, tokens, width].

        Args:
            tokens: What enters the first of these blocks.
            class_only: The last of them gives only the class token, which spares most of its work.
        """
        for number in numbers:
            block, first_only = self.blocks[number - 1], class_only and number == numbers[-1]
            if context.for_cpu and not context.training and not first_only:
                tokens = self.blocks[0].stand_in_for(block, tokens, context)
            else:
                tokens = block(tokens, context=context, first_only=first_only)
            yield number, tokens

    def split(self, cut: int, image_size: int) -> tuple[Portion, Portion]:
        """The first `cut` blocks and the rest, so that tuning the rest runs the first only once.

        Between them pass float32 [count, rows, width]: the tokens, then the views so far.
        """
        early = [view for view in self._views() if view.block <= cut]
        length = 1 + self.registers + (image_size // self.patch_size) ** 2

        def lower(images: Tensor, *, context: Context) -> Tensor:
            tokens = self.first_tokens(images, context)
            pooled: dict[View, Tensor] = {}
            for number, tokens in self.each_block(tokens, context, range(1, cut + 1)):  # noqa: B020
                pooled |= self._pooled(tokens, number, context)
            return tf.concat([tokens, *(pooled[view][:, None] for view in early)], 1)

        def upper(rows: Tensor, *, context: Context) -> Tensor:
            pooled = {view: rows[:, length + row] for row, view in enumerate(early)}
            return self._features(rows[:, :length], pooled, context, after=cut)

        return (
            Portion(lower, (length + len(early), self.width), takes_images=True),
            Portion(upper, (self.feature_size(image_size),), takes_images=False),
        )

    def _views(self) -> list[View]:
        return parse(self.views, self.depth)

    def _features(
        self, tokens: Tensor, pooled: dict[View, Tensor], context: Context, after: int
    ) -> Tensor:
        """From the tokens `after` so many blocks, and the views that those blocks have given."""
        views = self._views()
        last = max(view.block for view in views)
        class_only = not any(view.reads_patches for view in views if view.block == last)
        numbers = range(after + 1, last + 1)
        for number, outputs in self.each_block(tokens, context, numbers, class_only):
            pooled = pooled | self._pooled(outputs, number, context)
        return tf.concat([pooled[view] for view in views], 1)

    def _pooled(self, tokens: Tensor, number: int, context: Context) -> dict[View, Tensor]:
        """The views of one block."""
        views = [view for view in self._views() if view.block == number]
        if not views:
            return {}
        class_token, patches = standardised(tokens[:, 0], self.epsilon), None
        if any(view.reads_patches for view in views):
            patches = standardised(tokens[:, 1 + self.registers :], self.epsilon)
        final, is_last = context.state.films[self.norm.name], number == self.depth
        return {view: pool(view, class_token, patches, final, is_last) for view in views}
