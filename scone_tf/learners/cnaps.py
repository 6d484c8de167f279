"""CNAPs (Requeima et al., 2019), and its variants Simple CNAPs and TaskNorm."""

import numpy as np
from keras import ops

from scone_tf.backbones.embedding import Embedder
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting, check_integer, check_number
from scone_tf.heads.base import Head
from scone_tf.heads.generated import GeneratedHead
from scone_tf.heads.mahalanobis import MahalanobisHead
from scone_tf.layers.context import EncoderState, Modulation
from scone_tf.layers.module import Module, register
from scone_tf.learners.adaptation import FilmGenerator, SetEncoder
from scone_tf.learners.episodic import AdaptsTo, EpisodicLearner
from scone_tf.learners.statistics import Statistics


class _SupportShares(Module):
    """TaskNorm's α = sigmoid(slope × support size + offset), for each named batch norm."""

    def __init__(self, names: list[str]) -> None:
        super().__init__("task_norm")
        self._names = names
        self.slopes = self.new_weight("slopes", np.zeros(len(names)))
        self.offsets = self.new_weight("offsets", np.zeros(len(names)))

    def joined(self, films: dict[str, Modulation], count: Tensor) -> dict[str, Modulation]:
        shares = ops.sigmoid(self.slopes.value * count + self.offsets.value)
        return films | {
            name: films[name]._replace(share=shares[position])
            for position, name in enumerate(self._names)
            if name in films
        }


@register
class Cnaps(EpisodicLearner):
    """Adapts a frozen backbone with FiLM values that networks generate from the support set.

        learner = Cnaps(head=MahalanobisHead(), statistics="frozen")

    Args:
        head: By default CNAPs' own. `MahalanobisHead` gives Simple CNAPs.
        statistics: Pre-training's running statistics ('frozen'), or TaskNorm-I ('task').
        encoder_width: The channels of the set encoder, and so the size of the task vector.
        gate_penalty: Times the sum of squares of the generators' gates.
        weight_decay: Times the sum of squares of the trained kernels.
    """

    adapts_to = AdaptsTo.IMAGES
    _modes = ("frozen", "task")

    def __init__(
        self,
        head: Head | None = None,
        statistics: str = "frozen",
        encoder_width: int = 64,
        gate_penalty: float = 0.001,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(head or GeneratedHead(), None, statistics, weight_decay=weight_decay)
        check_integer("encoder_width", encoder_width, 1, 1024)
        check_number("gate_penalty", gate_penalty)
        if self.head.fitting_episodes:
            raise BadSetting(f"{self.head.title} needs a MetricLearner. Use another head.")
        self.encoder_width, self.gate_penalty = encoder_width, gate_penalty

    def adapt_encoder(
        self, images: Tensor, labels: Tensor, training: bool = False
    ) -> tuple[EncoderState, Tensor | None]:
        one, count = ops.ones([1]), ops.cast(ops.shape(images)[0], "float32")
        # The set encoder sees only the support set, so its own moments leak no query.
        embedder = Embedder(self.encoder, self.preprocessing, self.embedder.execution)
        own = EncoderState(self._with_shares(self.encoder.modulations(one), count), {}, {})
        task = ops.mean(embedder(own, images, training)[0], axis=0, keepdims=True)[0]
        films = self.generator.modulate(self.backbone.modulations(one), task)
        return self._with_moments(self._with_shares(films, count), {}, images, training)

    def penalty(self) -> Tensor:
        return super().penalty() + self.gate_penalty * self.generator.penalty()

    @property
    def _own_title(self) -> str:
        name = "Simple CNAPs" if isinstance(self.head, MahalanobisHead) else "CNAPs"
        return f"{name} with TaskNorm" if self.statistics is Statistics.TASK else name

    def _create_adapters(self, rng: np.random.Generator) -> None:
        for weight in self.backbone.weights:
            weight.trainable = False
        self.encoder = SetEncoder(self.encoder_width, self.preprocessing.image_size)
        self.encoder.create_weights(1, rng)
        self.generator = FilmGenerator(self.backbone.stages(), self.encoder_width, rng)
        if self.statistics is Statistics.TASK:
            norms = [*self.encoder.batch_norms(), *self.backbone.batch_norms()]
            self.shares = _SupportShares([norm.name for norm in norms])

    def _with_shares(self, films: dict[str, Modulation], count: Tensor) -> dict[str, Modulation]:
        return self.shares.joined(films, count) if self.statistics is Statistics.TASK else films
