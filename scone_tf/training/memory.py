"""Makes sure at the start that the largest episode fits the device."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.backbones.embedding import Execution
from scone_tf.core.episode import Episode
from scone_tf.core.errors import InputError
from scone_tf.devices.hardware import Hardware, floor_power_of_two
from scone_tf.devices.replicas import Replicas, is_out_of_memory
from scone_tf.learners.episodic import EpisodicLearner
from scone_tf.learners.fixed_shapes import fixed_shapes
from scone_tf.system.console import log


def blank_episode(way: int, support: int, query: int, size: int) -> Episode:
    def labelled(count: int) -> tuple[tf.Tensor, tf.Tensor]:
        labels = np.sort(np.arange(count, dtype=np.int32) % way)
        return tf.zeros([count, size, size, 3], tf.uint8), tf.constant(labels)

    records = tf.zeros([support], tf.int32), tf.zeros([query], tf.int32)
    return Episode(*labelled(support), *labelled(query), tf.range(way), *records, tf.constant(0))


def _try_gradients(learner: EpisodicLearner, execution: Execution, episode: Episode) -> None:
    """Takes the route that `Step` will, since a compiled one needs other amounts of memory."""
    fixed = fixed_shapes(learner, execution) if execution.xla else None

    def gradient_norm(data: Any) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = (fixed or learner).objective(data).loss
        return tf.linalg.global_norm(tape.gradient(loss, learner.trainable_weights))

    traced = execution.trace(gradient_norm, jit_compile=fixed is not None)
    traced(fixed.pad(episode) if fixed else episode).numpy()


def _normalised_together(learner: EpisodicLearner, largest: tuple[int, int, int]) -> int:
    """The most images whose activations must be kept at once, since they share their moments."""
    if learner.statistics.uses_running(training=True):
        return 0
    if learner.statistics.queries_use_their_own(training=True):
        return largest[1] + largest[2]
    return largest[1]


def fit_to_memory(
    learner: EpisodicLearner,
    hardware: Hardware,
    replicas: Replicas,
    largest: tuple[int, int, int],
    trial: bool | None = None,
) -> Execution:
    """The execution for episodes of up to `largest`: (way, support, query).

    Args:
        trial: Run that episode, keeping fewer activations until it fits. By default on a GPU only:
            a CPU that runs out of memory gets its process killed, with nothing to catch.
    """
    images = largest[1] + largest[2]
    together = _normalised_together(learner, largest)
    execution = hardware.execution(learner.embedder, replicas, images, together)
    if trial is None:
        trial = replicas.on_gpu
    while trial:
        episode = blank_episode(*largest, learner.preprocessing.image_size)
        try:
            _try_gradients(learner, learner.constrain(execution), episode)
            break
        except tf.errors.OpError as error:
            if not is_out_of_memory(error):
                raise
            taped = (execution.taped_images or images) // 2
            if taped < 4:
                raise InputError(
                    f"The largest episode ({images} images) does not fit the device. Lower "
                    "`EpisodeConfig.max_support` or `image_size`, or use frozen statistics."
                ) from None
            chunk = min(execution.chunk_size, floor_power_of_two(taped))
            execution = dataclasses.replace(
                execution, taped_images=taped, chunk_size=chunk, by_segments=together > taped
            )
    return learner.constrain(execution)


def log_memory(execution: Execution, largest: tuple[int, int, int]) -> None:
    taped = execution.taped_images
    beyond = f"; beyond {taped}, activations are recomputed to save memory" if taped else ""
    log.info("Episodes have up to %d images%s.", largest[1] + largest[2], beyond)
