"""The one way to a few-shot model: adapt the encoder, embed, and apply the head."""

import enum
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from scone_tf.backbones.base import Backbone
from scone_tf.backbones.embedding import PaddedImages
from scone_tf.core import parts
from scone_tf.core.episode import Episode, Tensor
from scone_tf.core.errors import BadSetting, InputError, check_choice, check_number
from scone_tf.heads.base import Head, is_padded, shots_of
from scone_tf.heads.centroid import EuclideanHead
from scone_tf.layers.conditioning import ShotConditioning
from scone_tf.layers.context import EncoderState, Modulation, Moments
from scone_tf.learners.base import Learner, Objective, classification_objective, unwrapped
from scone_tf.learners.statistics import Statistics

MOMENTUM = 0.9  # Of the running statistics.
_LEAST_DIFFERENCE = 1e-6  # Between the features of two images.


class AdaptsTo(enum.IntEnum):
    """Which part of a support set the `EncoderState` depends on. Less allows more reuse.

        class MyLearner(EpisodicLearner):
            adapts_to = AdaptsTo.IMAGES  # Or NOTHING, SHOTS or LABELS.

    A learner that overrides `adapt_encoder` gets `LABELS` by default, which is always safe.
    """

    NOTHING = 0
    SHOTS = 1
    IMAGES = 2
    LABELS = 3


class Adapted(NamedTuple):
    """What a support set leaves for its queries.

        adapted = learner.adapt(episode.support_images, episode.support_labels)
        logits = learner.classify(adapted, episode.query_images)

    Attributes:
        encoder: For `embed`.
        head: For the head's `classify`.
    """

    encoder: EncoderState
    head: Any


class PaddedEpisode(NamedTuple):
    """An episode whose sizes are multiples of the chunk size. Its labels say what is padding.

    Attributes:
        support_images: uint8 [rows, size, size, 3]. The queries follow, if both share a pass.
        support_labels: One-hot float32 [rows, classes], with zeros where no support image is.
        query_images: Likewise, or an empty tuple if both share a pass.
        query_labels: Likewise, for the rows of the queries' pass.
    """

    support_images: Tensor
    support_labels: Tensor
    query_images: Tensor
    query_labels: Tensor


def overrides(learner: "EpisodicLearner", *methods: str) -> bool:
    """Whether the learner has its own version of a method, which no shortcut may then skip."""
    return any(getattr(type(learner), m) is not getattr(EpisodicLearner, m) for m in methods)


