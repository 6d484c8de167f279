"""DINOv2's vision transformer, with conditional layer normalisation."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from scone_tf.backbones import views as pooling
from scone_tf.backbones.base import Backbone
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting, check_choice, check_integer, check_number
from scone_tf.core.patches import bicubic_weights
from scone_tf.layers.context import Context
from scone_tf.layers.module import MAX_WIDTH, Module, register
from scone_tf.layers.normalization import LayerNorm, standardised


def _start(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return 0.02 * rng.standard_normal(shape, np.float32)


class _Dense(Module):
    def __init__(self, name: str, inputs: int, outputs: int) -> None:
        super().__init__(name)
        self.inputs, self.outputs = inputs, outputs

    def create_weights(self, rng: np.random.Generator) -> None:
        self.kernel = self.new_weight("kernel", _start(rng, self.inputs, self.outputs))
        self.bias = self.new_weight("bias", np.zeros(self.outputs))

    def call(self, x: Tensor) -> Tensor:
        """Maps [count, tokens, inputs] to [count, tokens, outputs]."""
        kernel, bias = (tf.cast(weight.value, x.dtype) for weight in (self.kernel, self.bias))
        product = tf.matmul(tf.reshape(x, [-1, self.inputs]), kernel)
        # Reshaping first keeps oneDNN from fusing the two into a kernel that is a fifth slower.
        return tf.nn.bias_add(tf.reshape(product, [-1, x.shape[1], self.outputs]), bias)


class _Block(Module):
    def __init__(
        self, name: str, width: int, heads: int, hidden: int, gated: bool, epsilon: float
    ) -> None:
        super().__init__(name)
        self.width, self.heads, self.gated = width, heads, gated
        self.norms = [LayerNorm(f"{name}.norm{i}", width, epsilon) for i in (1, 2)]
        self.attention = [
            _Dense(f"{name}.{role}", width, width) for role in ("query", "key", "value", "output")
        ]
        self.expand = _Dense(f"{name}.expand", width, hidden * (2 if gated else 1))
        self.contract = _Dense(f"{name}.contract", hidden, width)

    def create_weights(self, rows: int, rng: np.random.Generator) -> None:
        for norm in self.norms:
            norm.create_weights(rows)
        for dense in (*self.attention, self.expand, self.contract):
            dense.create_weights(rng)
        self.gains = [self.new_weight(f"gain{i}", np.ones(self.width)) for i in (1, 2)]

    def call(self, x: Tensor, *, context: Context, kept: int, compute: str) -> Tensor:
        """Maps float32 [count, tokens, width] to each image's first `kept` tokens.

        The sum of the branches stays in float32: its largest channels would swamp 16 bits.
        """
        size = self.width // self.heads

        def by_head(y: Tensor) -> Tensor:
            return tf.transpose(tf.reshape(y, [-1, y.shape[1], self.heads, size]), [0, 2, 1, 3])

        query, key, value, output = self.attention
        y = tf.cast(self.norms[0](x, context=context), compute)
        queries = by_head(query(y[:, :kept]) * size**-0.5)
        attention = tf.nn.softmax(tf.matmul(queries, by_head(key(y)), transpose_b=True))
        y = tf.transpose(tf.matmul(attention, by_head(value(y))), [0, 2, 1, 3])
        y = output(tf.reshape(y, [-1, kept, self.width]))
        x = x[:, :kept] + self.gains[0].value * tf.cast(y, tf.float32)

        y = self.expand(tf.cast(self.norms[1](x, context=context), compute))
        if self.gated:
            gate, y = tf.split(y, 2, -1)
            y = gate * tf.sigmoid(gate) * y
        else:
            y = (y * 0.5) * (tf.math.erf(y * 0.5**0.5) + 1)  # Faster than `gelu`, which uses erfc.
        return x + self.gains[1].value * tf.cast(self.contract(y), tf.float32)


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
        patch_weight: Above 0, the features also hold the central patches.
        views: In place of those features, unit vectors side by side, each named as in 'mean:6'
            by a pooling and a block. The poolings are the 'class' token, and the patches' 'mean',
            their mean towards the 'centre', and their 'spread'.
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
        patch_weight: float = 0.0,
        views: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.width, self.depth, self.heads, self.hidden = width, depth, heads, hidden
        self.patch_size, self.grid, self.registers = patch_size, grid, registers
        self.gated, self.epsilon, self.patch_weight = gated, epsilon, patch_weight
        check_integer("width", width, 1, MAX_WIDTH)
        check_integer("hidden", hidden, 1, 4 * MAX_WIDTH)
        for name in ("depth", "heads", "patch_size", "grid"):
            check_integer(name, getattr(self, name), 1, 256)
        check_integer("registers", registers, 0, 256)
        check_choice("gated", gated, (True, False))
        check_number("epsilon", epsilon)
        check_number("patch_weight", patch_weight)
        pooling.parse(views, depth)
        self.views = tuple(views)
        if width % heads:
            raise BadSetting(f"`width` is {width}. Use a multiple of the {heads} heads.")
        self.patches = _Dense("patches", 3 * patch_size**2, width)
        self.blocks = [
            _Block(f"block{i}", width, heads, hidden, gated, epsilon) for i in range(depth)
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

    def call(self, images: Tensor, *, context: Context) -> Tensor:
        return self._upper(self._embed(images), context, 0, images.dtype.name)

    def outputs(self, images: Tensor, context: Context, class_only: bool = False) -> Tensor:
        """The last layer's normalised tokens, float32 [count, tokens, width]."""
        return self._last_tokens(self._embed(images), context, 0, images.dtype.name, class_only)

    def _lower(self, images: Tensor, context: Context, blocks: int) -> Tensor:
        """float32 [count, rows, width]: the tokens after so many blocks, then the views so far."""
        x, found = self._with_views(self._embed(images), context, range(blocks), images.dtype.name)
        return tf.concat([x, *(found[view][:, None] for view in self._views_up_to(blocks))], 1)

    def _upper(self, rows: Tensor, context: Context, start: int, compute: str) -> Tensor:
        """The features, from what `_lower` gives after `start` blocks."""
        if not self.views:
            tokens = self._last_tokens(rows, context, start, compute, not self.patch_weight)
            if not self.patch_weight:
                return tokens[:, 0]
            return pooling.pool(tokens[:, 0], tokens[:, 1 + self.registers :], self.patch_weight)
        early = self._views_up_to(start)
        count = rows.shape[1] - len(early)
        _, found = self._with_views(rows[:, :count], context, range(start, self.depth), compute)
        found |= {view: rows[:, count + row] for row, view in enumerate(early)}
        return tf.concat([found[view] for view in pooling.parse(self.views, self.depth)], 1)

    def _views_up_to(self, number: int) -> list[tuple[str, int]]:
        return [view for view in pooling.parse(self.views, self.depth) if view[1] <= number]

    def _last_tokens(
        self, x: Tensor, context: Context, start: int, compute: str, class_only: bool
    ) -> Tensor:
        for block in self.blocks[start:]:
            kept = 1 if class_only and block is self.blocks[-1] else x.shape[1]
            x = block(x, context=context, kept=kept, compute=compute)
        return self.norm(x, context=context)

    def _with_views(
        self, x: Tensor, context: Context, positions: range, compute: str
    ) -> tuple[Tensor, dict[tuple[str, int], Tensor]]:
        """The tokens after the blocks at `positions`, and the views of those blocks."""
        wanted, found = pooling.parse(self.views, self.depth), {}
        for number in (position + 1 for position in positions):
            x = self.blocks[number - 1](x, context=context, kept=x.shape[1], compute=compute)
            if not (kinds := [kind for kind, at in wanted if at == number]):
                continue
            tokens = standardised(x, self.epsilon)
            gamma, beta, _ = context.state.films[self.norm.name]
            for kind in kinds:
                # The final norm's scale and offset suit class tokens and the last block alone.
                final = kind == "class" or (number == self.depth and kind != "spread")
                own = tokens * gamma + beta if final else tokens
                found[kind, number] = pooling.view(kind, own[:, 0], own[:, 1 + self.registers :])
        return x, found

    def _embed(self, images: Tensor) -> Tensor:
        """float32 [count, tokens, width]: the class token, the registers, then the patches."""
        patch, side = self.patch_size, images.shape[1] // self.patch_size
        x = tf.reshape(images[:, : side * patch, : side * patch], [-1, patch, side, patch * 3])
        x = self.patches(tf.reshape(tf.transpose(x, [0, 2, 1, 3]), [-1, side**2, 3 * patch**2]))
        # Only the variant with registers was trained with antialiasing.
        resize = bicubic_weights(self.grid, side, self.registers > 0)
        positions = tf.matmul(resize, tf.reshape(self.positions.value, [self.grid, -1]))
        positions = tf.matmul(resize, tf.reshape(positions, [side, self.grid, self.width]))
        x = tf.cast(x, tf.float32) + tf.reshape(positions, [side**2, self.width])
        return tf.concat([tf.zeros_like(x[:, :1]) + self.tokens.value, x], 1)
