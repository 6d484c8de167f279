"""What is settled after training: the head's fit to the training classes, and the smoothing."""

import collections
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from scone_tf.backbones.embedding import Execution
from scone_tf.core.episode import Episode
from scone_tf.evaluation.testing import evaluation_settings
from scone_tf.learners.episodic import EpisodicLearner
from scone_tf.system.console import log

_FITTED_IMAGES_PER_CLASS = 300  # Bounds the memory of `fit_head`.


def fit_head(learner: EpisodicLearner, execution: Execution, episodes: Iterable[Episode]) -> None:
    """Gives the head each training class's features, as far as `episodes` hold them."""
    embed = execution.trace(learner.embed_episode, reduce_retracing=True)
    classes: dict[tuple[int, int], dict[int, np.ndarray]] = collections.defaultdict(dict)
    for episode in episodes:
        labels = np.concatenate([episode.support_labels, episode.query_labels])
        records = np.concatenate([episode.support_records, episode.query_records])
        class_ids, features = np.asarray(episode.class_ids)[labels], embed(episode)[:2]
        for class_id, record, row in zip(class_ids, records, np.concatenate(features), strict=True):
            seen = classes[int(episode.source), class_id]
            if len(seen) < _FITTED_IMAGES_PER_CLASS:
                seen[record] = row.copy()
    learner.head.fit_classes([np.stack(list(seen.values())) for seen in classes.values()])


def choose_best(
    learner: EpisodicLearner, accuracy: Callable[[], float], known: float | None
) -> float:
    """Adopts the evaluation settings that validate best, and returns their accuracy.

    Args:
        accuracy: Validates the learner as it is.
        known: The accuracy with the current settings, if it has been measured.
    """
    current, scored = evaluation_settings(learner), []
    for settings in _candidates(learner):
        _adopt(learner, settings)
        score = known if known is not None and settings == current else accuracy()
        listed = ", ".join(f"{name} {value}" for name, value in settings.items())
        log.info("Validation with %s: %.2f", listed, score)
        scored.append((score, settings))
    if not scored:
        return accuracy() if known is None else known
    score, settings = max(scored, key=lambda pair: pair[0])
    _adopt(learner, settings)
    return score


def count_validations(learner: EpisodicLearner, is_known: bool) -> int:
    """How often `choose_best` will validate, if the current accuracy `is_known` or not."""
    current = evaluation_settings(learner)
    return sum(not is_known or each != current for each in _candidates(learner) or [current])


def _candidates(learner: EpisodicLearner) -> list[dict[str, Any]]:
    conditioning, of_head = learner.conditioning, learner.head.evaluation_choices()
    if conditioning.rows == 1 or not conditioning.eval_candidates:
        return of_head
    return [
        {"smoothing": m} | each for m in conditioning.eval_candidates for each in of_head or [{}]
    ]


def _adopt(learner: EpisodicLearner, settings: dict[str, Any]) -> None:
    if "smoothing" in settings:
        learner.conditioning.set_eval_smoothing(settings["smoothing"])
    learner.head.choose(settings)
