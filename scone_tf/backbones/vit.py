"""The vision transformer of DINOv2 and of SigLIP, with conditional layer normalisation."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from scone_tf.backbones import transformer
from scone_tf.backbones.base import Backbone, Portion
from scone_tf.backbones.transformer import AttentionPool, Block, Linear, start
from scone_tf.backbones.views import View, parse, pool
from scone_tf.core import parts
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting, check_choice, check_integer, check_number
from scone_tf.layers.context import Context
from scone_tf.layers.module import MAX_WIDTH, register
from scone_tf.layers.normalization import LayerNorm, standardised

# Before the names of each family's layers, so that one model can hold both.
_PREFIXES = {"dinov2": "", "siglip": "siglip."}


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
        family: 'siglip' has GELU by tanh and no class token. Attention pools its last block's
            patches, which gives what the views call that block's class token.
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
        family: str = "dinov2",
    ) -> None:
        check_choice("family", family, tuple(_PREFIXES))
        prefix = _PREFIXES[family]
        super().__init__(f"{prefix}backbone")
        self.family = family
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
        early = [x for x in parse(views, depth) if x.reads_class and x.block < depth]
        if family == "siglip" and (early or registers or gated):
            raise BadSetting(
                "SigLIP has no registers, no gates, and a class token only after its last block. "
                "Leave such settings out."
            )
        self.views = tuple(views)
        if width % heads:
            raise BadSetting(f"`width` is {width}. Use a multiple of the {heads} heads.")
        self.patches = Linear(f"{prefix}patches", 3 * patch_size**2, width, joins_sum=True)
        activation = transformer.gelu_by_tanh if family == "siglip" else transformer.gelu
        expanded, activation = (2 * hidden, transformer.swiglu) if gated else (hidden, activation)
        self.blocks = [
            Block(f"{prefix}block{i}", width, heads, expanded, activation, hidden, epsilon)
            for i in range(depth)
        ]
        self.norm = LayerNorm(f"{prefix}norm", width, epsilon)
        self.pooling = None
        if family == "siglip":
            self.pooling = AttentionPool(f"{prefix}pool", width, heads, activation, hidden, epsilon)

    @property
    def title(self) -> str:
        return "SigLIP" if self.pooling else super().title

    def create_weights(self, rows: int, rng: np.random.Generator) -> None:
        self.tokens = None
        if not self.pooling:
            self.tokens = self.new_weight("tokens", start(rng, self._leading, self.width))
        self.positions = self.new_weight("positions", start(rng, self.grid, self.grid, self.width))
        self.patches.create_weights(rng)
        for block in self.blocks:
            block.create_weights(rows, rng)
        self.norm.create_weights(rows)
        if self.pooling:
            self.pooling.create_weights(rows, rng)

    def text_channels(self, image_size: int) -> slice | None:
        wanted = View("class", self.depth), View("blend", self.depth, 0.0)
        places = [place for place, view in enumerate(self._views()) if view in wanted]
        if not (self.pooling and places):
            return None
        return slice(places[0] * self.width, (places[0] + 1) * self.width)

    def feature_size(self, image_size: int) -> int:
        if image_size < self.patch_size:
            raise BadSetting(
                f"{image_size} px hold no patch. Use an `image_size` of {self.patch_size} or more."
            )
        return self.width * max(len(self.views), 1)

    def int8_kernels(self) -> list[keras.Variable]:
        """Those of the blocks. Rounding SigLIP's pooling too would add fifteen times the error."""
        return [dense.kernel for block in self.blocks for dense in block.denses]

    def with_views(self, views: Sequence[str]) -> Self:
        """A backbone with other views, on the very weights of this one if it has any."""
        settings: dict[str, Any] = parts.settings(self) | {"views": views}
        described = type(self)(**settings)
        if not self.weights:
            return described
        # Keras cannot forget a layer, so the constructor's own could not be replaced.
        other = type(self).__new__(type(self))
        Backbone.__init__(other, self.name)
        for name, value in parts.settings(described).items():
            setattr(other, name, value)
        other.patches, other.blocks, other.norm = self.patches, list(self.blocks), self.norm
        other.tokens, other.positions, other.origin = self.tokens, self.positions, self.origin
        other.pooling = self.pooling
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
        if self.tokens is None:
            return x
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
        length = self._leading + (image_size // self.patch_size) ** 2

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

    @property
    def _leading(self) -> int:
        """How many tokens come before the patches."""
        return 0 if self.pooling else 1 + self.registers

    def _views(self) -> list[View]:
        return parse(self.views, self.depth)

    def _features(
        self, tokens: Tensor, pooled: dict[View, Tensor], context: Context, after: int
    ) -> Tensor:
        """From the tokens `after` so many blocks, and the views that those blocks have given."""
        views = self._views()
        last = max(view.block for view in views)
        class_only = not (self.pooling or any(x.reads_patches for x in views if x.block == last))
        numbers = range(after + 1, last + 1)
        for number, outputs in self.each_block(tokens, context, numbers, class_only):
            pooled = pooled | self._pooled(outputs, number, context)
        return tf.concat([pooled[view] for view in views], 1)

    def _pooled(self, tokens: Tensor, number: int, context: Context) -> dict[View, Tensor]:
        """The views of one block."""
        views = [view for view in self._views() if view.block == number]
        if not views:
            return {}
        final, is_last = context.state.films[self.norm.name], number == self.depth
        class_token = patches = None
        if self.pooling or any(view.reads_patches for view in views):
            patches = standardised(tokens[:, self._leading :], self.epsilon)
        if not self.pooling:
            class_token = standardised(tokens[:, 0], self.epsilon) * final.gamma + final.beta
        elif any(view.reads_class for view in views):
            class_token = self.pooling(patches * final.gamma + final.beta, context=context)
        return {view: pool(view, class_token, patches, final, is_last) for view in views}
