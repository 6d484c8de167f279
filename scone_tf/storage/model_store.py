"""Saved models: an episodic learner, its preprocessing, and where its weights came from."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from scone_tf.backbones.base import Backbone
from scone_tf.core import parts
from scone_tf.core.errors import InputError, check_integer
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.layers import module
from scone_tf.learners.base import EpisodicLearner
from scone_tf.storage import pretrained, run_dir
from scone_tf.system import files, tensor_file


@dataclasses.dataclass(frozen=True)
class Origin:
    """How a model came to be.

    Attributes:
        name: The run's folder name, or the public weights' address.
        stage: 'pretrain' or 'finetune'.
        step: Of that stage.
        seed: Of the run.
        trained_on: Source -> the names of the classes that training has seen.
        unknown_data: Whether the weights have also seen data that we cannot list.
        running_statistics: Whether batch norm's running statistics fit the weights.
        public_data: The name of that unlisted data, such as 'ImageNet-1k', if its makers give one.
        training: What reports want to know of the last stage, as plain data.
    """

    name: str
    stage: str = "pretrain"
    step: int | None = None
    seed: int | None = None
    trained_on: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    unknown_data: bool = False
    running_statistics: bool = True
    public_data: str | None = None
    training: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        classes = [name for names in self.trained_on.values() for name in names]
        texts = (self.name, self.stage, self.public_data or "", *classes)
        if not all(isinstance(text, str) for text in texts) or not isinstance(self.training, dict):
            raise ValueError("its `origin` has a field of the wrong type")
        for name in ("step", "seed"):
            check_integer(name, getattr(self, name) or 0, 0)


@dataclasses.dataclass(frozen=True)
class Model:
    learner: EpisodicLearner
    origin: Origin

    def weights_id(self) -> str:
        return tensor_file.digest(module.snapshot(module.named_weights(self.learner)))


def as_data(model: Model) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """A model's weights, and its description as JSON."""
    learner = model.learner
    return module.snapshot(module.named_weights(learner)), {
        "learner": parts.describe(learner),
        "backbone": parts.describe(learner.backbone),
        "preprocessing": dataclasses.asdict(learner.preprocessing),
        "origin": dataclasses.asdict(model.origin),
    }


def from_data(arrays: dict[str, np.ndarray], description: dict[str, Any], path: Path) -> Model:
    """The inverse of `as_data`, for data that came from `path`."""
    with files.fields_of(path):
        learner, backbone = (parts.build(description[part]) for part in ("learner", "backbone"))
        if not isinstance(learner, EpisodicLearner) or not isinstance(backbone, Backbone):
            raise InputError(f"{path} does not describe a learner and a backbone. Restore it.")
        with module.expecting(arrays, path):
            learner.attach(backbone, Preprocessing(**description["preprocessing"]))
        module.assign(module.named_weights(learner), arrays, path)
        return Model(learner, Origin(**description["origin"]))


def save(path: Path, model: Model) -> None:
    tensor_file.write(path, "model", run_dir.MODEL_FORMAT, *as_data(model))


def read(path: Path) -> Model:
    return from_data(*tensor_file.read(path, "model", run_dir.MODEL_FORMAT), path)


def load(reference: str, stage: str = "finetune") -> Model:
    """Opens a run folder, one of its stages' folders, a model file, or public weights.

    Args:
        reference: A path, or hf://owner/model.
        stage: Which of a run's two models to prefer.
    """
    if imported := pretrained.load(reference):
        learner = imported.learner
        origin = Origin(
            imported.name, step=imported.step, unknown_data=True, public_data=imported.data,
            running_statistics=learner.statistics == "frozen",
        )  # fmt: skip
        return Model(learner, origin)
    return read(run_dir.find_model(Path(reference).expanduser(), stage))
