"""Puts one learner on the weights of another."""

import dataclasses
from collections.abc import Sequence

from scone_tf.core import parts
from scone_tf.core.errors import BadSetting, InputError, suggestion
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.heads.base import Head
from scone_tf.layers import module
from scone_tf.layers.conditioning import set_trained_shots
from scone_tf.learners.episodic import EpisodicLearner
from scone_tf.learners.metric import MetricLearner
from scone_tf.system import console
from scone_tf.system.console import log


def is_same_method(learner: EpisodicLearner, other: EpisodicLearner) -> bool:
    return type(learner) is type(other) and type(learner.head) is type(other.head)


def check_fits(source: EpisodicLearner, learner: EpisodicLearner) -> None:
    """Refuses a learner that cannot use the source's FiLM tables and statistics as they are."""
    _check_rows(source, learner)
    lacks_statistics = source.backbone.batch_norms() and not source.origin.running_statistics
    if lacks_statistics and learner.statistics.needs_running:
        raise InputError(
            f"{source.origin.name} was fine-tuned without running statistics. Start from its "
            "pre-trained model, or set statistics = 'support'."
        )


def transfer(
    source: EpisodicLearner,
    learner: EpisodicLearner,
    preprocessing: Preprocessing | None = None,
    seed: int = 0,
) -> list[str]:
    """Attaches `learner` to a copy of the source's backbone, with all else that it can use.

    That is the weights of a head or of adaptation networks of the same kind, and what validation
    has chosen, but not what `learner`'s own settings ask to be different.

    Returns:
        The names of the trainable weights that the source did not have.
    """
    _check_rows(source, learner)
    learner.attach(parts.copy(source.backbone), preprocessing or source.preprocessing, seed)
    learner.origin = source.origin
    of_backbone = module.snapshot(module.named_weights(source.backbone))
    learner.backbone.start_from(of_backbone, source.origin.name)
    return _take_the_rest(source, learner)


def with_views(
    source: EpisodicLearner, views: Sequence[str], image_size: int | None = None
) -> EpisodicLearner:
    """A learner like the source that pools other views. It shares the ViT's weights."""
    preprocessing = source.preprocessing
    if image_size:
        preprocessing = dataclasses.replace(preprocessing, image_size=image_size)
    learner = parts.copy(source)
    learner.attach(source.backbone.with_views(views), preprocessing)
    learner.origin = source.origin
    _take_the_rest(source, learner)
    return learner


def _take_the_rest(source: EpisodicLearner, learner: EpisodicLearner) -> list[str]:
    """Copies what lies outside the backbone, and names the trainable weights that were missing."""
    _keep_smoothing(source, learner)
    if source.conditioning.rows > 1 and source.conditioning.trained_shots:
        set_trained_shots(learner, source.conditioning.trained_shots)
    of_backbone = module.named_weights(source.backbone)
    offered = module.named_weights(source)
    for name in module.named_weights(source.head):
        if not _is_inherited(name, source.head, learner.head):
            del offered[name]
    missing = []
    for name, weight in module.named_weights(learner).items():
        if name in of_backbone:
            continue
        if name in offered and offered[name].shape == weight.shape:
            weight.assign(offered[name].numpy())
        elif weight.trainable:
            missing.append(name)
    if type(source.head) is type(learner.head) and learner.head.fitting_episodes:
        for name, value in source.head.evaluation_settings().items():  # They came with the fit.
            setattr(learner.head, name, value)
    return missing


def untrained_on(source: EpisodicLearner, learner: EpisodicLearner) -> EpisodicLearner:
    """A copy of `learner` on the source's weights, to be tested as it is."""
    if not isinstance(learner, EpisodicLearner):
        raise BadSetting("`learner` takes an object, such as ProtoMaml(). Mind the parentheses.")
    is_fitted = type(learner.head) is type(source.head) and source.head.fitting_episodes
    if learner.head.fitting_episodes and not is_fitted:
        raise InputError(
            f"{learner.head.title} must first see the training classes. Use `train` with "
            "--init_from and finetune_steps=0."
        )
    settings = learner.settings_on(source)
    learner = type(learner)(**{name: parts.copy(value) for name, value in settings.items()})
    check_fits(source, learner)
    if missing := transfer(source, learner):
        log.warning(
            "%s has weights that were never trained: %s.", learner.title, console.some(missing, 3)
        )
    return learner


def with_head(learner: EpisodicLearner, head: str | Head) -> EpisodicLearner:
    """A learner like this one, without weights, under a head or the head of that name."""
    if isinstance(head, str):
        if head not in parts.REGISTRY:
            parts.import_extensions()
        known = {name: cls for name, cls in parts.REGISTRY.items() if issubclass(cls, Head)}
        if head not in known:
            hint = suggestion(head, known) or f" Use one of {', '.join(sorted(known))}."
            raise BadSetting(f"There is no head {head!r}.{hint}")
        head = known[head]()
    settings = parts.settings(learner) | {"head": head}
    if "head" in parts.setting_names(type(learner)):
        return type(learner)(**{name: parts.copy(value) for name, value in settings.items()})
    return MetricLearner(parts.copy(head), parts.copy(learner.conditioning), learner.statistics)


def duplicate(source: EpisodicLearner) -> EpisodicLearner:
    """An equal learner that shares no weight with the source."""
    learner = parts.copy(source)
    learner.attach(parts.copy(source.backbone), source.preprocessing)
    learner.origin = source.origin
    arrays = module.snapshot(module.named_weights(source))
    module.assign(module.named_weights(learner), arrays, source.origin.name)
    return learner


def _check_rows(source: EpisodicLearner, learner: EpisodicLearner) -> None:
    old, new = source.conditioning, learner.conditioning
    if old.rows > 1 and (type(old), old.rows) != (type(new), new.rows):
        raise InputError(
            f"{source.origin.name} has FiLM tables for a {type(old).__name__} of {old.rows} rows, "
            f"but {learner.title} has a {type(new).__name__} of {new.rows}. Give it the same "
            "conditioning, or start from the run's pre-trained model."
        )


def _keep_smoothing(source: EpisodicLearner, learner: EpisodicLearner) -> None:
    """Takes the smoothing that validation chose, unless the learner has asked for its own."""
    old, new = source.conditioning, learner.conditioning
    chooses = old.tested_smoothing in new.eval_candidates
    leaves_it_open = new.eval_smoothing is None and new.smoothing == old.smoothing
    if old.rows > 1 and (chooses or leaves_it_open):
        new.set_eval_smoothing(old.tested_smoothing)


def _is_inherited(name: str, old: Head, new: Head) -> bool:
    """A head of the same kind keeps its weights, but for a scale that is now set to another."""
    olds, news = module.sublayers(old), module.sublayers(new)
    if list(map(type, olds)) != list(map(type, news)):
        return False
    scales = [
        [parts.settings(x).get("scale") for x in layers if isinstance(x, Head)]
        for layers in (olds, news)
    ]
    return name != "head/scale" or scales[0] == scales[1]
