"""FEAT (Ye et al., 2020): prototypes that attend to each other."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from keras import ops

from scone_tf.core.episode import Episode, Tensor
from scone_tf.core.errors import check_number
from scone_tf.heads.base import Head, cross_entropy
from scone_tf.heads.centroid import EuclideanHead, class_means, squared_distances
from scone_tf.layers.module import register

_Dropout = Callable[[Tensor, float], Tensor]


def _seeded_dropout(episode: Episode) -> _Dropout:
    """Its masks follow from the episode's records, so that a resumed run meets the same."""
    drawn = (episode.class_ids, episode.support_records, episode.query_records)
    with tf.device("CPU"):  # The host needs the seeds, and would have to wait for a GPU.
        ids = tf.cast(tf.concat(drawn, 0), tf.int64)
        seed = tf.reduce_sum(ids * (tf.range(tf.size(ids, tf.int64)) * 7919 + 1) ** 2)
        seeds = iter([tf.stack([seed, use]) for use in range(8)])

    def dropout(x: Tensor, rate: float) -> Tensor:
        noise = tf.random.stateless_uniform(tf.shape(x), next(seeds))
        return tf.where(noise < rate, 0.0, x / (1 - rate))

    return dropout


@register
class FeatHead(Head):
    """Passes the prototypes through one layer of self-attention. Queries stay as they are.

        learner = MetricLearner(head=FeatHead(temperature=64.0))

    Args:
        temperature: Divides the squared distances.
        contrastive_weight: The weight of a further training loss, in which each class's support
            and query features are transformed together and then averaged.
        contrastive_temperature: Divides that loss's squared distances.
        rate_multiplier: The attention's learning rate, over the backbone's.
        attention_dropout: The share of the attention weights that training drops.
        output_dropout: The share of the attention's outputs that training drops.
    """

    title = "FEAT"

    def __init__(
        self,
        temperature: float = 64.0,
        contrastive_weight: float = 1.0,
        contrastive_temperature: float = 16.0,
        rate_multiplier: float = 10.0,
        attention_dropout: float = 0.1,
        output_dropout: float = 0.5,
    ) -> None:
        super().__init__()
        check_number("temperature", temperature, 1e-12)
        check_number("contrastive_weight", contrastive_weight)
        check_number("contrastive_temperature", contrastive_temperature, 1e-12)
        check_number("rate_multiplier", rate_multiplier)
        check_number("attention_dropout", attention_dropout, 0, 0.99)
        check_number("output_dropout", output_dropout, 0, 0.99)
        self.temperature, self.rate_multiplier = temperature, rate_multiplier
        self.contrastive_weight = contrastive_weight
        self.contrastive_temperature = contrastive_temperature
        self.attention_dropout, self.output_dropout = attention_dropout, output_dropout

    def create_weights(self, feature_size: int, rng: np.random.Generator) -> None:
        # The projections to queries, keys and values, and of the output.
        start = rng.normal(0, feature_size**-0.5, (4, feature_size, feature_size))
        self.kernel = self.new_weight("kernel", start)
        self.bias = self.new_weight("bias", np.zeros(feature_size))
        self.gamma = self.new_weight("norm_scale", np.ones(feature_size))
        self.beta = self.new_weight("norm_offset", np.zeros(feature_size))

    def adapt(self, features: Tensor, labels: Tensor) -> Tensor:
        return self._transform(class_means(features, labels), True, lambda x, _: x)

    def classify(self, state: Tensor, features: Tensor) -> Tensor:
        return -squared_distances(features, state) / self.temperature

    def training_logits(
        self, support: Tensor, query: Tensor, episode: Episode
    ) -> tuple[Tensor, Tensor]:
        dropout = _seeded_dropout(episode)
        prototypes = self._transform(class_means(support, episode.support_labels), True, dropout)
        features = ops.concatenate([support, query])
        labels = ops.concatenate([episode.support_labels, episode.query_labels])
        centres = class_means(self._transform(features, labels[:, None] == labels, dropout), labels)
        logits = -squared_distances(features, centres) / self.contrastive_temperature
        contrastive = self.contrastive_weight * cross_entropy(logits, labels)
        return self.classify(prototypes, query), contrastive

    def untrained(self) -> Head:
        return EuclideanHead()

    def _transform(self, x: Tensor, attends: Tensor, dropout: _Dropout) -> Tensor:
        """Maps [count, size] to the same. `attends`, bool [count, count], separates the sets."""
        *inputs, output = ops.unstack(self.kernel.value)
        queries, keys, values = (ops.matmul(x, kernel) for kernel in inputs)
        scores = ops.matmul(queries, ops.transpose(keys)) / np.sqrt(x.shape[1])
        attention = dropout(ops.softmax(tf.where(attends, scores, -1e30)), self.attention_dropout)
        change = ops.matmul(ops.matmul(attention, values), output) + self.bias.value
        y = x + dropout(change, self.output_dropout)
        y -= ops.mean(y, 1, keepdims=True)
        y *= ops.rsqrt(ops.mean(ops.square(y), 1, keepdims=True) + 1e-5)
        return y * self.gamma.value + self.beta.value
