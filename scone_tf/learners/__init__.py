"""Few-shot methods, as Keras models. Importing them registers every part."""

from scone_tf.system import runtime

runtime.start_tensorflow()

from scone_tf.learners.cnaps import Cnaps
from scone_tf.learners.dipa import Dipa
from scone_tf.learners.ln_tune import LnTune
from scone_tf.learners.maml import Maml
from scone_tf.learners.metric import MetricLearner
from scone_tf.learners.pmf import Pmf
from scone_tf.learners.proto_maml import ProtoMaml
from scone_tf.learners.sur import SurLearner
from scone_tf.learners.tsa import Tsa
from scone_tf.learners.url import Url

__all__ = [
    "Cnaps",
    "Dipa",
    "LnTune",
    "Maml",
    "MetricLearner",
    "Pmf",
    "ProtoMaml",
    "SurLearner",
    "Tsa",
    "Url",
]
