"""Finetune (Chen et al., 2019): a new classifier for each support set, on frozen features."""

import tensorflow as tf

from scone_tf.core.episode import Episode, Tensor
from scone_tf.core.errors import check_choice, check_integer, check_number
from scone_tf.heads.base import Head, cross_entropy, unit_length
from scone_tf.heads.centroid import class_means, cosine_logits
from scone_tf.layers import descent
from scone_tf.layers.module import register


@register
class FinetuneHead(Head):
    """Trains a classifier on the support set by Adam. No gradient passes through that.

        classifier = FewShotClassifier(head=FinetuneHead("linear", steps=50))

    Args:
        classifier: 'cosine', which starts at the class means, is Baseline++ and easyfsl's
            Finetune. 'linear', with a bias and starting at zero, is Chen et al.'s Baseline.
        steps: How many steps, each on the whole support.
        rate: The learning rate of those steps.
        scale: What the cosines are multiplied by.
    """

    def __init__(
        self, classifier: str = "cosine", steps: int = 100, rate: float = 0.01, scale: float = 10.0
    ) -> None:
        super().__init__()
        check_choice("classifier", classifier, ("cosine", "linear"))
        check_integer("steps", steps, 0, 100_000)
        check_number("rate", rate)
        check_number("scale", scale, 1e-12)
        self.classifier, self.steps, self.rate, self.scale = classifier, steps, rate, scale
        self._traced_step = tf.function(self._step, autograph=False, reduce_retracing=True)

    @property
    def title(self) -> str:
        return "Baseline++" if self.classifier == "cosine" else "Finetune"

    def adapt(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The classes' vectors [way, size] and biases [way]. Cosines use no bias."""
        means = class_means(features, labels)
        vectors = means if self.classifier == "cosine" else tf.zeros_like(means)
        step = self._traced_step if tf.executing_eagerly() else self._step
        return descent.repeat(
            lambda progress: step(progress, features, labels),
            {"state": (vectors, tf.zeros_like(means[:, 0]))},
            self.steps,
        )["state"]

    def classify(self, state: tuple[Tensor, Tensor], features: Tensor) -> Tensor:
        vectors, biases = state
        if self.classifier == "linear":
            return tf.matmul(features, vectors, transpose_b=True) + biases
        return self.scale * tf.matmul(unit_length(features), unit_length(vectors), transpose_b=True)

    def training_logits(
        self, support: Tensor, query: Tensor, episode: Episode
    ) -> tuple[Tensor, Tensor]:
        return cosine_logits(support, episode.support_labels, query), 0.0

    def _step(
        self, progress: descent.Progress, features: Tensor, labels: Tensor
    ) -> descent.Progress:
        def loss(values: descent.Values) -> Tensor:
            return cross_entropy(self.classify(values["state"], features), labels)

        return descent.step(progress, loss, descent.adam, {"state": self.rate})
