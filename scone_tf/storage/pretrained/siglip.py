"""SigLIP and SigLIP 2 of a fixed resolution, in transformers' layout: both towers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.backbones.text import TextTower
from scone_tf.backbones.vit import ViT
from scone_tf.core.errors import InputError
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.heads.centroid import CosineHead
from scone_tf.layers import module
from scone_tf.learners.metric import MetricLearner
from scone_tf.storage.pretrained import hub, imported
from scone_tf.system import files

# A config.json leaves out whatever equals these, which are transformers' own.
_DEFAULTS = {"num_attention_heads": 12, "layer_norm_eps": 1e-6, "hidden_act": "gelu_pytorch_tanh"}
_TOKENS = "text_model.embeddings.token_embedding.weight"
_TEXTS_AT_ONCE = 16

Arrays = dict[str, np.ndarray]


def describes(config: dict[str, Any]) -> bool:
    return config.get("model_type") == "siglip"


def load(repository: hub.Repository, config: dict[str, Any]) -> MetricLearner:
    """The image tower. Its origin says where the text tower is."""
    settings = _tower(repository, config, "vision_config")
    with files.fields_of(repository.file(imported.PREPROCESSOR)):
        preprocessing = _preprocessing(repository.json(imported.PREPROCESSOR), repository.name)
    theirs, heads = repository.weights("vision_model."), settings["num_attention_heads"]
    with files.fields_of(repository.file(hub.WEIGHTS)):
        patch_size = theirs["embeddings.patch_embedding.weight"].shape[-1]
        depth, arrays = _depth(theirs), _image_arrays(theirs, heads)
        hidden, width = arrays["siglip.block0.contract/kernel"].shape
    backbone = ViT(
        width, depth, heads, hidden, patch_size, len(arrays["siglip.backbone/positions"]),
        epsilon=settings["layer_norm_eps"], family="siglip",
    )  # fmt: skip
    learner = MetricLearner(CosineHead())
    return imported.attach(
        learner, backbone, preprocessing, arrays, repository.name, "WebLI",
        text_tower=repository.location,
    )  # fmt: skip


class TextModel:
    """Turns texts into the vectors that the image tower's are compared with."""

    def __init__(self, repository: hub.Repository) -> None:
        self._repository = repository
        settings = _tower(repository, repository.json(hub.CONFIG), "text_config")
        theirs = repository.weights("text_model.", but=_TOKENS)
        with files.fields_of(repository.file(hub.WEIGHTS)):
            depth, arrays = _depth(theirs), _text_arrays(theirs)
            hidden, width = arrays["text.block0.contract/kernel"].shape
        self._tower = TextTower(
            width, depth, settings["num_attention_heads"], hidden, len(arrays["text/positions"]),
            len(arrays["text.projection/bias"]), settings["layer_norm_eps"],
        )  # fmt: skip
        with module.expecting(arrays, repository.name):
            self._tower.create_weights(np.random.default_rng(0))
        module.assign(module.named_weights(self._tower), arrays, repository.name)
        self._tokenizer = _tokenizer(repository, self._tower.length)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Unit vectors, float32 [len(texts), size]. Words beyond the tower's length are dropped."""
        # Both were trained on lower case, but SigLIP 2's tokenizer does not see to that.
        plain = [text.lower().encode(errors="replace").decode() for text in texts]
        ids = np.array([each.ids for each in self._tokenizer.encode_batch(plain)])
        found = []
        for start in range(0, len(ids), _TEXTS_AT_ONCE):
            tokens = self._repository.rows(_TOKENS, ids[start : start + _TEXTS_AT_ONCE])
            found.append(self._tower.call(tf.constant(tokens)).numpy())
        return np.concatenate(found)


def _tokenizer(repository: hub.Repository, length: int) -> Any:
    import tokenizers

    path = repository.file("tokenizer.json")
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # It has no error of its own.
        raise hub.damaged(path, error) from None
    with files.fields_of(repository.file("tokenizer_config.json")):
        padding = repository.json("tokenizer_config.json")["pad_token"]
        tokenizer.enable_padding(pad_id=tokenizer.token_to_id(padding), length=length)
    tokenizer.enable_truncation(length)
    return tokenizer


