"""Keras models that the trainer can train. Importing registers them, and their parts."""

from scone_tf.learners import classifier, cnaps, maml, metric, proto_maml, sur  # noqa: F401
