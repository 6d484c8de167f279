"""From gin files to a `Recipe`. The only package that imports gin."""

from scone_tf.config.finding import config_folder, find_config
from scone_tf.config.learner import load_learner
from scone_tf.config.loading import load

__all__ = ["config_folder", "find_config", "load", "load_learner"]