def _tower(repository: hub.Repository, config: dict[str, Any], name: str) -> dict[str, Any]:
    settings = _DEFAULTS | (config.get(name) or {})
    if settings["hidden_act"] != _DEFAULTS["hidden_act"]:
        raise InputError(
            f"{repository.name} has a changed activation. Use a model with "
            f"{_DEFAULTS['hidden_act']!r}."
        )
    return settings


def _preprocessing(settings: dict[str, Any], name: str) -> Preprocessing:
    size, steps = settings["size"], ("do_resize", "do_rescale", "do_normalize")
    usual = size["height"] == size["width"] and settings["resample"] in imported.INTERPOLATIONS
    if not usual or not all(settings.get(step, True) for step in steps):
        raise InputError(
            f"The {imported.PREPROCESSOR} of {name} has steps that scone_tf lacks. Use one that "
            "resizes to a square and normalises, as hf://google/siglip2-base-patch16-224 does."
        )
    return Preprocessing(
        size["height"], "squash", imported.INTERPOLATIONS[settings["resample"]],
        mean=settings["image_mean"], std=settings["image_std"],
    )  # fmt: skip


def _depth(theirs: Arrays) -> int:
    return sum(name.endswith(".layer_norm1.weight") for name in theirs)


def _blocks(theirs: Arrays, prefix: str, dense: Mapping[str, str], norms: dict[str, str]) -> Arrays:
    """A tower's blocks, with its further `dense` layers and `norms`."""
    roles = {role: f"self_attn.{role[0]}_proj" for role in ("query", "key", "value")}
    roles |= {"output": "self_attn.out_proj", "expand": "mlp.fc1", "contract": "mlp.fc2"}
    gains = {}
    for number in range(_depth(theirs)):
        block, layer = f"block{number}", f"encoder.layers.{number}"
        dense = {**dense, **{f"{block}.{role}": f"{layer}.{name}" for role, name in roles.items()}}
        for i in (1, 2):
            norms = norms | {f"{block}.norm{i}": f"{layer}.layer_norm{i}"}
            gains[f"{block}/gain{i}"] = np.ones_like(theirs[f"{layer}.layer_norm1.bias"])
    ours = gains | imported.layers(theirs, dense, norms)
    return {prefix + name: array for name, array in ours.items()}


def _image_arrays(theirs: Arrays, heads: int) -> Arrays:
    dense = {"pool.output": "head.attention.out_proj"}
    dense |= {"pool.expand": "head.mlp.fc1", "pool.contract": "head.mlp.fc2"}
    norms = {"norm": "post_layernorm", "pool.norm": "head.layernorm"}
    positions = theirs["embeddings.position_embedding.weight"]
    grid, width = math.isqrt(len(positions)), positions.shape[1]
    to_query, to_key, to_value = np.split(theirs["head.attention.in_proj_weight"], 3)
    query_bias, _, value_bias = np.split(theirs["head.attention.in_proj_bias"], 3)
    query = (to_query @ theirs["head.probe"][0, 0] + query_bias) * (width // heads) ** -0.5
    patches = "embeddings.patch_embedding"
    ours = {
        "backbone/positions": positions.reshape(grid, grid, width),
        "patches/kernel": theirs[f"{patches}.weight"].transpose(2, 3, 1, 0).reshape(-1, width),
        "patches/bias": theirs[f"{patches}.bias"],
        "pool/queries": (query[:, None] * to_key).reshape(heads, -1, width).sum(1).T,
        "pool.value/kernel": to_value.T,
        "pool.value/bias": value_bias,
    }
    ours = {f"siglip.{name}": array for name, array in ours.items()}
    return ours | _blocks(theirs, "siglip.", dense, norms)


def _text_arrays(theirs: Arrays) -> Arrays:
    ours = _blocks(theirs, "text.", {"projection": "head"}, {"norm": "final_layer_norm"})
    return ours | {"text/positions": theirs["embeddings.position_embedding.weight"]}
