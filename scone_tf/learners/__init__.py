"""Few-shot methods, as Keras models. Importing them registers every part."""

from scone_tf.system import runtime

runtime.start_tensorflow()

from scone_tf.learners.cnaps import Cnaps
from scone_tf.learners.maml import Maml
from scone_tf.learners.metric import MetricLearner
from scone_tf.learners.proto_maml import ProtoMaml
from scone_tf.learners.sur import SurLearner

__all__ = ["Cnaps", "Maml", "MetricLearner", "ProtoMaml", "SurLearner"]
