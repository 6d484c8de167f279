"""Everything that defines a run, as plain data. Gin fills these in."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras

from scone_tf.backbones.base import Backbone
from scone_tf.core.errors import InputError, check_choice, check_integer, check_number
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.data.augmentation import Augmentation
from scone_tf.data.episode_config import EpisodeConfig
from scone_tf.devices.hardware import Hardware
from scone_tf.learners.classifier import Classifier
from scone_tf.learners.episodic import EpisodicLearner
from scone_tf.training.difficulty import DifficultySampling
from scone_tf.training.optimizer import keras_optimizer

_WEIGHTED_EPISODES = 4


def _check_types(owner: Any, **types: Any) -> None:
    for name, expected in types.items():
        if not isinstance(value := getattr(owner, name), expected):
            raise InputError(
                f"`{type(owner).__name__}.{name}` is {value!r}, which is not of the right kind. "
                "Bind it as the recipes do: an object is written @Name(), with the parentheses."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stage:
    """The optimiser and its schedule.

    Attributes:
        steps: How many updates the stage makes.
        learning_rate: The highest rate of the schedule.
        decay_rate: What the 'steps' schedule multiplies the rate by.
        decay_every: How many steps pass between two such decays.
        augmentation: Random crops and flips of the training images. None takes the centre.
        optimizer: The name of a Keras optimiser, such as 'SGD' or 'AdamW'. The default is
            TensorFlow's fused Adam, as Meta-Dataset uses it.
        optimizer_options: That optimiser's arguments, such as {'momentum': 0.9}.
        clip_norm: Gradients are scaled down to this length, all taken as one vector.
        schedule: With 'steps', the rate is multiplied by `decay_rate` every `decay_every` steps.
            With 'cosine', it falls from the end of the warm-up to 0 at `cosine_steps`.
        warmup_steps: The rate rises in a straight line over so many steps.
        cosine_steps: The default is `steps`. Set it if you may later add steps.
        curve_episodes: How many episodes each validation during the stage takes, over all sources.
            The default and the limit is `Recipe.valid_episodes` for each source.
    """

    steps: int
    learning_rate: float = 1e-3
    decay_rate: float = 1.0
    decay_every: int = 1000
    augmentation: Augmentation | None = None
    optimizer: str | None = None
    optimizer_options: Mapping[str, Any] | None = None
    clip_norm: float | None = None
    schedule: str = "steps"
    warmup_steps: int = 0
    cosine_steps: int | None = None
    curve_episodes: int | None = None

    def __post_init__(self) -> None:
        check_integer("steps", self.steps, 0)
        check_number("learning_rate", self.learning_rate)
        check_number("decay_rate", self.decay_rate, 0, 1)
        check_integer("decay_every", self.decay_every)
        check_choice("schedule", self.schedule, ("steps", "cosine"))
        check_integer("warmup_steps", self.warmup_steps, 0)
        if self.clip_norm is not None:
            check_number("clip_norm", self.clip_norm, 1e-12)
        if self.cosine_steps is not None:
            check_integer("cosine_steps", self.cosine_steps, self.warmup_steps + 1)
        if self.curve_episodes is not None:
            check_integer("curve_episodes", self.curve_episodes)
        _check_types(self, augmentation=Augmentation | None)
        self.new_optimizer()

    def new_optimizer(self) -> keras.optimizers.Optimizer | None:
        return keras_optimizer(self.optimizer, self.optimizer_options)

    @property
    def cosine_length(self) -> int:
        return self.cosine_steps or self.steps

    def rate(self, step: int) -> float:
        """The learning rate of the update that follows `step` earlier ones."""
        if step < self.warmup_steps:
            return self.learning_rate * (step + 1) / self.warmup_steps
        if self.schedule == "steps":
            return self.learning_rate * self.decay_rate ** (step // self.decay_every)
        progress = (step - self.warmup_steps) / max(self.cosine_length - self.warmup_steps, 1)
        return self.learning_rate * (1 + math.cos(math.pi * min(progress, 1))) / 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pretraining(Stage):
    """Ordinary classification of the training classes.

    Attributes:
        classifier: The model that is trained, which has one linear head for each source.
        batch_size: Images per update.
        shards: A batch is cut into this many parts, each normalised by its own moments. So many
            replicas can share a batch.
        draws_per_batch: A batch consists of this many equal parts, each from one drawn source.
        source_weights: How often a source is drawn, relative to the 1 of those not named.
        statistics_batches: For estimating batch norm's running statistics anew at the end.
    """

    classifier: Classifier
    batch_size: int = 256
    shards: int = 1
    draws_per_batch: int = 1
    source_weights: Mapping[str, float] | None = None
    statistics_batches: int = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("batch_size", "shards", "draws_per_batch", "statistics_batches"):
            check_integer(name, getattr(self, name))
        _check_types(self, classifier=Classifier, source_weights=Mapping | None)
        for weight in (self.source_weights or {}).values():
            check_number("source_weights", weight, 1e-9)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Finetuning(Stage):
    """Episodic training.

    Attributes:
        episodes_per_update: By default one, or four with `sampling`. So many replicas can share
            an update.
        sampling: Weights the episodes by their difficulty.
        film_rate_multiplier: The FiLM tables' rate over the other weights'.
        curve_smoothing: How much the validation curve is smoothed before its peak is chosen.
        patience: The stage ends after this many validations in a row that set no new peak.
    """

    episodes_per_update: int | None = None
    sampling: DifficultySampling | None = None
    film_rate_multiplier: float = 1.0
    curve_smoothing: float = 0.6
    patience: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("episodes_per_update", "patience"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name))
        check_number("film_rate_multiplier", self.film_rate_multiplier)
        check_number("curve_smoothing", self.curve_smoothing, 0, 0.999)
        _check_types(self, sampling=DifficultySampling | None)

    @property
    def per_update(self) -> int:
        return self.episodes_per_update or (_WEIGHTED_EPISODES if self.sampling else 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """A whole run: pre-training, fine-tuning, the choices on validation, and the test.

    Attributes:
        backbone: The network that maps images to features.
        learner: The few-shot method that is fine-tuned and tested.
        preprocessing: The size of the images, and how they are resized and standardised.
        pretraining: The first stage.
        finetuning: The second stage.
        hardware: The precision, and how memory is used.
        train_config: The way, shots and queries of the training episodes.
        valid_config: Those of the validation episodes.
        test_config: Those of the test episodes.
        train_sources: The names of the sources to train on.
        method: Names the final model in reports; by default the run folder does.
        validate_like_test: Also score the final model on validation classes under `test_config`,
            which makes runs with different `valid_config`s comparable.
        valid_sources: By default, the training sources that have a validation split.
        test_sources: By default, the training sources that have a test split.
        valid_episodes: How many validation episodes each source gives.
        test_episodes: How many test episodes each source gives, for each shot.
        validate_every: How many updates pass between two validations.
        checkpoint_every: How many updates pass between two checkpoints.
        log_every: How many updates are averaged in each point that TensorBoard shows.
        seed: The random seed for the weights and the episodes.
        test_split: 'valid' keeps the test classes unseen while you compare settings.
        test_shots: If given, one test for each, in place of `test_config`'s shot. A None among
            them stands for Meta-Dataset's variable shots.
        test_pretrained: Also test the model as it was before fine-tuning.
        test_seed: The random seed for the test episodes. The default is `seed`.
        init_from: A model that replaces pre-training, `backbone` and `preprocessing`.
        init_image_size: Replaces that model's image size.
        generate_glyphs: Draw the source `glyphs` into the run folder.
    """

    backbone: Backbone
    learner: EpisodicLearner
    preprocessing: Preprocessing
    pretraining: Pretraining
    finetuning: Finetuning
    hardware: Hardware
    train_config: EpisodeConfig
    valid_config: EpisodeConfig
    test_config: EpisodeConfig
    train_sources: Sequence[str]
    method: str | None = None
    validate_like_test: bool = False
    valid_sources: Sequence[str] | None = None
    test_sources: Sequence[str] | None = None
    valid_episodes: int = 600
    test_episodes: int = 600
    test_split: str = "test"
    test_shots: Sequence[int | None] = ()
    test_pretrained: bool = True
    validate_every: int = 2000
    checkpoint_every: int = 500
    log_every: int = 20
    seed: int = 0
    test_seed: int | None = None
    init_from: str | None = None
    init_image_size: int | None = None
    generate_glyphs: bool = False

    def __post_init__(self) -> None:
        _check_types(
            self, backbone=Backbone, learner=EpisodicLearner, preprocessing=Preprocessing,
            pretraining=Pretraining, finetuning=Finetuning, hardware=Hardware,
            train_config=EpisodeConfig, valid_config=EpisodeConfig, test_config=EpisodeConfig,
            init_from=str | None, method=str | None,
        )  # fmt: skip
        for name in ("valid_episodes", "test_episodes", "validate_every", "checkpoint_every"):
            check_integer(name, getattr(self, name))
        check_integer("log_every", self.log_every)
        check_integer("seed", self.seed, 0)
        if self.test_seed is not None:
            check_integer("test_seed", self.test_seed, 0)
        check_choice("test_split", self.test_split, ("test", "valid"))
        check_choice("test_pretrained", self.test_pretrained, (True, False))
        check_choice("validate_like_test", self.validate_like_test, (True, False))
        for config in (self.train_config, self.valid_config, self.test_config):
            self.learner.head.check_way(
                config.way,
                "Bind `EpisodeConfig.way` to match the learner's `way`, or use a learner that "
                "takes any, such as Proto-MAML.",
            )
        if not isinstance(self.test_shots, list | tuple):
            object.__setattr__(self, "test_shots", (self.test_shots,))
        for name in ("train_sources", "valid_sources", "test_sources"):
            sources = getattr(self, name)
            if sources is None and name != "train_sources":
                continue
            if not isinstance(sources, list | tuple) or {type(item) for item in sources} != {str}:
                raise InputError(f"`{name}` is {sources!r}. Give a list of one or more names.")
            object.__setattr__(self, name, tuple(dict.fromkeys(sources)))

    @property
    def steps(self) -> dict[str, int]:
        """The steps that each stage will really take."""
        pretrain = 0 if self.init_from else self.pretraining.steps
        return {"pretrain": pretrain, "finetune": self.finetuning.steps}

    @property
    def adapts(self) -> bool:
        """Whether the learner changes the pre-trained model at all."""
        return bool(self.finetuning.steps or self.learner.head.fitting_episodes)
