"""DIPA (Perera and Halgamuge, 2024): scales and offsets in a ViT's last blocks, and anchors."""

import dataclasses
from typing import Any

import tensorflow as tf

from scone_tf.backbones.base import Backbone
from scone_tf.backbones.embedding import Embedder
from scone_tf.backbones.vit import ViT
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import InputError, check_integer, check_number
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.heads.base import unit_length
from scone_tf.layers import descent
from scone_tf.layers.context import EncoderState
from scone_tf.layers.module import register
from scone_tf.learners.tuning import Steps, Support, TuningLearner

_SHARPNESS, _MARGIN = 32.0, 0.1


def anchor_loss(features: Tensor, anchors: Tensor, labels: Tensor) -> Tensor:
    """Proxy-Anchor (Kim et al., 2020), of features [count, size] and anchors [way, size]."""
    cosines = tf.matmul(unit_length(features), unit_length(anchors), transpose_b=True)
    members = tf.one_hot(labels, tf.shape(anchors)[0])
    # The exponents stay below 36, which float32 holds.
    pulls = tf.reduce_sum(members * tf.exp(_SHARPNESS * (_MARGIN - cosines)), 0)
    pushes = tf.reduce_sum((1 - members) * tf.exp(_SHARPNESS * (_MARGIN + cosines)), 0)
    return tf.reduce_mean(tf.math.log1p(pulls) + tf.math.log1p(pushes))


@register
class Dipa(TuningLearner):
    """Tunes a scale and an offset after each norm and each dense layer of a block, with NAdam.

        scone_tf.evaluate_model("hf://facebook/dinov2-small", "RECORDS", learner=Dipa(steps=20))

    The blocks below the tuned ones see the support only once.

    Args:
        blocks: How many of the last blocks are tuned. It is the authors' number for sources that
            the backbone was not trained on; for the others, 7.
        fused_blocks: How many of the last blocks' class tokens make the features. A backbone that
            has `views` already keeps those.
        anchor_rate: Of the classes' anchors.
        examples_per_step: If set, each step draws so many examples, and does not take all.
            `TuningLearner` describes the rest.
    """

    _own_title = "DIPA"
    _rule = staticmethod(descent.nadam)

    def __init__(
        self,
        steps: Steps = 80,
        rate: float = 5e-3,
        blocks: int = 9,
        fused_blocks: int = 4,
        anchor_rate: float = 5.0,
        examples_per_step: int | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(steps, rate, **settings)
        check_integer("blocks", blocks)
        check_integer("fused_blocks", fused_blocks, 0)
        check_number("anchor_rate", anchor_rate)
        self.blocks, self.fused_blocks, self.anchor_rate = blocks, fused_blocks, anchor_rate
        if examples_per_step is not None:
            check_integer("examples_per_step", examples_per_step)
        self.examples_per_step = examples_per_step

    def attach(self, backbone: Backbone, preprocessing: Preprocessing, seed: int = 0) -> None:
        if isinstance(backbone, ViT) and not (backbone.views or backbone.pooling):
            numbers = range(backbone.depth, 0, -1)[: self.fused_blocks]
            backbone = backbone.with_views([f"class:{number}" for number in numbers])
        super().attach(backbone, preprocessing, seed)

    def check_backbone(self, backbone: Backbone) -> None:
        if not isinstance(backbone, ViT):
            raise InputError(
                f"DIPA adapts the blocks of a ViT, but the backbone is {backbone.title}. Use a "
                "ViT, or another learner, such as Tsa or LnTune."
            )

    def _mapped_layers(self) -> tuple[list[Any], list[Any]]:
        """The tuned blocks' norms, and their dense layers."""
        blocks = self.backbone.blocks[-self.blocks :]
        norms = [norm for block in blocks for norm in block.norms]
        return norms, [dense for block in blocks for dense in block.denses]

    def _parts(self) -> tuple[Embedder, Embedder]:
        """The blocks that stay as they are, and the tuned ones."""
        depth, execution = self.backbone.depth, self.embedder.execution
        tuned = min(self.blocks, depth)
        # Fewer blocks keep fewer activations, so more images fit into the same memory.
        taped = (execution.taped_images or execution.chunk_size) * depth // tuned
        all_fit = self.examples_per_step is not None and self.examples_per_step <= taped
        execution = dataclasses.replace(execution, taped_images=None if all_fit else taped)
        lower, upper = self.backbone.split(depth - tuned, self.preprocessing.image_size)
        return (
            Embedder(self.backbone, self.preprocessing, execution, lower),
            Embedder(self.backbone, self.preprocessing, execution, upper),
        )

    def _inputs(self, encoder: EncoderState, images: Tensor) -> Tensor:
        return self._parts()[0](encoder, images)[0]

    def _start(self, support: Support) -> descent.Values:
        norms, denses = self._mapped_layers()
        widths = {x.name: x.channels for x in norms} | {x.name: x.outputs for x in denses}
        maps = {name: (tf.ones([width]), tf.zeros([width])) for name, width in widths.items()}
        way = tf.reduce_max(support.labels) + 1
        anchors = tf.random.stateless_normal([way, self.feature_size], [0, 0])
        return {"maps": maps, "anchors": anchors * tf.sqrt(2 / tf.cast(way, tf.float32))}

    def _rates(self, values: descent.Values) -> dict[str, float]:
        return {"maps": self.rate, "anchors": self.anchor_rate}

    def _tuned(self, encoder: EncoderState, values: descent.Values) -> EncoderState:
        (norms, denses), maps, weights = self._mapped_layers(), values["maps"], {}
        films = {x.name: encoder.films[x.name].followed_by(*maps[x.name]) for x in norms}
        for dense in denses:
            scale, shift = maps[dense.name]
            weights[dense.kernel.path] = dense.kernel.value * scale
            weights[dense.bias.path] = dense.bias.value * scale + shift
        return encoder._replace(films=encoder.films | films, weights=weights)

    def _loss(self, values: descent.Values, support: Support, taken: Tensor) -> Tensor:
        inputs, labels = support.inputs, support.labels
        if self.examples_per_step:
            draws = tf.random.stateless_uniform(tf.shape(labels), [taken, 0])
            drawn = tf.argsort(draws)[: self.examples_per_step]
            inputs, labels = tf.gather(inputs, drawn), tf.gather(labels, drawn)
        features, _ = self._parts()[1](self._tuned(support.encoder, values), inputs, True)
        return anchor_loss(features, values["anchors"], labels)
