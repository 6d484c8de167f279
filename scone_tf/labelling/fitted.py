"""Everything that a classifier has learned."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.heads.base import Head
from scone_tf.labelling import bulk, held_out, suggestions, trust
from scone_tf.labelling.decision import Decision
from scone_tf.labelling.features import Featurizer
from scone_tf.labelling.pixels import PixelReader
from scone_tf.labelling.support import Support, numbered
from scone_tf.learners.episodic import AdaptsTo


@dataclasses.dataclass(frozen=True)
class Fitted:
    """`twins` has the positions of near copies. A loaded classifier lacks it and `held`."""

    featurizer: Featurizer
    reader: PixelReader
    support: Support
    decision: Decision
    report: trust.Report
    held: held_out.HeldOut | None = None
    twins: Sequence[tuple[int, int]] = ()

    @property
    def classes(self) -> list[Any]:
        return [name for name, _ in self.report.shots]


def check_way(featurizer: Featurizer, head: Head, way: int) -> None:
    head.check_way(way, "Choose another head, such as 'means'.")
    if featurizer.learner.adapts_to is AdaptsTo.LABELS:  # It tunes through its own head.
        featurizer.learner.head.check_way(way, "Use a model that takes any, such as Proto-MAML.")


def fit(
    featurizer: Featurizer,
    reader: PixelReader,
    support: Support,
    head: Head,
    validator: held_out.CrossValidator | None = None,
    held: held_out.HeldOut | None = None,
) -> Fitted:
    """Fits the head, and judges it on held-out examples unless `held` has such results.

    A caller that fits often gives a `validator`, which spares tracing the head each time.
    """
    (classes, labels), features = numbered(support.names), support.features
    tuned = support.adapted.head if head is featurizer.learner.head else None
    decision = Decision.fit(head, tf.constant(features), tf.constant(labels), tuned)
    decision.check_transductive(features)
    if held is None and featurizer.learner.adapts_to is AdaptsTo.LABELS:
        held = held_out.by_adapting(featurizer, head, support.pixels, labels)
    elif held is None:
        held = (validator or held_out.CrossValidator(head, features.shape[1]))(features, labels)
    # Features that have seen their labels lie too far from the other classes.
    if featurizer.learner.adapts_to is AdaptsTo.LABELS and len(held.labels):
        limit = trust.unknown_limit(held, held.all_distances, held.labels)
    else:
        some = held_out.affordable(np.arange(len(labels)), len(classes))
        limit = trust.unknown_limit(
            held, np.asarray(decision.distances(features[some])), labels[some]
        )
    decision = dataclasses.replace(decision, factor=trust.calibration_factor(held))
    twins = suggestions.near_copies(bulk.comparable(head, features))
    files = support.files
    pairs = [(files[first], files[copy]) for copy, first in twins]
    report = dataclasses.replace(trust.report(classes, labels, held, limit), near_copies=pairs)
    return Fitted(featurizer, reader, support, decision, report, held, twins)
