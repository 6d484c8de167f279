"""PT-MAP (Hu, Gripon and Pateux, 2021): optimal transport deals the queries out to the classes."""

import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import check_choice, check_integer, check_number
from scone_tf.heads.base import membership, unit_length
from scone_tf.heads.centroid import class_means, squared_distances
from scone_tf.heads.transductive import Examples, TransductiveHead, centred
from scone_tf.layers.module import register

_MOST_ROUNDS, _ROUNDS_AT_ONCE, _TOLERANCE = 1000, 20, 1e-6


@tf.function(input_signature=[tf.TensorSpec([None, None])], autograph=False)
def _balanced(logits: Tensor) -> Tensor:
    """Offsets each class's logits [query, way], so that all classes get an equal share.

    This is Sinkhorn's algorithm. A round on logarithms, which cannot underflow, alternates with
    several on plain factors, which are far cheaper.
    """
    count, way = tf.unstack(tf.cast(tf.shape(logits), tf.float64))

    def some_rounds(logits: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        excess = tf.reduce_logsumexp(tf.nn.log_softmax(logits), 0) - tf.math.log(count / way)
        shares, factors = tf.nn.softmax(logits - excess), tf.ones_like(excess)[:, None]
        for _ in range(_ROUNDS_AT_ONCE - 1):
            of_queries = tf.math.reciprocal(tf.matmul(shares, factors))
            factors = (count / way) / tf.matmul(shares, of_queries, transpose_a=True)
        return logits - excess + tf.math.log(factors[:, 0]), tf.reduce_max(tf.abs(excess))

    balanced, _ = tf.while_loop(
        lambda _, change: (change > _TOLERANCE) & (count > 0),
        some_rounds,
        (tf.cast(logits, tf.float64), tf.ones([], tf.float64)),
        maximum_iterations=_MOST_ROUNDS // _ROUNDS_AT_ONCE,
    )
    return tf.cast(balanced, tf.float32)


@register
class PtMapHead(TransductiveHead):
    """Takes a root of the features, and moves the class means towards the queries dealt to them.

    Every class gets an equal share of the queries, so use it only where that is known to be true.

        classifier = FewShotClassifier(head=PtMapHead(steps=10))

    Args:
        power: Of each feature's size. Its sign is kept, where the authors' features have none.
        scale: The logits are -scale times the squared distances, before they are balanced.
        steps: How often the means move.
        rate: The part of the way that they move each time.
        centre: Whether the roots get unit length, measured from the mean of the class means.
    """

    title = "PT-MAP"

    def __init__(
        self,
        power: float = 0.5,
        scale: float = 10.0,
        steps: int = 20,
        rate: float = 0.2,
        centre: bool = True,
    ) -> None:
        super().__init__()
        check_number("power", power, 1e-3, 10)
        check_number("scale", scale, 1e-12)
        check_integer("steps", steps, 0, 10_000)
        check_number("rate", rate, 0, 1)
        check_choice("centre", centre, (True, False))
        self.power, self.scale, self.centre = power, scale, centre
        self.steps, self.rate = steps, rate

    def infer(self, examples: Examples, queries: Tensor) -> Tensor:
        support, queries = self._root(examples.features), self._root(queries)
        examples = Examples(support, examples.labels, class_means(support, examples.labels))
        if self.centre:
            examples, queries = centred(examples, queries)
        members, given = tf.concat([examples.features, queries], 0), membership(examples.labels)

        def logits(means: Tensor) -> Tensor:
            return _balanced(-self.scale * squared_distances(queries, means))

        def moved(means: Tensor) -> tuple[Tensor]:
            shares = tf.concat([given, tf.nn.softmax(logits(means))], 0)
            targets = tf.matmul(shares / tf.reduce_sum(shares, 0), members, transpose_a=True)
            return (tf.ensure_shape(means + self.rate * (targets - means), means.shape),)

        (means,) = tf.while_loop(
            lambda _: True, moved, (examples.means,), maximum_iterations=self.steps
        )
        return logits(means)

    def _root(self, units: Tensor) -> Tensor:
        roots = tf.where(units < 0, -1.0, 1.0) * (tf.abs(units) + 1e-6) ** self.power
        return unit_length(roots) if self.centre else roots
