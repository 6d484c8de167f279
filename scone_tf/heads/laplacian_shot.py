"""LaplacianShot (Ziko et al., 2020): a query leans towards the classes of its neighbours."""

import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import check_choice, check_integer, check_number
from scone_tf.heads.centroid import squared_distances
from scone_tf.heads.transductive import Examples, TransductiveHead, centred
from scone_tf.layers.module import register

_PAIRS_AT_ONCE = 2**24
_TOLERANCE = 1e-6


def nearest_others(units: Tensor, most: int) -> Tensor:
    """For unit vectors [count, size], the positions of each one's nearest, int32 [count, most].

    There are fewer columns if there are not that many others.
    """
    count = tf.shape(units)[0]
    kept = tf.clip_by_value(count - 1, 0, most)
    rows = tf.maximum(_PAIRS_AT_ONCE // tf.maximum(count, 1), 1)

    def add(start: Tensor, found: Tensor) -> tuple[Tensor, Tensor]:
        cosines = tf.matmul(units[start : start + rows], units, transpose_b=True)
        best = tf.math.top_k(cosines, kept + 1).indices
        # Among copies an image need not come first, so it is looked for, and sorted to the end.
        is_itself = best == start + tf.range(tf.shape(best)[0])[:, None]
        order = tf.argsort(tf.cast(is_itself, tf.int32), stable=True)
        return start + rows, tf.concat([found, tf.gather(best, order[:, :kept], batch_dims=1)], 0)

    return tf.while_loop(
        lambda start, _: start < count,
        add,
        (tf.constant(0), tf.zeros([0, kept], tf.int32)),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, None])),
        parallel_iterations=1,  # Overlapping chunks would undo the bound on memory.
    )[1]


@register
class LaplacianShotHead(TransductiveHead):
    """Minus the squared distances to the class means, plus the neighbours' probabilities.

        classifier = FewShotClassifier(head=LaplacianShotHead(neighbours=2))

    Args:
        neighbours: How many other queries influence each one. The authors' k is one more.
        weight: How much their probabilities count.
        steps: The most rounds. They end sooner once the objective has settled.
        centre: Whether to measure all features from the mean of the class means.
    """

    title = "LaplacianShot"

    def __init__(
        self, neighbours: int = 2, weight: float = 0.7, steps: int = 20, centre: bool = True
    ) -> None:
        super().__init__()
        check_integer("neighbours", neighbours, 1, 100)
        check_number("weight", weight)
        check_integer("steps", steps, 0, 10_000)
        check_choice("centre", centre, (True, False))
        self.neighbours, self.weight, self.steps, self.centre = neighbours, weight, steps, centre

    def infer(self, examples: Examples, queries: Tensor) -> Tensor:
        if self.centre:
            examples, queries = centred(examples, queries)
        others = nearest_others(queries, self.neighbours)
        # The tolerance is finer than a float32 sum over a large pile.
        closeness = tf.cast(-squared_distances(queries, examples.means), tf.float64)

        def with_neighbours(logits: Tensor) -> Tensor:
            votes = tf.reduce_sum(tf.gather(tf.nn.softmax(logits), others), 1)
            return tf.ensure_shape(closeness + self.weight * votes, closeness.shape)

        def one_round(
            done: Tensor, _: Tensor, logits: Tensor, last: Tensor, __: Tensor
        ) -> tuple[Tensor, ...]:
            following, logs = with_neighbours(logits), tf.nn.log_softmax(logits)
            objective = tf.reduce_sum(tf.exp(logs) * (logs - following))
            settled = (done >= 2) & (tf.abs(objective - last) <= _TOLERANCE * tf.abs(last))
            return done + 1, logits, following, objective, settled

        _, logits, *_ = tf.while_loop(
            lambda done, *rest: (done < self.steps) & ~rest[-1],
            one_round,
            (
                0,
                closeness,
                with_neighbours(closeness),
                tf.zeros([], tf.float64),
                tf.constant(False),
            ),
        )
        return tf.cast(logits, tf.float32)
