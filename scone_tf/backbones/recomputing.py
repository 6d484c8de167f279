"""Saves memory by computing activations again in the backward pass. Gradients stay exact.

The functions given here must be pure, and take all that needs a gradient as arguments. Their
results have no second derivative.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from scone_tf.core.episode import Tensor

# Maps a nest of tensors and images [count, ...] to one row for each image.
RowFunction = Callable[[Any, Tensor], Tensor]


def _each_chunk(
    images: Tensor, size: int, add: Callable[[Any, slice], Any], total: Any, shapes: Any = None
) -> Any:
    return tf.while_loop(
        lambda start, _: start < tf.shape(images)[0],
        lambda start, total: (start + size, add(total, slice(start, start + size))),
        (tf.constant(0), total),
        shape_invariants=None if shapes is None else (tf.TensorShape([]), shapes),
        parallel_iterations=1,  # Overlapping chunks would undo the bound on memory.
    )[1]


def in_chunks(
    function: RowFunction, state: Any, images: Tensor, size: int, row: tf.TensorSpec
) -> Tensor:
    """Applies `function` to `size` images at a time. `row` describes its result for one image."""

    def add(done: Tensor, chunk: slice) -> Tensor:
        return tf.concat([done, function(state, images[chunk])], 0)

    empty = tf.zeros([0, *row.shape], row.dtype)
    return _each_chunk(images, size, add, empty, tf.TensorShape([None, *row.shape]))


def recomputed_in_chunks(
    forward: RowFunction,
    again: RowFunction,
    state: Any,
    images: Tensor,
    size: int,
    row: tf.TensorSpec,
) -> Tensor:
    """Like `in_chunks`, with gradients for `state`. Only one chunk's activations exist at a time.

    Args:
        again: Gives the values of `forward`, by the route that suits the backward pass.
    """

    @tf.custom_gradient
    def compute(*flat: Tensor) -> Any:
        def gradient(d_rows: Tensor, variables: Any = None) -> Any:
            def add(totals: list[Tensor], chunk: slice) -> list[Tensor]:
                with tf.GradientTape(watch_accessed_variables=False) as tape:
                    tape.watch(flat)
                    rows = again(tf.nest.pack_sequence_as(state, flat), images[chunk])
                parts = tape.gradient(rows, flat, d_rows[chunk])
                return [
                    total if part is None else total + part
                    for total, part in zip(totals, parts, strict=True)
                ]

            totals = _each_chunk(images, size, add, [tf.zeros_like(x) for x in flat])
            return (totals, [None] * len(variables)) if variables else totals

        stopped = tf.nest.pack_sequence_as(state, [tf.stop_gradient(x) for x in flat])
        return in_chunks(forward, stopped, images, size, row), gradient

    return compute(*tf.nest.flatten(state))


def recomputed(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function` on nests of float tensors, and keeps only those for the backward pass."""
    structure = []

    @tf.custom_gradient
    def compute(*flat: Tensor) -> Any:
        def gradient(*d_results: Tensor, variables: Any = None) -> Any:
            # Or the second pass would run early, or be merged with the first.
            with tf.control_dependencies(d_results):
                late = [tf.identity(x) for x in flat]
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(late)
                results = tf.nest.flatten(function(*tf.nest.pack_sequence_as(arguments, late)))
            parts = tape.gradient(results, late, list(d_results))
            # Or the layers before would begin while this one still holds its activations.
            with tf.control_dependencies([part for part in parts if part is not None]):
                parts = [None if part is None else tf.identity(part) for part in parts]
            return (parts, [None] * len(variables)) if variables else parts

        stopped = tf.nest.pack_sequence_as(arguments, [tf.stop_gradient(x) for x in flat])
        structure.append(function(*stopped))
        return tf.nest.flatten(structure[0]), gradient

    results = compute(*tf.nest.flatten(arguments))
    return tf.nest.pack_sequence_as(structure[0], tf.nest.flatten(results))
