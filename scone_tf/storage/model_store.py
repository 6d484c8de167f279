"""Saved models: a learner's weights, and the description that rebuilds it."""

from pathlib import Path
from typing import Any

import numpy as np

from scone_tf.backbones.base import Backbone
from scone_tf.backbones.keras_source import load_keras_file
from scone_tf.core.errors import InputError
from scone_tf.layers import module
from scone_tf.learners.episodic import EpisodicLearner
from scone_tf.storage import pretrained, run_dir
from scone_tf.storage.pretrained import hub, meta_dataset
from scone_tf.system import files, tensor_file


def arrays(learner: EpisodicLearner | Backbone) -> dict[str, np.ndarray]:
    return module.snapshot(module.named_weights(learner))


def weights_id(learner: EpisodicLearner | Backbone) -> str:
    return tensor_file.digest(arrays(learner))


def from_data(
    weights: dict[str, np.ndarray], config: dict[str, Any], path: Path
) -> EpisodicLearner:
    """Rebuilds a learner from its `arrays` and its `get_config`, which came from `path`."""
    with files.fields_of(path):
        with module.expecting(weights, path):
            learner = EpisodicLearner.from_config(config)
        if not learner.is_attached:
            raise KeyError("backbone")
        module.assign(module.named_weights(learner), weights, path)
        return learner


def save(path: Path, learner: EpisodicLearner) -> None:
    tensor_file.write(path, "model", run_dir.MODEL_FORMAT, arrays(learner), learner.get_config())


def read(path: Path) -> EpisodicLearner:
    if path.suffix != ".keras":
        return from_data(*tensor_file.read(path, "model", run_dir.MODEL_FORMAT), path)
    learner = load_keras_file(path)
    if not isinstance(learner, EpisodicLearner) or not learner.is_attached:
        raise InputError(
            f"{path} holds a Keras model, but no learner with a backbone. Wrap the model in "
            "`KerasBackbone`, attach a learner to that, and save the learner."
        )
    return learner


def load(reference: str, stage: str = "finetune") -> EpisodicLearner:
    """Opens a run folder, one of its stages' folders, a model file, or public or shared weights.

    Args:
        reference: A path, or hf://owner/model.
        stage: Which of a run's two models to prefer.
    """
    if repository := hub.find(reference):
        if repository.json(hub.CONFIG).get("library_name") == hub.LIBRARY:
            return read(repository.file(hub.WEIGHTS))
        return pretrained.load(repository)
    path = files.user_path(reference, "The model")
    if checkpoint := meta_dataset.find(path):
        return meta_dataset.load(checkpoint)
    return read(run_dir.find_model(path, stage))
