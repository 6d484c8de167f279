"""Matching Networks (Vinyals et al., 2016): a query attends to the single examples."""

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import check_choice, check_integer
from scone_tf.heads.base import Head, membership, unit_length
from scone_tf.layers.dense import Dense
from scone_tf.layers.module import register

_TINY = 1e-30
_Memory = tuple[Tensor, Tensor]  # An LSTM's output and its cell, both [count, size].


def _lstm_step(gates: Dense, inputs: Tensor, memory: _Memory) -> _Memory:
    output, cell = memory
    admit, keep, new, show = tf.split(gates.call(tf.concat([inputs, output], 1)), 4, 1)
    cell = tf.sigmoid(keep) * cell + tf.sigmoid(admit) * tf.tanh(new)
    return tf.sigmoid(show) * tf.tanh(cell), cell


def _lstm_outputs(gates: Dense, sequence: Tensor, reverse: bool) -> Tensor:
    """Maps [length, size] to the same."""
    zeros = tf.zeros([1, sequence.shape[1]])
    outputs, _ = tf.scan(
        lambda memory, inputs: _lstm_step(gates, inputs[None], memory),
        sequence,
        (zeros, zeros),
        reverse=reverse,
    )
    return outputs[:, 0]


@register
class MatchingNetworksHead(Head):
    """The log of the attention that a query pays to each class's examples.

    As in easyfsl, only the examples get unit length, so a query's own length sharpens its softmax.

        learner = MetricLearner(head=MatchingNetworksHead(full_context=True))

    Args:
        full_context: The paper's full context embeddings, which need training. A bidirectional
            LSTM runs over the examples, in their order. Another reads them to refine each query.
        reads: How often that LSTM reads. None, as in easyfsl, is once for each example.
    """

    title = "MatchingNet"

    def __init__(self, full_context: bool = False, reads: int | None = 5) -> None:
        super().__init__()
        check_choice("full_context", full_context, (True, False))
        if reads is not None:
            check_integer("reads", reads, 1, 1000)
        self.full_context, self.reads = full_context, reads

    def create_weights(self, feature_size: int, rng: np.random.Generator) -> None:
        if self.full_context:
            self.forwards = Dense("head.forwards", 2 * feature_size, 4 * feature_size, rng)
            self.backwards = Dense("head.backwards", 2 * feature_size, 4 * feature_size, rng)
            self.reader = Dense("head.reader", 3 * feature_size, 4 * feature_size, rng)

    def adapt(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The examples [support, size], and their one-hot labels [support, way]."""
        if self.full_context:
            onwards = _lstm_outputs(self.forwards, features, reverse=False)
            features = features + onwards + _lstm_outputs(self.backwards, features, reverse=True)
        return tf.convert_to_tensor(features), membership(labels)

    def classify(self, state: tuple[Tensor, Tensor], features: Tensor) -> Tensor:
        examples, members = state
        if self.full_context:
            features = self._in_context(tf.convert_to_tensor(features), examples)
        attention = tf.nn.softmax(tf.matmul(features, unit_length(examples), transpose_b=True))
        return tf.math.log(tf.matmul(attention, members) + _TINY)

    def untrained(self) -> Head:
        return MatchingNetworksHead()

    def _in_context(self, queries: Tensor, examples: Tensor) -> Tensor:
        def read(refined: Tensor, cell: Tensor) -> _Memory:
            attention = tf.nn.softmax(tf.matmul(refined, examples, transpose_b=True))
            inputs = tf.concat([queries, tf.matmul(attention, examples)], 1)
            output, cell = _lstm_step(self.reader, inputs, (refined, cell))
            return queries + output, cell

        reads = self.reads or tf.shape(examples)[0]
        start = (queries, tf.zeros_like(queries))
        return tf.while_loop(lambda *_: True, read, start, maximum_iterations=reads)[0]
