"""Zero-shot classification (Radford et al., 2021): the cosine to each class's name."""

import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import InputError, check_number
from scone_tf.heads.base import Head, unit_length
from scone_tf.layers.module import register

NAME_SCALE = 100.0  # CLIP's factor on the cosines. SigLIP's are 113 to 117.


@register
class ZeroShotHead(Head):
    """Ignores the support. It needs a model with a text tower, such as SigLIP.

        model = "hf://google/siglip2-base-patch16-224"
        results = evaluate_model(model, "RECORDS", head=ZeroShotHead())

    Args:
        scale: What the cosines are multiplied by.
    """

    title = "Zero-shot"
    reads_names = True

    def __init__(self, scale: float = NAME_SCALE) -> None:
        super().__init__()
        check_number("scale", scale, 1e-12)
        self.scale = scale

    def adapt(self, features: Tensor, labels: Tensor) -> Tensor:
        raise InputError(
            f"{self.title} needs the classes' names. Use it in `evaluate` or `predict`, on a model "
            "with a text tower, such as hf://google/siglip2-base-patch16-224."
        )

    def adapt_to_names(self, features: Tensor, labels: Tensor, names: Tensor) -> Tensor:
        return names

    def classify(self, state: Tensor, features: Tensor) -> Tensor:
        return self.scale * tf.matmul(unit_length(features), unit_length(state), transpose_b=True)
