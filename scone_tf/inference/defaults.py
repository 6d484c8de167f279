"""Which features and which head a classifier uses, given the user's settings."""

import os
from typing import Any

import numpy as np

from scone_tf.backbones.vit import ViT
from scone_tf.core import parts
from scone_tf.core.errors import BadSetting, InputError
from scone_tf.heads.base import Head
from scone_tf.heads.logistic import LogisticHead
from scone_tf.heads.whitened import WhitenedHead
from scone_tf.layers import module
from scone_tf.learners import transfer
from scone_tf.learners.episodic import EpisodicLearner, overrides
from scone_tf.storage import model_store

PATCH_WEIGHT = 1.0  # Chosen by experiments/predict/choose.py.


def features_wanted(pooling: str, head: Any) -> str:
    """Equal for settings under which `open_model` gives the same features."""
    return pooling


def open_model(model: Any, pooling: str = "auto", head: Any = "auto") -> EpisodicLearner:
    """Loads a model, or copies a learner, so that training it further changes no classifier."""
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
    if pooling == "auto" and learner.origin.is_public and isinstance(learner.backbone, ViT):
        learner.backbone.patch_weight = PATCH_WEIGHT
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
    if head == "model" or (head == "auto" and not learner.origin.is_public):
        return learner.head
    return LogisticHead() if head == "logistic" else WhitenedHead()
