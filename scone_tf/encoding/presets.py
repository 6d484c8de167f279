"""Which network, which views of it and which head a name and its settings stand for."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from scone_tf import heads
from scone_tf.backbones.vit import ViT
from scone_tf.core import parts
from scone_tf.core.errors import BadSetting, InputError
from scone_tf.encoding import DEFAULT_MODEL
from scone_tf.heads.base import Head
from scone_tf.heads.view_ridge import ViewRidgeHead
from scone_tf.layers import module
from scone_tf.learners import transfer
from scone_tf.learners.episodic import AdaptsTo, EpisodicLearner, overrides
from scone_tf.storage import model_store
from scone_tf.system import files, runtime
from scone_tf.system.console import log


class Preset(NamedTuple):
    """Public weights, and an image size in place of their own."""

    weights: str
    image_size: int | None = None


PRESETS = {"fast": Preset(DEFAULT_MODEL, 140), "accurate": Preset("hf://facebook/dinov2-base")}
# Each view's pooling and its block, in quarters of the depth. The tables were trained on these.
VIEWS = (
    ("class", 4), ("centre", 4), ("spread", 4), ("centre", 3), ("spread", 3), ("centre", 2),
    ("mean", 2), ("spread", 1),
)  # fmt: skip
TABLES = Path(__file__).with_name("view_tables.json")
TABLES_FORMAT = 1
_LEAST_WIDTH_FOR_BFLOAT16 = 384
_NAMED_HEADS = {
    "means": heads.WhitenedHead,
    "logistic": heads.LogisticHead,
    "alpha_tim": heads.AlphaTimHead,
    "tim": heads.TimHead,
    "bd_cspn": heads.BdCspnHead,
    "laplacian_shot": heads.LaplacianShotHead,
}


def is_preset(model: Any) -> bool:
    """A user's own folder goes before a preset of the same name."""
    return isinstance(model, str) and model in PRESETS and not os.path.exists(model)


def open_model(
    model: Any, pooling: str = "auto", head: Any = "auto"
) -> tuple[EpisodicLearner, Head]:
    """Loads a model, or copies a learner, so that training it further changes no classifier.

    Returns:
        The learner, with the views that the head wants, and that head.
    """
    image_size = None
    if is_preset(model):
        model, image_size = PRESETS[model]
    if isinstance(model, str | os.PathLike):
        learner = model_store.load(os.fspath(model))
    elif isinstance(model, EpisodicLearner):
        model.check_attached()
        learner = transfer.duplicate(model)
    else:
        raise BadSetting(f"`model` is a {type(model).__name__}. Give a learner, or a path.")
    if overrides(learner, "classify"):
        raise InputError(
            f"{learner.title} has a `classify` of its own, but labelling and exporting apply "
            "`embed` and then the head. Move that code into `embed` or into a head."
        )
    backbone = learner.backbone
    if not (_is_plain_public(learner) and isinstance(backbone, ViT)):
        return learner, _head(learner, head)
    if (pooling, head) == ("auto", "auto"):
        views = [f"{kind}:{math.ceil(backbone.depth * quarters / 4)}" for kind, quarters in VIEWS]
        learner = transfer.with_views(learner, views, image_size)
        return learner, shipped_head(learner.feature_size)
    views = [f"blend:{backbone.depth}"] if pooling == "auto" else list(backbone.views)
    learner = transfer.with_views(learner, views, image_size)
    return learner, _head(learner, head)


def precision_for(learner: EpisodicLearner, wanted: str) -> str:
    """'float32' or 'bfloat16', as this machine suits.

    'auto' takes bfloat16 only where we have measured that it is faster and keeps the labels.
    """
    has_gpu = bool(tf.config.get_visible_devices("GPU"))
    if wanted == "bfloat16" and not (has_gpu or runtime.has_bfloat16()):
        log.info("This CPU has no bfloat16, so float32 is far faster, and is used in its place.")
        return "float32"
    if wanted != "auto":
        return wanted
    backbone = learner.backbone
    is_measured = (
        isinstance(backbone, ViT)
        and len(backbone.views) == len(VIEWS)
        and backbone.width >= _LEAST_WIDTH_FOR_BFLOAT16
    )
    return "bfloat16" if is_measured and not has_gpu and runtime.has_bfloat16() else "float32"


def shipped_head(feature_size: int, path: Path = TABLES) -> ViewRidgeHead:
    """The head for `VIEWS`, with the tables that benchmarks/domains/run.py has trained."""
    content = files.read_versioned(path, TABLES_FORMAT)
    head = parts.build(content["head"])
    head.create_weights(feature_size, np.random.default_rng(0))
    tables = {name: np.array(rows, np.float32) for name, rows in content["tables"].items()}
    module.assign(module.named_weights(head), tables, path)
    return head


def _is_plain_public(learner: EpisodicLearner) -> bool:
    """Whether neither training nor a tuning method has suited the weights to one head."""
    return learner.origin.is_public and learner.adapts_to < AdaptsTo.LABELS


def _head(learner: EpisodicLearner, head: Any) -> Head:
    if isinstance(head, Head):
        copy = parts.copy(head)
        copy.create_weights(learner.feature_size, np.random.default_rng(0))
        if trained := module.snapshot(module.named_weights(head)):
            module.assign(module.named_weights(copy), trained, "`head`")
        return copy
    if not isinstance(head, str):
        raise BadSetting(f"`head` is a {type(head).__name__}. Give one from `scone_tf.heads`.")
    if head == "model" or (head == "auto" and not _is_plain_public(learner)):
        return learner.head
    return _NAMED_HEADS["means" if head == "auto" else head]()
