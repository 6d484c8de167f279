"""Proto-MAML (Triantafillou et al., 2020): MAML whose head starts from the prototypes."""

from keras import ops

from scone_tf.core import parts
from scone_tf.core.episode import Tensor
from scone_tf.heads.centroid import class_means
from scone_tf.learners.maml import GradientLearner


@parts.register
class ProtoMaml(GradientLearner):
    """Takes any way. With no inner steps, it classifies as Prototypical Networks do."""

    @property
    def title(self) -> str:
        return "First-order Proto-MAML" if self.first_order else "Proto-MAML"

    def first_head(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        means = class_means(features, labels)
        return 2 * ops.transpose(means), -ops.sum(ops.square(means), axis=1)
