"""The default model on a grid of patches in the picture's own shape, which `predict` lacks."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from scone_tf.backbones import views, vit
from scone_tf.core.episode import Tensor
from scone_tf.encoding.encoder import Encoder
from scone_tf.layers.context import Context
from scone_tf.layers.normalization import standardised


def embed(encoder: Encoder, images: Sequence[Any]) -> list[np.ndarray]:
    """Each file's or array's features, from about as many patches as the model's square has."""
    backbone, preprocessing = encoder.learner.backbone, encoder.learner.preprocessing
    patch, found = backbone.patch_size, []
    side = preprocessing.image_size // patch
    for image in images:
        picture = Image.fromarray(image) if isinstance(image, np.ndarray) else Image.open(image)
        rows = round(side * math.sqrt(picture.height / picture.width))
        columns = round(side**2 / rows)
        picture = picture.convert("RGB").resize((columns * patch, rows * patch), Image.BICUBIC)
        pixels = (np.asarray(picture) / 255 - preprocessing.mean) / preprocessing.std
        patches = pixels.reshape(rows, patch, columns, -1).swapaxes(1, 2)
        traced = _network(encoder, rows, columns)
        found.append(traced(np.float32(patches.reshape(rows * columns, -1))).numpy()[0])
    return found


@functools.cache
def _network(encoder: Encoder, rows: int, columns: int) -> Any:
    """Maps standardised patches [rows × columns, 3 × patch²] to features [1, size]."""
    backbone = encoder.learner.backbone
    wanted, context = views.parse(backbone.views, backbone.depth), Context(encoder.state)
    down, across = (vit._bicubic_weights(backbone.grid, n, False) for n in (rows, columns))
    positions = np.einsum("ri,ijw,cj->rcw", down, backbone.positions.numpy(), across, optimize=True)
    focus = [np.exp(-views._FOCUS * np.linspace(-1, 1, n) ** 2) for n in (rows, columns)]
    central = np.float32(np.outer(*focus).reshape(1, 1, -1) / np.outer(*focus).sum())
    final = encoder.state.films[backbone.norm.name]

    def features(patches: Tensor) -> Tensor:
        x = backbone.patches(patches, context=context) + positions.reshape(rows * columns, -1)
        first, pooled = tf.concat([backbone.tokens.value, x], 0)[None], {}
        for number, tokens in backbone.each_block(first, context, range(1, backbone.depth + 1)):
            for view in (view for view in wanted if view.block == number):
                token, rest = tf.split(standardised(tokens, backbone.epsilon), [1, -1], 1)
                kind = view.kind
                if kind == "centre":  # The product's own takes the grid to be square.
                    kind, rest = "mean", tf.matmul(central, rest)
                is_last = number == backbone.depth
                token = token[:, 0] * final.gamma + final.beta
                pooled[view] = views.pool(view._replace(kind=kind), token, rest, final, is_last)
        return tf.concat([pooled[view] for view in wanted], 1)

    return tf.function(features, autograph=False)
