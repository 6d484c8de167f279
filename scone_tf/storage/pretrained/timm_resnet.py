"""timm's plain ResNets, which have torchvision's layout."""

import re
from typing import Any

import numpy as np

from scone_tf.backbones.resnet import ResNet
from scone_tf.core.errors import InputError
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.heads.centroid import CosineHead
from scone_tf.learners.metric import MetricLearner
from scone_tf.storage.pretrained import hub, imported
from scone_tf.system import files

_NORM = {"weight": "gamma", "bias": "beta", "running_mean": "mean", "running_var": "variance"}
_DATA = {"in1k": "ImageNet-1k", "in12k": "ImageNet-12k", "yfcc100m": "YFCC100M", "ig1b": "IG-1B"}


def describes(config: dict[str, Any]) -> bool:
    return bool(re.fullmatch("resnet(18|34|50|101|152)", str(config.get("architecture"))))


def load(repository: hub.Repository, config: dict[str, Any]) -> MetricLearner:
    settings = config["pretrained_cfg"]
    if config.get("model_args") or settings.get("crop_mode", "center") != "center":
        raise InputError(
            f"{repository.name} changes timm's network or its crop. Use a model without "
            "`model_args`, whose `crop_mode` is 'center'."
        )
    preprocessing = Preprocessing(
        settings["input_size"][-1], "shorter_side", settings["interpolation"], settings["crop_pct"],
        settings["mean"], settings["std"], crop_rounding="even",
    )  # fmt: skip
    theirs = repository.weights()
    with files.fields_of(repository.file(hub.WEIGHTS)):
        arrays = dict(
            _convert(name, array)
            for name, array in theirs.items()
            if not name.startswith("fc.") and not name.endswith("num_batches_tracked")
        )
        width = len(theirs["conv1.weight"])
    backbone = ResNet(int(config["architecture"].removeprefix("resnet")), width=width)
    learner = MetricLearner(CosineHead())
    data = [_DATA[word] for word in str(settings.get("tag")).split("_") if word in _DATA]
    return imported.attach(
        learner, backbone, preprocessing, arrays, repository.name, " and ".join(data) or None
    )


def _convert(name: str, array: np.ndarray) -> tuple[str, np.ndarray]:
    layer, _, weight = name.rpartition(".")
    unit = re.sub(r"^(conv|bn)1$", "stem", layer)
    unit = re.sub(r"^layer(\d)\.", r"stage\1.block", unit)
    unit = re.sub(r"downsample\.[01]$", "shortcut", unit.replace(".bn", ".conv"))
    if array.ndim == 4:
        return f"{unit}/kernel", array.transpose(2, 3, 1, 0)
    return f"{unit}.norm/{_NORM[weight]}", array[None] if weight in ("weight", "bias") else array
