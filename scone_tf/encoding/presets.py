"""Which network, which views of it and which head a name and its settings stand for."""

import dataclasses
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from scone_tf import heads
from scone_tf.backbones.joined import Joined
from scone_tf.backbones.vit import ViT
from scone_tf.core import parts
from scone_tf.core.errors import BadSetting, InputError
from scone_tf.encoding import DEFAULT_MODEL, MODEL_WITH_NAMES
from scone_tf.encoding.encoder import is_bare_backbone
from scone_tf.heads.base import Head
from scone_tf.layers import module
from scone_tf.learners import transfer
from scone_tf.learners.episodic import AdaptsTo, EpisodicLearner, overrides
from scone_tf.learners.metric import MetricLearner
from scone_tf.storage import model_store
from scone_tf.system import files, runtime
from scone_tf.system.console import log


class Preset(NamedTuple):
    """Public weights, an image size in place of their own, and the weights of a second backbone."""

    weights: str
    image_size: int | None = None
    second: str | None = None


PRESETS = {
    "fast": Preset(DEFAULT_MODEL, 140),
    MODEL_WITH_NAMES: Preset(DEFAULT_MODEL, second="hf://google/siglip2-base-patch16-224"),
}
# Each view's pooling and its block, in quarters of the depth. The tables were trained on these.
VIEWS = (
    ("class", 4), ("centre", 4), ("spread", 4), ("centre", 3), ("spread", 3), ("centre", 2),
    ("mean", 2), ("spread", 1),
)  # fmt: skip
SECOND_VIEWS = (("class", 4), ("centre", 3), ("centre", 2), ("spread", 2))
TABLES = Path(__file__).with_name("view_tables.json")
NAME_TABLES = Path(__file__).with_name("name_tables.json")
TABLES_FORMAT = 1
_LEAST_WIDTH_FOR_FEWER_BITS = 384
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
        model, image_size, second = PRESETS[model]
        if second:
            return _open_both(model, second, pooling, head)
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
        learner = transfer.with_views(learner, _views(backbone, VIEWS), image_size)
        if backbone.pooling:
            return learner, _with_names(shipped_head(learner.feature_size), learner.feature_size)
        return learner, shipped_head(learner.feature_size)
    # Only SigLIP's own pooling can be compared with text.
    blends = pooling == "auto" and not backbone.pooling
    views = [f"blend:{backbone.depth}"] if blends else list(backbone.views)
    learner = transfer.with_views(learner, views, image_size)
    return learner, _head(learner, head)


def precision_for(learner: EpisodicLearner, wanted: str, may_round: bool = True) -> str:
    """'float32', 'bfloat16' or 'int8', as this machine suits.

    'auto' takes fewer bits only where we have measured that they are faster and as accurate.

    Args:
        may_round: Whether 'auto' may take int8.
    """
    has_gpu, backbone = bool(tf.config.get_visible_devices("GPU")), learner.backbone
    is_fixed = is_bare_backbone(learner)
    if wanted == "int8" and not (is_fixed and backbone.int8_kernels()):
        raise InputError(
            "int8 is for a vision transformer that does not adapt to the examples, and "
            f"{learner.origin.name} is none. Leave --precision out."
        )
    if wanted == "bfloat16" and not (has_gpu or runtime.has_bfloat16()):
        log.info("This CPU has no bfloat16, so float32 is far faster, and is used in its place.")
        return "float32"
    if wanted != "auto":
        return wanted
    backbone = backbone.first if isinstance(backbone, Joined) else backbone
    is_measured = (
        isinstance(backbone, ViT)
        and len(backbone.views) == len(VIEWS)
        and backbone.width >= _LEAST_WIDTH_FOR_FEWER_BITS
    )
    if has_gpu or not is_measured:
        return "float32"
    if may_round and is_fixed:
        return "int8"
    return "bfloat16" if runtime.has_bfloat16() else "float32"


def shipped_head(feature_size: int, path: Path = TABLES) -> Head:
    """A head with the tables that benchmarks/domains has trained. The default is for `VIEWS`."""
    content = files.read_versioned(path, TABLES_FORMAT)
    tables = {name: np.array(rows, np.float32) for name, rows in content["tables"].items()}
    return _with_tables(parts.build(content["head"]), feature_size, tables, path)


def cascade(first: Head, second: Head, sizes: tuple[int, int], **settings: Any) -> Head:
    """A cascade of copies of two heads, for features of these two sizes."""
    head = heads.CascadeHead(parts.copy(first), parts.copy(second), sizes[0], **settings)
    tables = {f"first_{name}": x for name, x in _tables(first).items()} | _tables(second)
    return _with_tables(head, sizes[1], tables, "the cascade")


def _views(backbone: ViT, views: Sequence[tuple[str, int]]) -> list[str]:
    return [f"{kind}:{math.ceil(backbone.depth * quarters / 4)}" for kind, quarters in views]


def _open_both(first: str, second: str, pooling: str, head: Any) -> tuple[EpisodicLearner, Head]:
    """Both backbones on the pixels of the first."""
    if pooling != "auto":
        raise InputError(f"{MODEL_WITH_NAMES} has its own pooling. Leave --pooling out.")
    one, other = model_store.load(first), model_store.load(second)
    given, wanted = one.preprocessing, other.preprocessing
    backbone = Joined(
        one.backbone.with_views(_views(one.backbone, VIEWS)),
        other.backbone.with_views(_views(other.backbone, SECOND_VIEWS)),
        np.divide(given.std, wanted.std).tolist(),
        (np.subtract(given.mean, wanted.mean) / wanted.std).tolist(),
    )
    learner = MetricLearner(heads.CosineHead())
    learner.attach(backbone, given)
    data = f"{one.origin.public_data} and {other.origin.public_data}"
    learner.origin = dataclasses.replace(other.origin, name=MODEL_WITH_NAMES, public_data=data)
    if head != "auto":
        return learner, _head(learner, head)
    sizes = backbone.first.feature_size(given.image_size), learner.feature_size
    return learner, cascade(shipped_head(sizes[0]), shipped_head(sizes[1], NAME_TABLES), sizes)


def _with_names(head: Head, feature_size: int) -> Head:
    """The default's head, with the tables for names that were trained beside both backbones."""
    named = heads.NamedRidgeHead(**parts.settings(parts.copy(head)))
    tables = files.read_versioned(NAME_TABLES, TABLES_FORMAT)["tables"]
    tables = {name: np.float32(rows) for name, rows in tables.items()} | _tables(head)
    return _with_tables(named, feature_size, tables, NAME_TABLES)


def _tables(head: Head) -> dict[str, np.ndarray]:
    return module.snapshot(module.named_weights(head))


def _with_tables(head: Head, feature_size: int, tables: dict[str, Any], origin: object) -> Head:
    head.create_weights(feature_size, np.random.default_rng(0))
    if tables:
        module.assign(module.named_weights(head), tables, origin)
    return head


def _is_plain_public(learner: EpisodicLearner) -> bool:
    """Whether neither training nor a tuning method has suited the weights to one head."""
    return learner.origin.is_public and learner.adapts_to < AdaptsTo.LABELS


def _head(learner: EpisodicLearner, head: Any) -> Head:
    if isinstance(head, Head):
        return _with_tables(parts.copy(head), learner.feature_size, _tables(head), "`head`")
    if not isinstance(head, str):
        raise BadSetting(f"`head` is a {type(head).__name__}. Give one from `scone_tf.heads`.")
    if head == "model" or (head == "auto" and not _is_plain_public(learner)):
        return learner.head
    return _NAMED_HEADS["means" if head == "auto" else head]()
