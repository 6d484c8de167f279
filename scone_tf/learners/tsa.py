"""Task-specific adapters (Li, Liu and Bilen, 2022), beside a ResNet's convolutions."""

from typing import Any

import tensorflow as tf

from scone_tf.backbones.base import Backbone
from scone_tf.backbones.resnet import ResidualBlock
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import InputError
from scone_tf.layers import descent, module
from scone_tf.layers.context import EncoderState
from scone_tf.layers.conv import ConvNorm
from scone_tf.layers.module import register
from scone_tf.learners.tuning import Steps, Support
from scone_tf.learners.url import ALIGNMENT, AligningLearner

_START = 1e-4  # Times the identity.


def _adapted_units(backbone: Backbone) -> list[ConvNorm]:
    blocks = [layer for layer in module.sublayers(backbone) if isinstance(layer, ResidualBlock)]
    return [unit for block in blocks for unit in block.units if unit.shape[0] == 3]


@register
class Tsa(AligningLearner):
    """Adds a 1 x 1 convolution to each 3 x 3 one in a residual block, and URL's matrix at the end.

        learner = Tsa(steps=40)
        results = evaluate_model("hf://timm/resnet18.a1_in1k", "RECORDS", learner=learner)

    Args:
        rate: Of the adapters, under Adadelta; the matrix gets twice that. It is the authors' for
            sources that the backbone was not trained on; for the others, 0.05. `TuningLearner`
            describes the rest.
    """

    _own_title = "TSA"

    def __init__(self, steps: Steps = 40, rate: float = 0.5, **settings: Any) -> None:
        super().__init__(steps, rate, **settings)

    def check_backbone(self, backbone: Backbone) -> None:
        if not _adapted_units(backbone):
            raise InputError(
                f"TSA adapts the residual blocks of a ResNet or ResNet12, but the backbone is "
                f"{backbone.title}. Use one of those, or another learner, such as LnTune or Url."
            )

    def _start(self, support: Support) -> descent.Values:
        units = _adapted_units(self.backbone)
        adapters = {unit.kernel.path: _START * tf.eye(*unit.shape[2:]) for unit in units}
        return super()._start(support) | {"adapters": adapters}

    def _rates(self, values: descent.Values) -> dict[str, float]:
        return {"adapters": self.rate, ALIGNMENT: 2 * self.rate}

    def _tuned(self, encoder: EncoderState, values: descent.Values) -> EncoderState:
        # A 1 x 1 convolution of the same stride reads the pixel under the kernel's centre.
        border, weights = [[1, 1], [1, 1], [0, 0], [0, 0]], {}
        for unit in _adapted_units(self.backbone):
            adapter = values["adapters"][unit.kernel.path]
            weights[unit.kernel.path] = unit.kernel.value + tf.pad(adapter[None, None], border)
        return super()._tuned(encoder._replace(weights=weights), values)

    def _loss(self, values: descent.Values, support: Support, taken: Tensor) -> Tensor:
        features = self._features(values, support, support.inputs)
        return self._class_mean_loss(features, features, support.labels)
