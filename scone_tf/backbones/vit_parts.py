"""A vision transformer cut in two, so that tuning its last blocks runs the others only once."""

import dataclasses
from typing import Any

import tensorflow as tf

from scone_tf.backbones.embedding import Embedder, Execution
from scone_tf.backbones.vit import ViT
from scone_tf.core.episode import Tensor
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.layers.context import Context


@dataclasses.dataclass(frozen=True)
class _Part:
    """Stands in for the backbone. It is no Keras layer, since it owns no weights."""

    whole: ViT
    cut: int

    def __getattr__(self, name: str) -> Any:
        return getattr(self.whole, name)


class _Lower(_Part):
    def feature_size(self, image_size: int) -> int:
        vit = self.whole
        tokens = 1 + vit.registers + (image_size // vit.patch_size) ** 2
        return (tokens + len(vit._views_up_to(self.cut))) * vit.width

    def __call__(self, images: Tensor, *, context: Context) -> Tensor:
        rows = self.whole._lower(images, context, self.cut)
        return tf.reshape(rows, [-1, self.feature_size(images.shape[1])])


class _Upper(_Part):
    takes_pixels = True  # So nothing standardises the tokens.

    def __call__(self, rows: Tensor, *, context: Context) -> Tensor:
        return self.whole._upper(
            tf.cast(rows[:, 0], tf.float32), context, self.cut, rows.dtype.name
        )


class _TokenEmbedder(Embedder):
    def _checked(self, images: Tensor) -> Tensor:
        """Gives flat tokens the rank of images, [count, 1, rows, width]."""
        width = self._backbone.width
        return tf.reshape(images, [-1, 1, images.shape[1] // width, width])


def split(
    backbone: ViT, cut: int, preprocessing: Preprocessing, execution: Execution
) -> tuple[Embedder, Embedder]:
    """The first embeds images with `cut` blocks. The second maps its results to the features."""
    lower: Any = _Lower(backbone, cut)
    upper: Any = _Upper(backbone, cut)
    return Embedder(lower, preprocessing, execution), _TokenEmbedder(
        upper, preprocessing, execution
    )
