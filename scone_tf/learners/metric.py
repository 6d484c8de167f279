"""A backbone, a conditioning and a head: Prototypical Networks, Meta-Baseline and SCONE."""

from scone_tf.layers.module import register
from scone_tf.learners.episodic import EpisodicLearner
from scone_tf.learners.statistics import Statistics


@register
class MetricLearner(EpisodicLearner):
    """Classifies queries by comparing their features with the support set's.

        learner = MetricLearner(CosineHead(), ShotConditioning(50, 0.9), train_only="film")
        learner.attach(ResNet(), Preprocessing(128))

    `scone_tf.extending.EpisodicLearner` describes the arguments.
    """

    takes_fixed_shapes = True


def baseline(learner: EpisodicLearner) -> MetricLearner:
    """A new learner that shows what a pre-trained backbone achieves without `learner`'s method."""
    keeps_mode = learner.statistics in (Statistics.SUPPORT, Statistics.BATCH)
    return MetricLearner(
        learner.head.untrained(), statistics=learner.statistics if keeps_mode else "frozen"
    )
