"""The base of our Keras layers, and their weights by name."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from scone_tf.errors import InputError

DERIVED = "derived_"  # Weights with this prefix follow from a part's settings, and are not saved.


class Module(keras.layers.Layer):
    """A layer whose weights are float32 and which computes in the dtype of its input.

    Keras's own mixed precision would round FiLM tables and moments to 16 bits. The name must be
    unique in a model: saved weights are keyed by `<layer name>/<weight name>`.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name=name, dtype="float32", autocast=False)
        self.built = True  # Weights come from `create_weights`, not from the first call.

    def new_weight(self, name: str, value: Any, trainable: bool = True) -> keras.Variable:
        value = np.asarray(value, np.float32)
        return self.add_weight(
            name=name,
            shape=value.shape,
            initializer=lambda shape, dtype: value,
            trainable=trainable,
            autocast=False,
        )


def named_weights(layer: keras.layers.Layer) -> dict[str, keras.Variable]:
    saved = [weight for weight in layer.weights if not weight.name.startswith(DERIVED)]
    named = {weight.path: weight for weight in saved}
    if len(named) < len(saved):
        raise ValueError(f"Two layers of {layer.name} have the same name.")
    return named


def snapshot(variables: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {name: np.asarray(variable.numpy()) for name, variable in variables.items()}


def assign(variables: Mapping[str, Any], arrays: Mapping[str, np.ndarray], origin: object) -> None:
    """Assigns every variable, or none if the names or shapes of `arrays` differ at all."""
    shapes = {name: tuple(variable.shape) for name, variable in variables.items()}
    found = {name: array.shape for name, array in arrays.items()}
    for name in sorted(shapes.keys() | found.keys()):
        if shapes.get(name) != found.get(name):
            raise InputError(
                f"The weights of {origin} do not fit the model: {name} has shape "
                f"{found.get(name, 'none')}, where the model needs {shapes.get(name, 'none')}. "
                "Use weights of the same architecture and `max_shot`."
            )
    for name, variable in variables.items():
        variable.assign(arrays[name])
