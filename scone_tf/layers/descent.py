"""Optimisers as pure functions, for steps that are taken inside an episode.

Keras's optimisers keep variables, which a traced function cannot make anew for each episode. The
constants here are PyTorch's, with which the methods were published.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from scone_tf.core.episode import Tensor

Values = dict[str, Any]  # Nests of float32 tensors, by the name of their group.


class Progress(NamedTuple):
    """The steps taken, int32 [], the values, and the rule's two running averages of each."""

    taken: Tensor
    values: Values
    first: Values
    second: Values


def momentum(gradient: Tensor, first: Tensor, second: Tensor, number: Tensor) -> tuple[Tensor, ...]:
    first = 0.9 * first + gradient
    return first, first, second


def adam(gradient: Tensor, first: Tensor, second: Tensor, number: Tensor) -> tuple[Tensor, ...]:
    first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * tf.square(gradient)
    return first / (1 - 0.9**number) / _root_mean_square(second, number), first, second


def nadam(gradient: Tensor, first: Tensor, second: Tensor, number: Tensor) -> tuple[Tensor, ...]:
    first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * tf.square(gradient)
    momenta = 0.9 * (1 - 0.5 * 0.96 ** (0.004 * tf.range(1, number + 2)))  # Up to the next step's.
    of_gradient = (1 - momenta[-2]) / (1 - tf.reduce_prod(momenta[:-1]))
    of_average = momenta[-1] / (1 - tf.reduce_prod(momenta))
    ahead = of_gradient * gradient + of_average * first
    return ahead / _root_mean_square(second, number), first, second


def adadelta(gradient: Tensor, moves: Tensor, second: Tensor, number: Tensor) -> tuple[Tensor, ...]:
    second = 0.9 * second + 0.1 * tf.square(gradient)
    direction = tf.sqrt((moves + 1e-6) / (second + 1e-6)) * gradient
    return direction, 0.9 * moves + 0.1 * tf.square(direction), second


def _root_mean_square(second: Tensor, number: Tensor) -> Tensor:
    return tf.sqrt(second / (1 - 0.999**number)) + 1e-8


def step(
    progress: Progress,
    loss: Callable[[Values], Tensor],
    rule: Callable[..., tuple[Tensor, ...]],
    rates: Mapping[str, Tensor],
) -> Progress:
    """Takes one step down `loss`, with a rate for each group of values.

    A `rule` maps a gradient, two running averages and the step's number, from 1, to a direction
    and the next averages.
    """
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(progress.values)
        found = loss(progress.values)
    gradients = tape.gradient(found, progress.values, unconnected_gradients="zero")
    after = Progress(progress.taken + 1, {}, {}, {})
    number = tf.cast(after.taken, tf.float32)
    for group, nest in progress.values.items():
        flat = [tf.nest.flatten(each[group]) for each in (*progress[1:], gradients)]
        columns: tuple[list[Tensor], ...] = ([], [], [])
        for value, first, second, gradient in zip(*flat, strict=True):
            direction, *averages = rule(gradient, first, second, number)
            for column, x in zip(
                columns, (value - rates[group] * direction, *averages), strict=True
            ):
                column.append(tf.ensure_shape(x, value.shape))
        for target, column in zip(after[1:], columns, strict=True):
            target[group] = tf.nest.pack_sequence_as(nest, column)
    return after


def begin(start: Values) -> Progress:
    start = tf.nest.map_structure(tf.stop_gradient, start)
    zeros = tf.nest.map_structure(tf.zeros_like, start)
    return Progress(tf.constant(0), start, zeros, zeros)


def repeat(one_step: Callable[[Progress], Progress], start: Values, steps: Tensor) -> Values:
    """The values after so many steps. No gradient passes through them to the start."""
    (end,) = tf.while_loop(
        lambda progress: progress.taken < steps,
        lambda progress: (one_step(progress),),
        (begin(start),),
        parallel_iterations=1,
    )
    return tf.nest.map_structure(tf.stop_gradient, end.values)
