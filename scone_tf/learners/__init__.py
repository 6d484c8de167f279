"""Keras models that the trainer can train. Importing registers them, and their parts."""

from scone_tf.learners import classifier, metric  # noqa: F401
