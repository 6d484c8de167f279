"""Pads a learner's data to a few fixed shapes, on which XLA can compile its objective as a whole.

XLA compiles anew for each shape, and for each value that a shape depends on. So an episode's images
are padded, and its labels become matrices whose padding belongs to no class.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from scone_tf.backbones.embedding import Execution
from scone_tf.core import parts
from scone_tf.core.episode import Episode, Tensor
from scone_tf.learners.base import Learner, Objective
from scone_tf.learners.episodic import EpisodicLearner, PaddedEpisode

_WAY_MULTIPLE = 64  # Meta-Dataset's episodes have at most 50 classes, and so share one shape.


class FixedShapes(NamedTuple):
    """The learner's own `objective`, which gives the same for `data` and for `pad(data)`."""

    pad: Callable[[Any], Any]
    objective: Callable[[Any], Objective]


def fixed_shapes(learner: Learner, execution: Execution) -> FixedShapes | None:
    """None where the objective has shapes that padding cannot fix, or must run in chunks."""
    if not parts.declares(learner, "takes_fixed_shapes"):
        return None
    if not isinstance(learner, EpisodicLearner):  # Batches have one shape already.
        return FixedShapes(lambda batch: batch, learner.objective)
    if (
        parts.declares(learner.head, "takes_fixed_shapes")
        and parts.is_ours(type(learner.conditioning))
        and execution.taped_images is None
    ):
        return FixedShapes(functools.partial(_pad, learner, execution), learner.objective)
    return None


def _pad(learner: EpisodicLearner, execution: Execution, episode: Episode) -> PaddedEpisode:
    way = tf.reduce_max(episode.support_labels) + 1
    classes = way + -way % _WAY_MULTIPLE

    def members(labels: Tensor, first_row: Tensor, images: Tensor) -> Tensor:
        after = tf.shape(images)[0] - first_row - tf.size(labels)
        return tf.pad(tf.one_hot(labels, classes), [[first_row, after], [0, 0]])

    if learner.embeds_both_sets_at_once(training=True):
        both = execution.padded(tf.concat([episode.support_images, episode.query_images], 0))
        support = members(episode.support_labels, 0, both)
        query = members(episode.query_labels, tf.size(episode.support_labels), both)
        return PaddedEpisode(both, support, (), query)
    support_images = execution.padded(episode.support_images)
    query_images = execution.padded(episode.query_images)
    return PaddedEpisode(
        support_images,
        members(episode.support_labels, 0, support_images),
        query_images,
        members(episode.query_labels, 0, query_images),
    )
