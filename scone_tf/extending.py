"""What a method of your own builds on. docs/extending.md has worked examples."""

from scone_tf.heads.base import Head
from scone_tf.layers.context import EncoderState
from scone_tf.layers.module import register
from scone_tf.learners.episodic import Adapted, AdaptsTo, EpisodicLearner

__all__ = ["Adapted", "AdaptsTo", "EncoderState", "EpisodicLearner", "Head", "register"]
