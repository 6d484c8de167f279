"""The parts of a transformer, for images and for text, with conditional layer normalisation."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.layers import module
from scone_tf.layers.context import Context, EncoderState
from scone_tf.layers.module import Module
from scone_tf.layers.normalization import LayerNorm


def start(rng: np.random.Generator, *shape: int) -> np.ndarray:
    if module.is_expecting():  # Stored values are about to replace it, and drawing takes seconds.
        return np.zeros(shape, np.float32)
    return 0.02 * rng.standard_normal(shape, np.float32)


def gelu(x: Tensor) -> Tensor:
    return (x * 0.5) * (tf.math.erf(x * 0.5**0.5) + 1)  # Faster than `gelu`, which uses erfc.


def gelu_by_tanh(x: Tensor) -> Tensor:
    return tf.nn.gelu(x, approximate=True)


def swiglu(x: Tensor) -> Tensor:
    gate, x = tf.split(x, 2, -1)
    return gate * tf.sigmoid(gate) * x


class Linear(Module):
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
        self.kernel = self.new_weight("kernel", start(rng, self.inputs, self.outputs))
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


class Block(Module):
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
            Linear(f"{name}.{role}", width, width, joins_sum=role == "output")
            for role in ("query", "key", "value", "output")
        ]
        self.expand = Linear(f"{name}.expand", width, expanded)
        self.contract = Linear(f"{name}.contract", hidden, width, joins_sum=True)

    @property
    def denses(self) -> tuple[Linear, ...]:
        return *self.attention, self.expand, self.contract

    def create_weights(self, rows: int, rng: np.random.Generator) -> None:
        for norm in self.norms:
            norm.create_weights(rows)
        for dense in self.denses:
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
        # The softmax ignores the keys' bias and passes on the values'. In 16 bits, both would cost
        # precision. Training keeps the first, so that every weight has a gradient.
        offset = None if context.dtype == tf.float32 else value.bias.value
        values = value.call(y, context=context) if offset is None else value.product(y, context)
        keys = key.call(y, context=context) if context.training else key.product(y, context)
        keys, values = by_head(keys, length), by_head(values, length)
        y = tf.matmul(tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True)), values)
        y = tf.reshape(tf.transpose(y, [0, 2, 1, 3]), [-1, self.width])
        y = output.call(y, context=context, offset=offset)
        x = kept_rows(x) + self.gains[0].value * y

        y = self.expand.call(self.norms[1].call(x, context=context), context=context)
        x += self.gains[1].value * self.contract.call(self.activation(y), context=context)
        return tf.reshape(x, [-1, kept, self.width])

    def stand_in_for(self, other: "Block", tokens: Tensor, context: Context) -> Tensor:
        """Runs this block's one trace on another's weights, on a CPU and without gradients.

        Tracing and optimising each block anew would take a second longer at every start.
        """
        values = [weight.value for weight in other._replaceable()]
        films = [context.state.films[norm.name] for norm in other.norms]
        return self._traced(tokens, values, films, context.dtype)

    def _replaceable(self) -> list[keras.Variable]:
        return [*self.gains, *(weight for x in self.denses for weight in (x.kernel, x.bias))]

    @tf.function(
        autograph=False, reduce_retracing=True, experimental_attributes={"_noinline": True}
    )
    def _traced(self, tokens: Tensor, values: list, films: list, dtype: tf.DType) -> Tensor:
        named = {norm.name: film for norm, film in zip(self.norms, films, strict=True)}
        context = Context(EncoderState(named, {}, {}), for_cpu=True, dtype=dtype)
        with keras.StatelessScope(list(zip(self._replaceable(), values, strict=True))):
            return self.call(tokens, context=context)


class AttentionPool(Module):
    """SigLIP's pooling: one learnt query attends to the tokens, then a feed-forward branch."""

    def __init__(
        self,
        name: str,
        width: int,
        heads: int,
        activation: Callable[[Tensor], Tensor],
        hidden: int,
        epsilon: float,
    ) -> None:
        super().__init__(name)
        self.width, self.heads, self.activation = width, heads, activation
        self.value = Linear(f"{name}.value", width, width, joins_sum=True)
        self.merge = Linear(f"{name}.output", width, width, joins_sum=True)
        self.norm = LayerNorm(f"{name}.norm", width, epsilon)
        self.expand = Linear(f"{name}.expand", width, hidden)
        self.contract = Linear(f"{name}.contract", hidden, width, joins_sum=True)

    def create_weights(self, rows: int, rng: np.random.Generator) -> None:
        # The query is the same for all images, so it is stored times the keys' kernel.
        self.queries = self.new_weight("queries", start(rng, self.width, self.heads))
        self.norm.create_weights(rows)
        for dense in (self.value, self.merge, self.expand, self.contract):
            dense.create_weights(rng)

    def call(self, tokens: Tensor, *, context: Context) -> Tensor:
        """Maps normalised float32 [count, tokens, width] to [count, width]."""
        scores = tf.matmul(tf.reshape(tokens, [-1, self.width]), self.queries.value)
        scores = tf.transpose(tf.reshape(scores, [-1, tokens.shape[1], self.heads]), [0, 2, 1])
        # Averaging before the values' kernel takes a row for each head, and not for each token.
        means = tf.reshape(tf.matmul(tf.nn.softmax(scores), tokens), [-1, self.width])
        values = tf.reshape(self.value.call(means, context=context), [-1, self.heads, self.width])
        of_head = np.eye(self.heads, dtype=np.float32).repeat(self.width // self.heads, 1)
        x = self.merge.call(tf.reduce_sum(values * of_head, 1), context=context)
        y = self.expand.call(self.norm.call(x, context=context), context=context)
        return x + self.contract.call(self.activation(y), context=context)
