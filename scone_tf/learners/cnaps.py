"""CNAPs (Requeima et al., 2019), and its variants Simple CNAPs and TaskNorm."""

import numpy as np
from keras import ops

from scone_tf.backbones.embedding import Embedder
from scone_tf.core import parts
from scone_tf.core.episode import Episode, Tensor
from scone_tf.core.errors import BadSetting, check_choice, check_integer, check_number
from scone_tf.heads.base import Head
from scone_tf.heads.generated import GeneratedHead
from scone_tf.heads.mahalanobis import MahalanobisHead
from scone_tf.layers.context import Modulation, Moments, Rows, TaskModulation
from scone_tf.layers.module import Module
from scone_tf.learners.adaptation import FilmGenerator, SetEncoder
from scone_tf.learners.base import EpisodicLearner, Objective, classification_objective
from scone_tf.learners.metric import Adapted, MetricLearner, check_head


class _SupportShares(Module):
    """TaskNorm's α = sigmoid(slope × support size + offset), for each named batch norm."""

    def __init__(self, names: list[str]) -> None:
        super().__init__("task_norm")
        self._names = names
        self.slopes = self.new_weight("slopes", np.zeros(len(names)))
        self.offsets = self.new_weight("offsets", np.zeros(len(names)))

    def joined(self, films: dict[str, Modulation], count: Tensor) -> Rows:
        shares = ops.sigmoid(self.slopes.value * count + self.offsets.value)
        return films | {
            name: TaskModulation(*films[name], shares[position])
            for position, name in enumerate(self._names)
            if name in films
        }


@parts.register
class Cnaps(EpisodicLearner):
    """Adapts a frozen backbone with FiLM values that networks generate from the support set.

    Args:
        head: By default CNAPs' own. `MahalanobisHead` gives Simple CNAPs.
        statistics: Pre-training's running statistics ('frozen'), or TaskNorm-I ('task').
        encoder_width: Of the set encoder, and so of the task vector.
        gate_penalty: Times the sum of squares of the generators' gates.
        weight_decay: Times the sum of squares of the trained kernels.
    """

    def __init__(
        self,
        head: Head | None = None,
        statistics: str = "frozen",
        encoder_width: int = 64,
        gate_penalty: float = 0.001,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(weight_decay)
        check_choice("statistics", statistics, ("frozen", "task"))
        check_integer("encoder_width", encoder_width, 1, 1024)
        check_number("gate_penalty", gate_penalty)
        self.head = head or GeneratedHead()
        check_head(self.head)
        if self.head.fitting_episodes:
            raise BadSetting(f"{self.head.title} needs a MetricLearner. Use another head.")
        self.statistics, self.encoder_width = statistics, encoder_width
        self.gate_penalty = gate_penalty

    @property
    def title(self) -> str:
        name = "Simple CNAPs" if isinstance(self.head, MahalanobisHead) else "CNAPs"
        return f"{name} with TaskNorm" if self.statistics == "task" else name

    @property
    def fixed_way(self) -> int | None:
        return self.head.fixed_way

    def create_weights(self, rng: np.random.Generator) -> None:
        for weight in self.backbone.weights:
            weight.trainable = False
        self.encoder = SetEncoder(self.encoder_width, self.preprocessing.image_size)
        self.encoder.create_weights(1, rng)
        self.generator = FilmGenerator(self.backbone.stages(), self.encoder_width, rng)
        self.head.create_weights(self.feature_size, rng)
        if self.statistics == "task":
            norms = [*self.encoder.batch_norms(), *self.backbone.batch_norms()]
            self.shares = _SupportShares([norm.name for norm in norms])

    def adapt(self, images: Tensor, labels: Tensor, training: bool = False) -> Adapted:
        rows = self._rows(images, training)
        features, moments = self._embed_support(images, rows, training)
        return Adapted(rows, moments, self.head.adapt(features, labels))

    def classify(self, state: Adapted, images: Tensor, training: bool = False) -> Tensor:
        features = self.embedder.with_moments(images, state.rows, state.moments, training)
        return self.head.classify(state.head, features)

    def objective(self, data: Episode) -> Objective:
        rows = self._rows(data.support_images, True)
        support, moments = self._embed_support(data.support_images, rows, True)
        taped = ops.shape(support)[0]
        query = self.embedder.with_moments(data.query_images, rows, moments, True, taped)
        logits, extra_loss = self.head.training_logits(support, query, data)
        return classification_objective(logits, data.query_labels)._replace(extra_loss=extra_loss)

    def penalty(self) -> Tensor:
        return super().penalty() + self.gate_penalty * self.generator.penalty()

    def baseline(self) -> MetricLearner:
        return MetricLearner(self.head.untrained())

    def _rows(self, images: Tensor, training: bool) -> Rows:
        """The backbone's scales and offsets for a support set."""
        one, count = ops.ones([1]), ops.cast(ops.shape(images)[0], "float32")

        def normalising(films: dict[str, Modulation]) -> Rows:
            return self.shares.joined(films, count) if self.statistics == "task" else films

        # The encoder sees only the support set, so its own moments leak no query.
        encoder = Embedder(self.encoder, self.preprocessing, self.embedder.execution)
        own = normalising(self.encoder.modulations(one))
        task = ops.mean(encoder.with_own_moments(images, own, training)[0], axis=0)
        return normalising(self.generator.modulate(self.backbone.modulations(one), task))

    def _embed_support(self, images: Tensor, rows: Rows, training: bool) -> tuple[Tensor, Moments]:
        if self.statistics == "task":
            return self.embedder.with_own_moments(images, rows, training)
        moments = self.backbone.running_moments()
        return self.embedder.with_moments(images, rows, moments, training), moments
