"""DINOv2 in transformers' layout: every size, with or without registers."""

import math
from typing import Any

import numpy as np

from scone_tf.backbones.vit import ViT
from scone_tf.core.errors import InputError
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.heads.centroid import CosineHead
from scone_tf.learners.metric import MetricLearner
from scone_tf.storage.pretrained import hub, imported
from scone_tf.storage.pretrained.imported import INTERPOLATIONS, PREPROCESSOR
from scone_tf.system import files


def describes(config: dict[str, Any]) -> bool:
    return config.get("model_type") in ("dinov2", "dinov2_with_registers")


def load(repository: hub.Repository, config: dict[str, Any]) -> MetricLearner:
    if config.get("hidden_act", "gelu") != "gelu":
        raise InputError(f"{repository.name} has a changed activation. Use a model with 'gelu'.")
    with files.fields_of(repository.file(PREPROCESSOR)):
        preprocessing = _preprocessing(repository.json(PREPROCESSOR), repository.name)
    # A model with a classifier on top keeps the backbone under a prefix.
    prefix, gated = config["model_type"] + ".", config.get("use_swiglu_ffn", False)
    depth, heads = config["num_hidden_layers"], config["num_attention_heads"]
    theirs = {name.removeprefix(prefix): array for name, array in repository.weights().items()}
    with files.fields_of(repository.file(hub.WEIGHTS)):
        arrays = _convert(theirs, depth, gated)
        hidden, width = arrays["block0.contract/kernel"].shape
    backbone = ViT(
        width, depth, heads, hidden, config["patch_size"], len(arrays["backbone/positions"]),
        len(arrays["backbone/tokens"]) - 1, gated, config.get("layer_norm_eps", 1e-6),
    )  # fmt: skip
    learner = MetricLearner(CosineHead())
    return imported.attach(learner, backbone, preprocessing, arrays, repository.name, "LVD-142M")


def _preprocessing(settings: dict[str, Any], name: str) -> Preprocessing:
    steps = ("do_resize", "do_center_crop", "do_rescale", "do_normalize")
    size, crop = settings["size"].get("shortest_edge"), settings["crop_size"]
    usual = size and crop["height"] == crop["width"] and settings["resample"] in INTERPOLATIONS
    if not usual or not all(settings.get(step, True) for step in steps):
        raise InputError(
            f"The {PREPROCESSOR} of {name} has steps that scone_tf lacks. Use one that resizes "
            "the shortest edge, crops a square and normalises, as hf://facebook/dinov2-small does."
        )
    return Preprocessing(
        crop["height"], "shorter_side", INTERPOLATIONS[settings["resample"]],
        crop["height"] / size, settings["image_mean"], settings["image_std"],
    )  # fmt: skip


def _convert(theirs: dict[str, np.ndarray], depth: int, gated: bool) -> dict[str, np.ndarray]:
    positions = theirs["embeddings.position_embeddings"][0]
    grid, width = math.isqrt(len(positions) - 1), positions.shape[1]
    registers = theirs.get("embeddings.register_tokens", np.zeros((1, 0, width), np.float32))[0]
    patches = "embeddings.patch_embeddings.projection"
    ours = {
        "backbone/tokens": np.vstack([theirs["embeddings.cls_token"][0] + positions[0], registers]),
        "backbone/positions": positions[1:].reshape(grid, grid, width),
        "patches/kernel": theirs[f"{patches}.weight"].transpose(2, 3, 1, 0).reshape(-1, width),
        "patches/bias": theirs[f"{patches}.bias"],
    }
    roles = {role: f"attention.attention.{role}" for role in ("query", "key", "value")}
    roles["output"] = "attention.output.dense"
    roles["expand"] = "mlp.weights_in" if gated else "mlp.fc1"
    roles["contract"] = "mlp.weights_out" if gated else "mlp.fc2"
    dense: dict[str, str] = {}
    norms = {"norm": "layernorm"}
    for number in range(depth):
        block, layer = f"block{number}", f"encoder.layer.{number}"
        dense |= {f"{block}.{role}": f"{layer}.{name}" for role, name in roles.items()}
        for i in (1, 2):
            ours[f"{block}/gain{i}"] = theirs[f"{layer}.layer_scale{i}.lambda1"]
            norms[f"{block}.norm{i}"] = f"{layer}.norm{i}"
    return ours | imported.layers(theirs, dense, norms)
