"""Finds the Keras model that a `KerasBackbone` runs, and writes its architecture as text."""

import functools
import importlib.util
import json
import os
from pathlib import Path
from typing import Any

import keras

from scone_tf.core import parts
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting, InputError

_REMEDY = (
    "Replace any `Lambda` layer, and import the module that registers your own layers with "
    "`keras.saving.register_keras_serializable`."
)


def _cause(error: Exception) -> str:
    """Keras wraps the cause in one message per enclosing layer, each with its whole config."""
    last = str(error).rpartition("Exception encountered:")[2].strip()
    return last.split(". ")[0].splitlines()[0][:200]


def load_keras_file(path: Path) -> keras.Model:
    """Opens a `.keras` file in safe mode, which runs no code from it."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give the path of a .keras file.")
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except InputError:
        raise
    except Exception as error:  # Keras lets the errors of zipfile, h5py and each layer through.
        raise InputError(f"Keras cannot load {path}: {_cause(error)}. {_REMEDY}") from None


def _from_architecture(text: str) -> keras.Model:
    try:
        return keras.saving.deserialize_keras_object(json.loads(text), safe_mode=True)
    except Exception as error:
        raise BadSetting(f"Keras cannot rebuild the backbone: {_cause(error)}. {_REMEDY}") from None


def _from_preset(preset: str) -> keras.Model:
    if not importlib.util.find_spec("keras_hub"):
        raise BadSetting(
            f"{preset!r} is no .keras file, and a preset needs KerasHub. Install it with "
            'pip install "keras-hub<0.26".'
        )
    try:
        return importlib.import_module("keras_hub").models.Backbone.from_preset(preset)
    except Exception as error:  # Each hub's client has errors of its own.
        raise BadSetting(f"KerasHub cannot load {preset!r}: {_cause(error)}.") from None


def check_self_contained(description: Any) -> None:
    """Refuses a stored backbone that names a file or a preset, which loading would then open."""
    is_keras = isinstance(description, dict) and description.get("kind") == "KerasBackbone"
    if is_keras and not str(description["model"]).startswith("{"):
        raise ValueError("its Keras backbone holds no architecture")


class KerasSource(parts.Described):
    """Holds a Keras model where Keras does not take its weights for those of the backbone."""

    def __init__(self, network: keras.Model) -> None:
        if not isinstance(network, keras.Model) or not network.built:
            raise BadSetting(
                "`model` takes a Keras model that is built, the path of a .keras file, or a "
                "KerasHub preset. To build a model, start it with `keras.Input` or call it once."
            )
        self.network = network

    @classmethod
    def of(cls, model: Any) -> "KerasSource":
        if isinstance(model, KerasSource):
            return model
        if not isinstance(model, str | os.PathLike):
            return cls(model)
        text = os.fspath(model)
        if text.startswith("{"):
            return cls(_from_architecture(text))
        if text.endswith(".keras"):
            return cls(load_keras_file(Path(text).expanduser()))
        return cls(_from_preset(text))

    def __call__(self, images: Tensor) -> Tensor:
        """The model's one output. KerasHub's models name their input and output in a dict."""
        inputs = getattr(self.network, "input", None)
        given = dict.fromkeys(inputs, images) if isinstance(inputs, dict) else images
        outputs = keras.tree.flatten(self.network(given, training=False))
        if len(outputs) != 1:
            raise BadSetting(
                f"{self.network.name} has {len(outputs)} outputs. Give a model with one, such as "
                "keras.Model(model.input, model.outputs[0])."
            )
        return outputs[0]

    def as_data(self) -> str:
        return self._architecture

    @functools.cached_property
    def _architecture(self) -> str:
        config = keras.saving.serialize_keras_object(self.network)
        text = json.dumps({key: value for key, value in config.items() if key != "compile_config"})
        _from_architecture(text)  # A file that cannot be loaded must not be written.
        return text
