"""Transductive information maximisation (Boudiaf et al., 2020), and α-TIM."""

import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting, check_integer, check_number
from scone_tf.heads.base import cross_entropy
from scone_tf.heads.transductive import Examples, TransductiveHead
from scone_tf.layers import descent
from scone_tf.layers.module import register

_TINY = 1e-12


class _InformationHead(TransductiveHead):
    """Moves the class means so that each query is sure of its class, and all classes are used."""

    marginal_weight = 1.0

    def __init__(self, steps: int, rate: float, scale: float) -> None:
        super().__init__()
        check_integer("steps", steps, 0, 100_000)
        check_number("rate", rate)
        check_number("scale", scale, 1e-12)
        self.steps, self.rate, self.scale = steps, rate, scale
        self._traced_step = tf.function(self._step, autograph=False, reduce_retracing=True)

    def infer(self, examples: Examples, queries: Tensor) -> Tensor:
        step = self._traced_step if tf.executing_eagerly() else self._step
        found = descent.repeat(
            lambda progress: step(progress, examples, queries),
            {"vectors": examples.means},
            self.steps,
        )
        return self._logits(queries, found["vectors"])

    def _entropy(self, probabilities: Tensor, examples: Examples) -> Tensor:
        """Of the last axis."""
        raise NotImplementedError

    def _logits(self, units: Tensor, vectors: Tensor) -> Tensor:
        """-scale / 2 times the squared distances, [count, way]."""
        half_lengths = (1 + tf.reduce_sum(tf.square(vectors), 1)) / 2
        return self.scale * (tf.matmul(units, vectors, transpose_b=True) - half_lengths)

    def _step(
        self, progress: descent.Progress, examples: Examples, queries: Tensor
    ) -> descent.Progress:
        def loss(values: descent.Values) -> Tensor:
            vectors = values["vectors"]
            fit = cross_entropy(self._logits(examples.features, vectors), examples.labels)
            probabilities = tf.nn.softmax(self._logits(queries, vectors))
            doubt = tf.reduce_mean(self._entropy(probabilities, examples))
            spread = self._entropy(tf.reduce_mean(probabilities, 0), examples)
            return fit + doubt - self.marginal_weight * spread

        return descent.step(progress, loss, descent.adam, {"vectors": self.rate})


@register
class TimHead(_InformationHead):
    """TIM, with Shannon's entropy. It pushes the queries towards equal class counts.

        classifier = FewShotClassifier(head=TimHead(marginal_weight=10.0))

    Args:
        steps: How many steps of Adam tune one vector for each class.
        rate: The learning rate of those steps.
        scale: The logits are -scale / 2 times the squared distances to those vectors.
        marginal_weight: How hard to push towards equal counts. Use 10 if they are truly equal.
    """

    title = "TIM"

    def __init__(
        self,
        steps: int = 1000,
        rate: float = 1e-4,
        scale: float = 15.0,
        marginal_weight: float = 1.0,
    ) -> None:
        super().__init__(steps, rate, scale)
        check_number("marginal_weight", marginal_weight)
        self.marginal_weight = marginal_weight

    def _entropy(self, probabilities: Tensor, examples: Examples) -> Tensor:
        return -tf.reduce_sum(probabilities * tf.math.log(probabilities + _TINY), -1)


@register
class AlphaTimHead(_InformationHead):
    """α-TIM (Veilleux et al., 2021). Its Tsallis entropy copes better with unequal classes.

        classifier = FewShotClassifier(head=AlphaTimHead(alpha=5.0))

    Args:
        alpha: Above 1, where it would be TIM. 'auto' takes the authors' values by the mean shot:
            2 below two shots, 7 from five, and 5 between.
        steps: How many steps of Adam tune one vector for each class.
        rate: The learning rate of those steps.
        scale: The logits are -scale / 2 times the squared distances to those vectors.
    """

    title = "Alpha-TIM"

    def __init__(
        self,
        steps: int = 1000,
        rate: float = 1e-4,
        scale: float = 15.0,
        alpha: float | str = "auto",
    ) -> None:
        super().__init__(steps, rate, scale)
        if alpha != "auto":
            check_number("alpha", alpha, 1, 100)
        if alpha == 1:
            raise BadSetting("`alpha` is 1, which is TIM. Use `TimHead`, or a number above 1.")
        self.alpha = alpha

    def _entropy(self, probabilities: Tensor, examples: Examples) -> Tensor:
        alpha: Tensor = self.alpha
        if alpha == "auto":
            shot = tf.shape(examples.features)[0] // tf.shape(examples.means)[0]
            alpha = tf.where(shot < 2, 2.0, tf.where(shot < 5, 5.0, 7.0))
        return (1 - tf.reduce_sum((probabilities + _TINY) ** alpha, -1)) / (alpha - 1)
