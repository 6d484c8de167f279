"""Backbones, their conditional normalisation, and how they are run. Importing registers them."""

from scone_tf.nn import conditioning, conv4, resnet, resnet12, vit  # noqa: F401
