"""Proto-MAML (Triantafillou et al., 2020): MAML whose head starts from the prototypes."""

from keras import ops

from scone_tf.core.episode import Tensor
from scone_tf.heads.base import summed
from scone_tf.heads.centroid import class_means
from scone_tf.layers.module import register
from scone_tf.learners.maml import GradientLearner, LinearStart


class _PrototypeStart(LinearStart):
    title = "Proto-MAML"

    def adapt(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        means = class_means(features, labels)
        return 2 * ops.transpose(means), -summed(ops.square(means), 1)


@register
class ProtoMaml(GradientLearner):
    """Proto-MAML: MAML with a head that starts from the prototypes, so it takes any way.

    With no inner steps, it classifies as Prototypical Networks do.

        learner = ProtoMaml(inner_steps=2)
        results = evaluate_model("runs/demo", "RECORDS", learner=learner)
    """

    def _new_head(self) -> LinearStart:
        return _PrototypeStart()
