"""Feature extractors, and how they are run. Importing registers them."""

from scone_tf.backbones import conv4, resnet, resnet12, vit  # noqa: F401
