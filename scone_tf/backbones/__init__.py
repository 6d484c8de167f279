"""Feature extractors, whose normalisation layers are conditional."""

from scone_tf.system import runtime

runtime.start_tensorflow()

from scone_tf.backbones.conv4 import Conv4
from scone_tf.backbones.joined import Joined
from scone_tf.backbones.keras_backbone import KerasBackbone
from scone_tf.backbones.resnet import ResNet
from scone_tf.backbones.resnet12 import ResNet12
from scone_tf.backbones.vit import ViT

__all__ = ["Conv4", "Joined", "KerasBackbone", "ResNet", "ResNet12", "ViT"]
