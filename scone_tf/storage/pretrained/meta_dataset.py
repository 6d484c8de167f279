"""The TF1 checkpoints of Meta-Dataset's code: its ResNet-18 and -34, and its four-layer network."""

import re
from pathlib import Path

import numpy as np
import tensorflow as tf

from scone_tf.backbones.base import Backbone
from scone_tf.backbones.conv4 import Conv4
from scone_tf.backbones.resnet import ResNet
from scone_tf.core.errors import InputError
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.learners.metric import MetricLearner
from scone_tf.storage.pretrained import imported
from scone_tf.system import console, files
from scone_tf.system.console import log

_CONFIG = "operative_config.gin"
# The optimiser's slots have longer names, and the classifier another scope.
_VARIABLE = re.compile(
    r"(?:.*/)?(resnet18|resnet34|four_layer_convnet)/(.+?)/"
    r"(weight|batch_norm/(?:scale|offset|mean_ema|var_ema))"
)
_NORM = {"scale": "gamma", "offset": "beta", "mean_ema": "mean", "var_ema": "variance"}


def _step(prefix: Path) -> int | None:
    numbers = re.findall(r"[0-9]+", prefix.name)
    return int(numbers[-1]) if numbers else None


def find(path: Path) -> Path | None:
    """The prefix that a path stands for: itself, one of its files, or a folder's latest."""
    if path.is_dir():
        # The folder's `checkpoint` file names paths on the machine that trained it.
        prefixes = [index.with_suffix("") for index in sorted(path.glob("*.ckpt*.index"))]
        return max(prefixes, key=lambda prefix: _step(prefix) or 0, default=None)
    prefix = re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", str(path))
    return Path(prefix) if Path(prefix + ".index").is_file() else None


def load(prefix: Path) -> MetricLearner:
    network, arrays = _read(prefix)
    with files.fields_of(prefix):
        backbone: Backbone
        if network == "four_layer_convnet":
            backbone = Conv4(arrays["conv1/kernel"].shape[-1])
        else:
            backbone = ResNet(int(network[-2:]), "meta_dataset", arrays["stem/kernel"].shape[-1])
    has_averages = any(name.endswith("/mean") for name in arrays)
    for norm in () if has_averages else backbone.batch_norms():
        arrays[f"{norm.name}/mean"] = np.zeros(norm.channels, np.float32)
        arrays[f"{norm.name}/variance"] = np.ones(norm.channels, np.float32)
    size = _image_size(prefix.parent / _CONFIG, 84 if isinstance(backbone, Conv4) else 126)
    preprocessing = Preprocessing(size, "meta_dataset", mean=(0.5,) * 3, std=(0.5,) * 3)
    learner = MetricLearner(statistics="frozen" if has_averages else "support")
    name = f"{prefix.resolve().parent.name}/{prefix.name}"
    return imported.attach(learner, backbone, preprocessing, arrays, name, step=_step(prefix))


def _read(prefix: Path) -> tuple[str, dict[str, np.ndarray]]:
    try:
        reader = tf.train.load_checkpoint(str(prefix))
        names = sorted(reader.get_variable_to_shape_map())
        matches = [match for name in names if (match := _VARIABLE.fullmatch(name))]
        arrays = dict(_convert(m[2], m[3], reader.get_tensor(m[0])) for m in matches)
    except (tf.errors.OpError, ValueError, IndexError, RuntimeError) as error:
        raise InputError(
            f"Cannot read the checkpoint {prefix} ({error}). Restore its .index and .data files."
        ) from None
    if len({match[1] for match in matches}) != 1 or len(arrays) != len(matches):
        scopes = list(dict.fromkeys(name.partition("/")[0] for name in names))
        raise InputError(
            f"{prefix} holds {console.some(scopes)}. Give a checkpoint of Meta-Dataset's code with "
            "one resnet18, resnet34 or four_layer_convnet."
        )
    return matches[0][1], arrays


def _convert(scope: str, weight: str, array: np.ndarray) -> tuple[str, np.ndarray]:
    unit = "stem" if scope == "conv1" else scope.replace("identity/projection_conv", "shortcut")
    unit = re.sub(r"^layer_(\d)$", lambda m: f"conv{int(m[1]) + 1}", unit)
    unit = re.sub(
        r"^conv(\d)_x/bottleneck_(\d)/", lambda m: f"stage{int(m[1]) - 1}.block{m[2]}.", unit
    )
    if weight == "weight":
        return f"{unit}/kernel", array
    name = _NORM[weight.removeprefix("batch_norm/")]
    return f"{unit}.norm/{name}", array.reshape((1, -1) if name in ("gamma", "beta") else -1)


def _image_size(config: Path, usual: int) -> int:
    """A checkpoint holds no settings, but upstream writes them beside it."""
    text = config.read_text("utf-8", "replace") if config.is_file() else ""
    if changed := re.search(
        r"^\S*\.(deeplab_alignment = False|max_stride = (4|8|16))$", text, re.M
    ):
        raise InputError(
            f"{config} sets {changed[0]}, which scone_tf's ResNet lacks. Use another checkpoint."
        )
    if found := re.search(r"^\S*DataConfig\.image_height = (\d+)$", text, re.M):
        return int(found[1])
    log.warning(
        "Assuming images of %d px. For another size, write `DataConfig.image_height = 84` or the "
        "like into %s.", usual, config,
    )  # fmt: skip
    return usual
