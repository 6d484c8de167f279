"""The tuning methods as `predict --tune` sets them, and what they cost."""

from typing import Any

import numpy as np
import psutil

from scone_tf.backbones.resnet import ResNet
from scone_tf.backbones.vit import ViT
from scone_tf.core import parts
from scone_tf.core.errors import InputError
from scone_tf.heads.base import Head
from scone_tf.layers import module
from scone_tf.learners import Dipa, LnTune, MetricLearner, Pmf, Tsa, Url, transfer
from scone_tf.learners.episodic import EpisodicLearner
from scone_tf.learners.tuning import TuningLearner

_STEPS = ((1, 0), (5, 30), (20, 60))
_TUNERS: dict[str, tuple[type[TuningLearner], dict[str, Any]]] = {
    "dipa": (Dipa, {"blocks": 4, "fused_blocks": 0, "examples_per_step": 16}),
    "tsa": (Tsa, {}),
    "url": (Url, {}),
    "ln_tune": (LnTune, {}),
    "pmf": (Pmf, {"rate": 1e-5}),
}
_PASSES_PER_GRADIENT = 5  # An image's gradient, in the time of its features.
_BYTES_PER_PIXEL = 24  # Of an example: its pixels and its cached tokens, each twice.
_BYTES_OF_ACTIVATIONS = 1 << 30


def around(model: EpisodicLearner, head: Head, name: str | bool) -> TuningLearner:
    """A tuner on a copy of the model and the head. True takes the one that suits the backbone."""
    if type(model) is not MetricLearner or model.statistics not in TuningLearner._modes:
        raise InputError(
            f"{model.origin.name} adapts to the examples in a way of its own. Leave --tune out."
        )
    if not isinstance(name, str):
        suited = {ViT: "dipa", ResNet: "tsa"}
        name = suited.get(type(model.backbone), "ln_tune" if model.backbone.films() else "url")
    method, settings = _TUNERS[name]
    tuner = method(
        steps=_STEPS, head=parts.copy(head), conditioning=parts.copy(model.conditioning),
        statistics=model.statistics.value, **settings,
    )  # fmt: skip
    transfer.transfer(model, tuner)
    weights = module.snapshot(module.named_weights(head))
    module.assign(module.named_weights(tuner.head), weights, "`head`")
    return tuner


def passes_per_step(tuner: TuningLearner, examples: int) -> float:
    """About how many images could be embedded in the time of one step."""
    if isinstance(tuner, Url):
        return 0
    if isinstance(tuner, Dipa):
        share = min(tuner.blocks / tuner.backbone.depth, 1)
        return _PASSES_PER_GRADIENT * share * min(tuner.examples_per_step or examples, examples)
    return _PASSES_PER_GRADIENT * examples * (1 if isinstance(tuner, Tsa) else 2)


def check_memory(tuner: TuningLearner, examples: int) -> None:
    needed = _BYTES_OF_ACTIVATIONS + examples * _BYTES_PER_PIXEL * tuner.preprocessing.image_size**2
    if isinstance(tuner, Pmf):  # The weights, their gradients and Adam's two averages, each twice.
        needed += 32 * sum(int(np.prod(weight.shape)) for weight in tuner.backbone.weights)
    if needed > (free := psutil.virtual_memory().available):
        raise InputError(
            f"Tuning on {examples:,} examples needs about {needed / 2**30:.1f} GiB of memory, "
            f"but {free / 2**30:.1f} are free. Close other programs, use fewer examples or "
            "--model=fast, or leave --tune out."
        )
