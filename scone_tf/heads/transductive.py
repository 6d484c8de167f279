"""What the heads that read all queries together have in common."""

from typing import NamedTuple

import tensorflow as tf

from scone_tf.core.episode import Episode, Tensor
from scone_tf.heads.base import Head, unit_length
from scone_tf.heads.centroid import class_means, cosine_logits


class Examples(NamedTuple):
    """Unit `features` [support, size], their `labels` [support], and their `means` [way, size]."""

    features: Tensor
    labels: Tensor
    means: Tensor


def centred(examples: Examples, queries: Tensor) -> tuple[Examples, Tensor]:
    """Both as unit vectors again, from the mean of the class means.

    That stands in for the training set's mean, which public weights do not come with. The queries'
    own mean would sit on whichever class makes up most of a pile.
    """
    centre = tf.reduce_mean(examples.means, 0)
    features = unit_length(examples.features - centre)
    moved = Examples(features, examples.labels, class_means(features, examples.labels))
    return moved, unit_length(queries - centre)


class TransductiveHead(Head):
    """Keeps the examples, since all its work needs the queries. It has no weights."""

    transductive = True

    def adapt(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return unit_length(features), tf.convert_to_tensor(labels)

    def classify(self, state: tuple[Tensor, Tensor], features: Tensor) -> Tensor:
        return self.infer(Examples(*state, class_means(*state)), unit_length(features))

    def infer(self, examples: Examples, queries: Tensor) -> Tensor:
        """Maps unit features [query, size] to logits [query, way]."""
        raise NotImplementedError

    def training_logits(
        self, support: Tensor, query: Tensor, episode: Episode
    ) -> tuple[Tensor, Tensor]:
        return cosine_logits(support, episode.support_labels, query), 0.0