class EpisodicLearner(Learner):
    """Builds a classifier from a support set. As it stands, it is SCONE.

    A new method overrides `adapt_encoder`, and may state its `adapts_to`. Training, testing,
    `predict` and `export` need nothing else.

        class Unconditioned(EpisodicLearner):  # Treats every episode as if it had one shot.
            def adapt_encoder(self, images, labels, training=False):
                return super().adapt_encoder(None, tf.unique(labels).y, training)

    Args:
        head: Turns features into logits. The default is Prototypical Networks'.
        conditioning: Mixes the FiLM tables' rows by the shots. The default has one row.
        statistics: What batch norm uses: pre-training's running statistics ('frozen'); the support
            set's moments, for queries too ('support'); each set's own ('batch', transductive); or,
            as ordinary batch norm, running averages of what training measured: each set's own
            moments ('running'), or both sets' together ('running_joint').
        train_only: 'film' freezes the backbone but for its FiLM tables.
        weight_decay: Times the sum of squares of the trained kernels.
        film_penalty: Times ‖γ - 1‖² + ‖β‖².
        penalised_rows: The episode's 'mixed' vectors; or 'all', as in the paper, where Adam drags
            the rows that no episode reaches to γ = 1 and β = 0.

    Attributes:
        batch_size: If set, it trains on labelled batches of one source each, and not on episodes.
    """

    batch_size: int | None = None
    _modes: tuple[str, ...] = ("frozen", "support", "batch", "running", "running_joint")

    def __init_subclass__(cls, **options: Any) -> None:
        """A subclass does not inherit a claim about `adapts_to` for code that it has replaced."""
        super().__init_subclass__(**options)
        above = cls.__mro__[: cls.__mro__.index(EpisodicLearner)]
        members = [vars(owner).keys() for owner in above]
        nearest = next((m for m in members if m & {"adapts_to", "adapt_encoder"}), {"adapts_to"})
        if "adapts_to" not in nearest or any(m & {"adapt", "classify"} for m in members):
            cls.adapts_to = AdaptsTo.LABELS  # type: ignore[assignment, method-assign]

    def __init__(
        self,
        head: Head | None = None,
        conditioning: ShotConditioning | None = None,
        statistics: str = "frozen",
        train_only: str | None = None,
        weight_decay: float = 0.0,
        film_penalty: float = 0.0,
        penalised_rows: str = "mixed",
    ) -> None:
        super().__init__(weight_decay)
        check_choice("statistics", statistics, self._modes)
        check_choice("train_only", train_only, (None, "film"))
        check_number("film_penalty", film_penalty)
        check_choice("penalised_rows", penalised_rows, ("all", "mixed"))
        self.head, self.conditioning = head or EuclideanHead(), conditioning or ShotConditioning()
        if not isinstance(self.head, Head):
            raise BadSetting("`head` takes an object, such as @CosineHead(). Mind the parentheses.")
        if not isinstance(self.conditioning, ShotConditioning):
            raise BadSetting(
                "`conditioning` takes an object, such as @ShotConditioning(). Mind the parentheses."
            )
        self.statistics, self.train_only = Statistics(statistics), train_only
        self.film_penalty, self.penalised_rows = film_penalty, penalised_rows

    @property
    def title(self) -> str:
        """The method's name in results. A user's subclass goes by the name of its class."""
        return self._own_title if parts.is_ours(type(self)) else type(self).__name__

    @property
    def feature_size(self) -> int:
        return self.embedder.feature_size

    @property
    def adapts_to(self) -> AdaptsTo:
        if not self._uses_running_moments(training=False):
            return AdaptsTo.IMAGES
        return AdaptsTo.SHOTS if self.conditioning.rows > 1 else AdaptsTo.NOTHING

    def adapt_encoder(
        self, images: Tensor, labels: Tensor, training: bool = False
    ) -> tuple[EncoderState, Tensor | None]:
        """Returns what a support set does to the backbone. Nothing of it stays on the model.

        Args:
            images: uint8 [support, size, size, 3]. Up to `AdaptsTo.SHOTS`, they may be missing.
            labels: int32 [support], from 0 to way - 1.
            training: Whether this is a training episode.

        Returns:
            The state, and the support's features [support, feature_size] if they are known by now.
        """
        return self._with_moments(self._mixed_films(labels, training), {}, images, training)

    def embed(self, encoder: EncoderState, images: Tensor, training: bool = False) -> Tensor:
        """Maps uint8 [count, size, size, 3] to float32 [count, feature_size], each image alone.

        Pass `training=True` wherever gradients will be taken.
        """
        return self.embedder(encoder, images, training)[0]

    def adapt(self, images: Tensor, labels: Tensor, training: bool = False) -> Adapted:
        """Adapts the encoder and then the head to a support set, given as for `adapt_encoder`."""
        encoder, features = self._embed_support(images, labels, training)
        return Adapted(encoder, self.head.adapt(features, labels))

    def classify(self, adapted: Adapted, images: Tensor, training: bool = False) -> Tensor:
        """Maps uint8 images [query, size, size, 3] to logits [query, way]."""
        features, _ = self._embed_queries(adapted.encoder, images, training)
        return self.head.classify(adapted.head, features)

    def call(self, episode: Episode, training: bool = False) -> Tensor:
        adapted = self.adapt(episode.support_images, episode.support_labels, training)
        return self.classify(adapted, episode.query_images, training)

    def embeds_both_sets_at_once(self, training: bool) -> bool:
        """Whether an episode's support and queries share a pass through the backbone."""
        if training and self.statistics is Statistics.RUNNING_JOINT:
            return True
        return self.adapts_to <= AdaptsTo.SHOTS and self._uses_running_moments(training)

    def embed_episode(
        self, episode: Episode | PaddedEpisode, training: bool = False
    ) -> tuple[Tensor, Tensor, Moments]:
        """The support's features, the queries', and the moments that the queries have met."""
        support_images, labels, query_images, query_labels = episode[:4]
        count, padded = ops.shape(labels)[0], is_padded(labels)
        if not self.embeds_both_sets_at_once(training):
            if padded:
                support_images = PaddedImages(support_images, ops.sum(labels, 1))
                query_images = PaddedImages(query_images, ops.sum(query_labels, 1))
            encoder, support = self._embed_support(support_images, labels, training)
            return support, *self._embed_queries(encoder, query_images, training, taped=count)
        if padded:
            both = PaddedImages(support_images, ops.sum(labels + query_labels, 1))
            support_images = both._replace(mask=ops.sum(labels, 1))
        else:
            both = ops.concatenate([support_images, query_images])
        encoder, _ = self.adapt_encoder(support_images, labels, training)
        features, moments = self._embed_queries(encoder, both, training)
        if padded:  # The labels pick each set's rows.
            return features, features, moments
        return features[:count], features[count:], moments

    def check_backbone(self, backbone: Backbone) -> None:
        """Raises `InputError` if the method cannot work on a backbone of this kind."""

    def check_features(self) -> None:
        """Refuses to train a network whose running statistics make all images look alike."""
        if not (self.backbone.batch_norms() and self.statistics.uses_running(training=True)):
            return
        size = self.preprocessing.image_size
        noise = np.random.default_rng(0).integers(0, 256, (2, size, size, 3), np.uint8)
        films = self._mixed_films(tf.constant([0, 1]), training=False)
        features, _ = self.embedder(EncoderState(films, self.backbone.running_moments(), {}), noise)
        if np.abs(features[0] - features[1]).max() < _LEAST_DIFFERENCE:
            raise InputError(
                "The backbone gives nearly the same features for any image, so nothing can be "
                "learnt. Its batch norms probably have no running statistics yet. Start from "
                "trained weights, or use statistics='support'."
            )

    def compile(self, *arguments: Any, **options: Any) -> None:
        """As Keras's. A learner has its own loss, so it needs only the optimiser."""
        super().compile(*arguments, **options)
        self.check_features()

    def create_weights(self, rng: np.random.Generator) -> None:
        rows = self.conditioning.rows
        if not self.backbone.weights:
            self.backbone.create_weights(rows, rng)
        if self.backbone.rows != rows:
            raise InputError(
                f"The backbone's FiLM tables have {self.backbone.rows} rows, but the conditioning "
                f"needs {rows}. Give each learner a new backbone."
            )
        if not self.conditioning.built:
            self.conditioning.create_weights()
        if self.train_only == "film":
            for weight in self.backbone.replaceable_weights():
                weight.trainable = False
        self._create_adapters(rng)
        if channels := self.backbone.map_channels:
            self.head.expect_maps(channels)
        self.head.create_weights(self.feature_size, rng)

    def objective(self, data: Any) -> Objective:
        labels = data.support_labels
        if overrides(self, "adapt", "classify"):
            logits, extra_loss, moments = self._logits_by_adapting(data)
        else:
            support, query, moments = self.embed_episode(data, training=True)
            logits, extra_loss = self.head.training_logits(support, query, data)
        if is_padded(labels):
            logits = tf.where(shots_of(labels) > 0, logits, -1e30)
        if self.film_penalty and self.penalised_rows == "mixed":
            extra_loss += self._film_penalty(self.conditioning(shots_of(labels), training=True))
        values = self.backbone.running_values(moments, MOMENTUM) if self.running_variables() else ()
        objective = classification_objective(logits, data.query_labels)
        return objective._replace(extra_loss=extra_loss, running_values=values)

    def penalty(self) -> Tensor:
        return super().penalty() + (self._film_penalty() if self.penalised_rows == "all" else 0.0)

    def running_variables(self) -> list[keras.Variable]:
        return self.backbone.running_variables() if self.statistics.updates_running else []

    def for_sources(self, class_counts: Mapping[str, int]) -> "EpisodicLearner":
        """A copy without weights, to train on sources with so many training classes each."""
        return parts.copy(self)

    def settings_on(self, source: "EpisodicLearner") -> dict[str, Any]:
        """Its settings, changed so that it can use the weights of `source` as they are."""
        settings = parts.settings(self)
        # A learner that asks for no conditioning must still be able to read the source's tables.
        if "conditioning" in settings and self.conditioning.rows == 1:
            settings["conditioning"] = source.conditioning
        return settings

    def calibrate(self, episodes: Iterable[Any]) -> None:
        """Sets weights that start from data or from the backbone, before the first update."""

        def embedded(episode: Episode) -> tuple[Tensor, Tensor, Tensor]:
            support, query, _ = self.embed_episode(episode)
            return support, episode.support_labels, query

        self.head.calibrate(map(embedded, episodes))

    @tf.autograph.experimental.do_not_convert
    def test_step(self, data: Any) -> dict[str, Tensor]:
        episode = unwrapped(data)
        return self._logs(*classification_objective(self(episode), episode.query_labels)[:2])

    @tf.autograph.experimental.do_not_convert
    def predict_step(self, data: Any) -> Tensor:
        return self(unwrapped(data))

    @property
    def _own_title(self) -> str:
        return self.head.title

    def _create_adapters(self, rng: np.random.Generator) -> None:
        """Creates the weights that stand between the backbone's and the head's."""

    def _uses_running_moments(self, training: bool) -> bool:
        return self.statistics.uses_running(training) or not self.backbone.batch_norms()

    def _mixed_films(self, labels: Tensor, training: bool) -> dict[str, Modulation]:
        return self.backbone.modulations(self.conditioning(shots_of(labels), training=training))

    def _with_moments(
        self,
        films: dict[str, Modulation],
        weights: dict[str, Tensor],
        images: Tensor,
        training: bool,
    ) -> tuple[EncoderState, Tensor | None]:
        """Completes a state. Measuring the moments of `images` gives their features too."""
        if self._uses_running_moments(training):
            return EncoderState(films, self.backbone.running_moments(), weights), None
        return self._with_own_moments(EncoderState(films, {}, weights), images, training)

    def _with_own_moments(
        self, encoder: EncoderState, images: Tensor, training: bool
    ) -> tuple[EncoderState, Tensor]:
        features, moments = self.embedder(encoder._replace(moments={}), images, training)
        encoder = encoder._replace(moments=moments)
        if overrides(self, "embed"):
            features = self.embed(encoder, images, training)
        return encoder, features

    def _embed_support(
        self, images: Tensor, labels: Tensor, training: bool
    ) -> tuple[EncoderState, Tensor]:
        encoder, features = self.adapt_encoder(images, labels, training)
        return encoder, self.embed(encoder, images, training) if features is None else features

    def _embed_queries(
        self, encoder: EncoderState, images: Tensor, training: bool, taped: Tensor = 0
    ) -> tuple[Tensor, Moments]:
        """Like `embed`, but with the queries' own moments in the modes that ask for those."""
        if self.statistics.queries_use_their_own(training):
            encoder, features = self._with_own_moments(encoder, images, training)
            return features, encoder.moments
        if overrides(self, "embed"):
            return self.embed(encoder, images, training), encoder.moments
        return self.embedder(encoder, images, training, taped)

    def _logits_by_adapting(self, episode: Episode) -> tuple[Tensor, Tensor, Moments]:
        adapted = self.adapt(episode.support_images, episode.support_labels, True)
        if overrides(self, "classify"):
            return self.classify(adapted, episode.query_images, True), 0.0, adapted.encoder.moments
        features, moments = self._embed_queries(adapted.encoder, episode.query_images, True)
        return self.head.classify(adapted.head, features), 0.0, moments

    def _film_penalty(self, row_weights: Tensor | None = None) -> Tensor:
        if not self.film_penalty:
            return 0.0
        return self.film_penalty * sum(film.penalty(row_weights) for film in self.backbone.films())
