"""The Keras layers that condition a network on an episode's shots."""

from scone_tf.system import runtime

runtime.start_tensorflow()

from scone_tf.layers.conditioning import LogShotConditioning, ShotConditioning
from scone_tf.layers.film import Film

__all__ = ["Film", "LogShotConditioning", "ShotConditioning"]
