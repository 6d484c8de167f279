"""Classifiers over features. Importing registers them."""

from scone_tf.heads import (  # noqa: F401
    anil,
    centroid,
    cosine_prototypes,
    est,
    feat,
    generated,
    logistic,
    mahalanobis,
    projection,
    whitened,
)
