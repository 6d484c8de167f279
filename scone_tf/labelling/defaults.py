"""Which features and which head a classifier uses, given the user's settings."""

import dataclasses
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from scone_tf import heads
from scone_tf.backbones.vit import ViT
from scone_tf.core import parts
from scone_tf.core.errors import BadSetting, InputError
from scone_tf.devices.hardware import Hardware
from scone_tf.devices.replicas import Replicas
from scone_tf.heads.base import Head
from scone_tf.heads.view_ridge import ViewRidgeHead
from scone_tf.labelling import tuners
from scone_tf.labelling.features import Featurizer, folds
from scone_tf.labelling.settings import PRESETS
from scone_tf.layers import module
from scone_tf.learners import transfer
from scone_tf.learners.episodic import AdaptsTo, EpisodicLearner, overrides
from scone_tf.storage import model_store
from scone_tf.system import files

PATCH_WEIGHT = 1.0  # Chosen by experiments/predict/choose.py.
# Each view's pooling and its block, in quarters of the depth. The tables were trained on these.
VIEWS = (
    ("class", 4), ("centre", 4), ("spread", 4), ("centre", 3), ("spread", 3), ("centre", 2),
    ("mean", 2), ("spread", 1),
)  # fmt: skip
TABLES = Path(__file__).with_name("view_tables.json")
_TABLES_FORMAT = 1
_LEAST_WIDTH_FOR_BFLOAT16 = 384
_NAMED_HEADS = {
    "means": heads.WhitenedHead,
    "logistic": heads.LogisticHead,
    "alpha_tim": heads.AlphaTimHead,
    "tim": heads.TimHead,
    "bd_cspn": heads.BdCspnHead,
    "laplacian_shot": heads.LaplacianShotHead,
}


def _is_plain_public(learner: EpisodicLearner) -> bool:
    """Whether neither training nor a tuning method has suited the weights to one head."""
    return learner.origin.is_public and learner.adapts_to < AdaptsTo.LABELS


def features_wanted(pooling: str, head: Any) -> str:
    """Equal for settings under which `open_model` gives the same features."""
    return "views" if (pooling, head) == ("auto", "auto") else pooling


def _load(name: str) -> EpisodicLearner:
    """A user's own folder goes before a preset of the same name."""
    if name not in PRESETS or os.path.exists(name):
        return model_store.load(name)
    address, image_size = PRESETS[name]
    learner = model_store.load(address)
    if image_size:
        learner.preprocessing = dataclasses.replace(learner.preprocessing, image_size=image_size)
    return learner


def open_featurizer(
    model: Any,
    pooling: str = "auto",
    head: Any = "auto",
    precision: str = "auto",
    tune: str | bool = False,
) -> Featurizer:
    """'auto' takes bfloat16 only where we have measured that it is faster and keeps the labels."""
    learner = open_model(model, pooling, head)
    if tune:
        learner = tuners.around(learner, choose_head(learner, head), tune)
    if precision == "auto":
        is_measured = folds(learner) and learner.backbone.width >= _LEAST_WIDTH_FOR_BFLOAT16
        fastest = Hardware().resolved_precision(Replicas(["/device:CPU:0"]))
        precision = "bfloat16" if is_measured and fastest == "mixed_bfloat16" else "float32"
    return Featurizer(learner, precision)


def open_model(model: Any, pooling: str = "auto", head: Any = "auto") -> EpisodicLearner:
    """Loads a model, or copies a learner, so that training it further changes no classifier."""
    if isinstance(model, str | os.PathLike):
        learner = _load(os.fspath(model))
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
    if pooling == "auto" and _is_plain_public(learner) and isinstance(learner.backbone, ViT):
        backbone = learner.backbone
        if features_wanted(pooling, head) == "views":
            blocks = {quarters: math.ceil(backbone.depth * quarters / 4) for _, quarters in VIEWS}
            backbone.views = tuple(f"{kind}:{blocks[quarters]}" for kind, quarters in VIEWS)
        else:
            backbone.views, backbone.patch_weight = (), PATCH_WEIGHT
        learner.set_execution(learner.embedder.execution)  # It measures the features again.
    return learner


def choose_head(learner: EpisodicLearner, head: Any) -> Head:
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
    if head == "auto" and len(getattr(learner.backbone, "views", ())) == len(VIEWS):
        return shipped_head(learner.feature_size)
    return _NAMED_HEADS["means" if head == "auto" else head]()


def shipped_head(feature_size: int, path: Path = TABLES) -> ViewRidgeHead:
    """The head for `VIEWS`, with the tables that benchmarks/domains/run.py has trained."""
    content = files.read_versioned(path, _TABLES_FORMAT)
    head = parts.build(content["head"])
    head.create_weights(feature_size, np.random.default_rng(0))
    tables = {name: np.array(rows, np.float32) for name, rows in content["tables"].items()}
    module.assign(module.named_weights(head), tables, path)
    return head


def write_tables(path: Path, head: ViewRidgeHead) -> None:
    arrays = module.snapshot(module.named_weights(head))
    tables = {name: np.round(np.float64(rows), 4).tolist() for name, rows in arrays.items()}
    content = {"format": _TABLES_FORMAT, "head": parts.describe(head), "tables": tables}
    files.write_json(path, content, indent=None)
