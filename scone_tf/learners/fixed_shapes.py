"""A learner's objective on inputs of a few fixed shapes, which XLA can compile as a whole.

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
from scone_tf.heads.base import unit_length
from scone_tf.heads.centroid import CosineHead, EuclideanHead
from scone_tf.layers.context import EncoderState, Moments
from scone_tf.learners.base import Learner, Objective
from scone_tf.learners.classifier import Classifier
from scone_tf.learners.episodic import MOMENTUM
from scone_tf.learners.metric import MetricLearner
from scone_tf.learners.statistics import Statistics

_WAY_MULTIPLE = 64  # Meta-Dataset's episodes have at most 50 classes, and so share one shape.


class FixedShapes(NamedTuple):
    """`objective(pad(data))` equals the learner's `objective(data)`."""

    pad: Callable[[Any], Any]
    objective: Callable[[Any], Objective]


class PaddedEpisode(NamedTuple):
    """An episode whose sizes are multiples of the chunk size.

    Attributes:
        images: uint8 [rows, size, size, 3] for each pass through the backbone: either the support
            and the queries together, or first one and then the other.
        support: float32 [rows of the first pass, classes], 1 for a support image's class.
        query: float32 [rows of the last pass, classes], 1 for a query's class.
    """

    images: tuple[Tensor, ...]
    support: Tensor
    query: Tensor


def fixed_shapes(learner: Learner, execution: Execution) -> FixedShapes | None:
    """None where the objective has shapes that padding cannot fix, or must run in chunks."""
    if type(learner) is Classifier:
        return FixedShapes(lambda batch: batch, learner.objective)
    if (
        type(learner) is MetricLearner
        and type(learner.head) in (CosineHead, EuclideanHead)
        and parts.is_ours(type(learner.conditioning))
        and execution.taped_images is None
    ):
        pad = functools.partial(_pad, learner, execution)
        return FixedShapes(pad, functools.partial(_objective, learner))
    return None


def _uses_running_moments(learner: MetricLearner) -> bool:
    return learner.statistics.uses_running(training=True) or not learner.backbone.batch_norms()


def _pad(learner: MetricLearner, execution: Execution, episode: Episode) -> PaddedEpisode:
    way = tf.reduce_max(episode.support_labels) + 1
    classes = way + -way % _WAY_MULTIPLE

    def members(labels: Tensor, first_row: Tensor, images: Tensor) -> Tensor:
        after = tf.shape(images)[0] - first_row - tf.size(labels)
        return tf.pad(tf.one_hot(labels, classes), [[first_row, after], [0, 0]])

    sets, first_query = [episode.support_images, episode.query_images], 0
    if _uses_running_moments(learner) or learner.statistics is Statistics.RUNNING_JOINT:
        sets, first_query = [tf.concat(sets, 0)], tf.size(episode.support_labels)
    images = tuple(map(execution.padded, sets))
    support = members(episode.support_labels, 0, images[0])
    return PaddedEpisode(images, support, members(episode.query_labels, first_query, images[-1]))


def _embed(
    learner: MetricLearner, episode: PaddedEpisode, row_weights: Tensor
) -> tuple[Tensor, Tensor, Moments]:
    """The features of the first pass and of the last, and the moments that the last measured."""
    embed, backbone = learner.embedder.masked, learner.backbone
    running = backbone.running_moments() if _uses_running_moments(learner) else {}
    state = EncoderState(backbone.modulations(row_weights), running, {})
    is_support, is_query = tf.reduce_sum(episode.support, 1), tf.reduce_sum(episode.query, 1)
    if len(episode.images) == 1:
        features, moments = embed(state, episode.images[0], is_support + is_query)
        return features, features, moments
    support, moments = embed(state, episode.images[0], is_support)
    if not learner.statistics.queries_use_their_own(training=True):
        state = state._replace(moments=moments)
    return support, *embed(state, episode.images[1], is_query)


def _objective(learner: MetricLearner, episode: PaddedEpisode) -> Objective:
    shots = tf.reduce_sum(episode.support, 0)  # [classes], 0 for padding.
    row_weights = learner.conditioning(shots, training=True)
    support, query, moments = _embed(learner, episode, row_weights)

    # A class that is only padding gets the mean of all, which keeps its logits of the usual size.
    members = tf.where(shots > 0, episode.support, tf.reduce_sum(episode.support, 1, keepdims=True))
    means = tf.matmul(members / tf.reduce_sum(members, 0), support, transpose_a=True)
    state = unit_length(means) if isinstance(learner.head, CosineHead) else means
    logits = learner.head.classify(state, query)
    logits = tf.where(shots > 0, logits, -1e30)

    queries = tf.reduce_sum(episode.query)
    loss = -tf.reduce_sum(episode.query * tf.nn.log_softmax(logits)) / queries
    chosen = tf.one_hot(tf.argmax(logits, 1), tf.shape(logits)[1])
    accuracy = tf.reduce_sum(episode.query * chosen) / queries
    extra_loss = 0.0
    if learner.penalised_rows == "mixed":
        penalties = (film.penalty(row_weights) for film in learner.backbone.films())
        extra_loss = learner.film_penalty * sum(penalties)
    running = learner.running_variables()
    values = learner.backbone.running_values(moments, MOMENTUM) if running else ()
    return Objective(loss, accuracy, extra_loss, values)
