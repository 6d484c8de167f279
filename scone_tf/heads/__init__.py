"""Classifiers over features. Importing registers them."""

from scone_tf.heads import centroid, logistic, whitened  # noqa: F401
