"""Our extension: a ridge regression that weighs several views of an image for each task."""

from typing import Protocol

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting, check_integer
from scone_tf.heads.base import Head, unit_length
from scone_tf.heads.whitened import solve_ridge
from scone_tf.layers.conditioning import ShotConditioning
from scone_tf.layers.module import register

_EVIDENCE_EXAMPLES = 512  # The evidence costs their cube, and more would change it little.
_EVIDENCE_PER_CLASS = 5
# Each table's value before training. The tables hold what is added to these.
_STARTS = {
    "ridge": -1.0,  # The logarithm of the regularisation.
    "trust": 1.0,  # How far the support's evidence moves the views' weights.
    "spread_power": 0.0,  # How much a view gains by telling the examples apart at all.
    "balance": 0.5,  # From 0 to 1: how far a class of few examples is made up for.
    "length_power": 0.0,  # How far the classes' weight vectors get one length.
    "temperature": 2.0,  # The logarithm of the factor on the logits.
    "way_power": 0.3,  # How that factor grows with the number of classes.
}


def evidence_sample(labels: Tensor, shots: Tensor) -> Tensor:
    """The positions of at most `_EVIDENCE_EXAMPLES` examples, several of each class taken."""
    order = tf.argsort(labels, stable=True)
    starts = tf.gather(tf.cumsum(shots, exclusive=True), tf.gather(labels, order))
    ranks = tf.range(tf.size(labels)) - starts
    most = tf.maximum(_EVIDENCE_EXAMPLES // tf.size(shots), _EVIDENCE_PER_CLASS)
    return tf.boolean_mask(order, ranks < most)[:_EVIDENCE_EXAMPLES]


class Scatter(Protocol):
    """All that the head needs to know of the examples' features.

    Attributes:
        mean: [size].
        squares: [size], the sum of the features' squares.
        centred_squares: [size], the same around the mean.
    """

    mean: Tensor
    squares: Tensor
    centred_squares: Tensor

    def centred(self, positions: Tensor) -> Tensor:
        """Some examples' features less the mean, [len(positions), size]."""

    def regress(self, factors: Tensor, class_weights: Tensor, ridge: Tensor) -> Tensor:
        """[way, size]: from the centred features times `factors` to the weighted one-hot labels."""


class _ScatterOfExamples:
    def __init__(self, features: Tensor, labels: Tensor) -> None:
        self.mean = tf.reduce_mean(features, 0)
        self._centred, self._labels = features - self.mean, labels
        self.squares = tf.reduce_sum(tf.square(features), 0)
        self.centred_squares = tf.reduce_sum(tf.square(self._centred), 0)

    def centred(self, positions: Tensor) -> Tensor:
        return tf.gather(self._centred, positions)

    def regress(self, factors: Tensor, class_weights: Tensor, ridge: Tensor) -> Tensor:
        scaled = self._centred * factors
        sums = tf.math.unsorted_segment_sum(scaled, self._labels, tf.size(class_weights))
        return solve_ridge(sums * (class_weights[:, None] / ridge), scaled * ridge**-0.5)


@register
class ViewRidgeHead(Head):
    """Weighs the views by a prior that depends on the shots, and by the support's evidence.

    Early blocks help on textures and hurt on species, and the support can tell which. How far it
    may overrule the prior, like all else here, is mixed from tables by the shots, as in SCONE.

        learner = MetricLearner(head=ViewRidgeHead(views=2))
        backbone = ViT(views=["class:12", "mean:6"])

    Args:
        views: How many unit vectors lie side by side in the features, as `ViT.views` gives them.
            The first should be the last block's class token.
        conditioning: Mixes the tables' rows by the shots. The default has one row.
    """

    title = "View ridge"

    def __init__(self, views: int = 1, conditioning: ShotConditioning | None = None) -> None:
        super().__init__()
        check_integer("views", views, 1, 64)
        self.views, self.conditioning = views, conditioning or ShotConditioning()
        if not isinstance(self.conditioning, ShotConditioning):
            raise BadSetting("`ViewRidgeHead.conditioning` takes @ShotConditioning().")

    def create_weights(self, feature_size: int, rng: np.random.Generator) -> None:
        if feature_size % self.views:
            raise BadSetting(
                f"{feature_size} features do not divide into {self.views} views. Set `views` to "
                "the number of the backbone's."
            )
        self.conditioning.create_weights()
        rows = self.conditioning.rows
        self.settings_table = self.new_weight("settings", np.zeros((rows, len(_STARTS))))
        self.prior = self.new_weight("prior", np.zeros((rows, self.views)))
        self.prior_slope = self.new_weight("prior_slope", np.zeros((rows, self.views)))

    def adapt(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The kernel [size, way] and the bias [way]. Nothing here is as large as count × way."""
        return self.adapt_to_scatter(_ScatterOfExamples(features, labels), labels)

    def adapt_to_scatter(self, scatter: Scatter, labels: Tensor) -> tuple[Tensor, Tensor]:
        """As `adapt`, for a caller that keeps the scatter up to date while examples change."""
        shots = tf.math.bincount(tf.cast(labels, tf.int32))
        row_weights = self.conditioning(shots)
        mixed = tf.tensordot(row_weights, self.settings_table.value, 1)
        given = {name: start + mixed[i] for i, (name, start) in enumerate(_STARTS.items())}
        ridge, counts = tf.exp(given["ridge"]), tf.cast(shots, tf.float32)
        class_weights = (counts / tf.reduce_mean(counts)) ** -given["balance"]

        size = scatter.mean.shape[0]
        spreads = self._by_view(scatter.centred_squares) / tf.maximum(tf.reduce_sum(counts) - 1, 1)
        lengths = self._by_view(scatter.squares) / tf.reduce_sum(counts) + 1e-12
        spreads += 1e-6 * lengths
        log_spreads = tf.math.log(spreads / lengths)
        # Where the class token tells the examples far apart, it is usually the best view.
        prior = self.prior.value + self.prior_slope.value * (log_spreads[0] + 1)
        scores = tf.tensordot(row_weights, prior, 1) + given["spread_power"] * log_spreads

        sample = evidence_sample(tf.cast(labels, tf.int32), shots)
        scaled = scatter.centred(sample) * self._factors(scores, spreads, size)
        evidence = self._evidence(scaled, tf.gather(labels, sample), class_weights, ridge)
        factors = self._factors(scores + given["trust"] * evidence, spreads, size)

        kernel = scatter.regress(factors, class_weights, ridge)
        sizes = tf.reduce_sum(tf.square(kernel), 1, keepdims=True) + 1e-12
        kernel *= (sizes / tf.reduce_mean(sizes)) ** -given["length_power"]
        way = tf.cast(tf.size(shots), tf.float32)
        scale = tf.exp(given["temperature"]) * (way / 10) ** given["way_power"]
        kernel = tf.transpose(scale * kernel * factors)
        return kernel, -tf.linalg.matvec(kernel, scatter.mean, transpose_a=True)

    def classify(self, state: tuple[Tensor, Tensor], features: Tensor) -> Tensor:
        return tf.matmul(features, state[0]) + state[1]

    def comparable(self, features: Tensor) -> Tensor:
        """The sum of the first two views: by default the class token and the central patches."""
        return unit_length(tf.add_n(tf.split(features, self.views, axis=1)[:2]))

    def _by_view(self, values: Tensor) -> Tensor:
        """Sums [size] to [views]."""
        return tf.reduce_sum(tf.reshape(values, [self.views, -1]), 1)

    def _factors(self, scores: Tensor, spreads: Tensor, size: int) -> Tensor:
        """[size]: gives each view the share softmax(`scores`) of the examples' variance."""
        shares = tf.exp(tf.nn.log_softmax(scores) / 2) * tf.math.rsqrt(spreads)
        return tf.repeat(shares, size // self.views)

    def _evidence(
        self, scaled: Tensor, labels: Tensor, class_weights: Tensor, ridge: Tensor
    ) -> Tensor:
        """[views]: the logarithm of one fixed-point step on the marginal likelihood.

        Read the regression as a Gaussian process. A view should weigh more where the part of the
        labels that it explains exceeds the degrees of freedom that it uses (MacKay, 1992).
        """
        scaled -= tf.reduce_mean(scaled, 0)
        classes, positions = tf.unique(labels)
        targets = tf.one_hot(positions, tf.size(classes)) * tf.gather(class_weights, classes)
        gram = tf.matmul(scaled, scaled, transpose_b=True)
        solved = tf.matmul(tf.linalg.inv(gram + ridge * tf.eye(tf.size(labels))), scaled)
        weights = tf.matmul(targets, solved, transpose_a=True)
        explained = self._by_view(tf.reduce_sum(tf.square(weights), 0))
        freedom = self._by_view(tf.reduce_sum(scaled * solved, 0))
        return tf.math.log(explained + 1e-20) - tf.math.log(freedom + 1e-20)
