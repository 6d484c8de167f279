"""The base of our Keras layers, and their weights by name."""

import contextlib
import contextvars
from collections.abc import Iterator, Mapping
from typing import Any, Self, TypeVar

import keras
import numpy as np

from scone_tf.core import parts
from scone_tf.core.errors import InputError

DERIVED = "derived_"  # Weights with this prefix follow from a part's settings, and are not saved.
MAX_WIDTH = 8192
T = TypeVar("T", bound=type)
_stored: contextvars.ContextVar[tuple[Mapping[str, np.ndarray], object] | None] = (
    contextvars.ContextVar("stored", default=None)
)

if keras.backend.backend() != "tensorflow":
    raise InputError(
        f"Keras was imported with the backend {keras.backend.backend()!r}, but scone_tf needs "
        "TensorFlow. Set KERAS_BACKEND=tensorflow."
    )


def register(cls: T) -> T:
    """Lets gin files, saved models and `.keras` files name a class.

    Its constructor must keep each argument as an attribute of the same name.

        @register
        class MyHead(CosineHead):
            ...
    """
    parts.add(cls)
    return keras.saving.register_keras_serializable("scone_tf")(cls)


class Module(parts.Part, keras.layers.Layer):
    """A layer whose weights are float32 and which computes in the dtype of its input.

    Keras's own mixed precision would round FiLM tables and moments to 16 bits. The name must be
    unique in a model: saved weights are keyed by `<layer name>/<weight name>`.

    Attributes:
        rate_multiplier: The learning rate of its weights, over that of the stage.
    """

    rate_multiplier: float = 1.0

    def __init__(self, name: str | None = None, /, **options: Any) -> None:
        super().__init__(**{"name": name} | options | {"dtype": "float32", "autocast": False})
        self.built = True  # Weights come from `create_weights`, not from the first call.

    def get_config(self) -> dict[str, Any]:
        return {name: parts.describe(value) for name, value in parts.settings(self).items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{name: parts.build(value) for name, value in config.items()})

    def new_weight(self, name: str, value: Any, trainable: bool = True) -> keras.Variable:
        """Adds a float32 weight that starts at `value`, a number or an array."""
        value = np.asarray(value, np.float32)
        if (stored := _stored.get()) and not name.startswith(DERIVED):
            _check_shape(f"{self.name}/{name}", value.shape, *stored)
        return self.add_weight(
            name=name,
            shape=value.shape,
            initializer=lambda shape, dtype: value,
            trainable=trainable,
            autocast=False,
        )


def sublayers(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """The layer and all layers below it, each once, outer ones first."""
    return layer._flatten_layers()  # Keras has no public call for this.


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
    for name in sorted(variables.keys() | arrays.keys()):
        _check_shape(
            name, tuple(variables[name].shape) if name in variables else None, arrays, origin
        )
    for name, variable in variables.items():
        variable.assign(arrays[name])


@contextlib.contextmanager
def expecting(arrays: Mapping[str, np.ndarray], origin: object) -> Iterator[None]:
    """Refuses the first new weight that `arrays` lack: a small file must not fill the memory."""
    token = _stored.set((arrays, origin))
    try:
        yield
    finally:
        _stored.reset(token)


def is_expecting() -> bool:
    return _stored.get() is not None


def _check_shape(
    name: str, needed: tuple[int, ...] | None, arrays: Mapping[str, np.ndarray], origin: object
) -> None:
    if (found := arrays[name].shape if name in arrays else None) != needed:
        raise InputError(
            f"The weights of {origin} do not fit the model: {name} has shape {found}, where the "
            f"model needs {needed}. Use weights of the same architecture and conditioning."
        )
