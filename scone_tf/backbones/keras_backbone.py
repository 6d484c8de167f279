"""Any Keras image model as a backbone, with its normalisation layers made conditional."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from scone_tf.backbones.base import Backbone
from scone_tf.backbones.keras_source import KerasSource
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting, InputError, check_choice
from scone_tf.layers.context import Context
from scone_tf.layers.module import Module, register, sublayers
from scone_tf.layers.normalization import BatchNorm, Norm

_STANDARDIZING = (keras.layers.Rescaling, keras.layers.Normalization)
# Copies of a backbone share one Keras model, and each device traces in a thread of its own.
_LENDING = threading.RLock()


def _standardizes_its_input(model: keras.Model) -> bool:
    """Whether the model rescales pixels before any layer that learns, as EfficientNet does."""
    for layer in model.layers:
        if isinstance(layer, _STANDARDIZING):
            return True
        if isinstance(layer, keras.Model) and _standardizes_its_input(layer):
            return True
        if layer.weights:
            break
    return False


def _is_batch_norm(layer: keras.Layer) -> bool:
    return type(layer) is keras.layers.BatchNormalization


def _scale_and_offset(layer: keras.Layer) -> dict[str, keras.Variable]:
    """A normalisation layer's own `gamma` and `beta`, as far as it has them."""
    if "norm" not in type(layer).__name__.lower():
        return {}
    found = {
        "gamma": getattr(layer, "gamma", getattr(layer, "scale", None)),  # RMS norms say `scale`.
        "beta": getattr(layer, "beta", None),
    }
    return {name: each for name, each in found.items() if isinstance(each, keras.Variable)}


def _norm_layers(model: keras.Model) -> list[keras.Layer]:
    return [x for x in sublayers(model) if _is_batch_norm(x) or _scale_and_offset(x)]


def _other_weights(model: keras.Model) -> list[keras.Variable]:
    """The weights that no FiLM table or running statistic of ours stands for."""
    taken = set()
    for layer in _norm_layers(model):
        own = layer.weights if _is_batch_norm(layer) else _scale_and_offset(layer).values()
        taken |= set(map(id, own))
    return [
        w for w in model.weights if id(w) not in taken and keras.backend.is_float_dtype(w.dtype)
    ]


@contextlib.contextmanager
def _lent(attributes: dict[keras.Layer, dict[str, Any]]) -> Iterator[None]:
    """Gives layers other attributes for the length of one call."""
    with _LENDING:
        before = {layer: dict(vars(layer)) for layer in attributes}
        try:
            for layer, values in attributes.items():
                vars(layer).update(values)
            yield
        finally:
            for layer, values in attributes.items():
                for name in values:
                    del vars(layer)[name]
                    if name in before[layer]:
                        vars(layer)[name] = before[layer][name]


@register
class KerasBackbone(Backbone):
    """Runs a Keras or KerasHub model, with a FiLM table for each of its normalisation layers.

    The backbone trains copies of the model's weights, so the model itself stays as it is. It runs
    without dropout, and in the dtype policy that it was built with.

        model = keras.applications.MobileNetV2(include_top=False, input_shape=(128, 128, 3))
        learner.attach(KerasBackbone(model), Preprocessing(128, mean=[0.5] * 3, std=[0.5] * 3))

    Args:
        model: A model from images [count, size, size, 3] to features, the path of its `.keras`
            file, or a KerasHub preset such as 'hf://timm/resnet18.a1_in1k'.
        pooling: How a map or a sequence of tokens becomes one vector: by its 'mean', or by its
            'first' token, which is a vision transformer's class token.
        takes_pixels: Give the model values from 0 to 255, and not standardised ones. By default
            this is so if it starts with a `Rescaling` or a `Normalization` layer.
    """

    follows_precision = False
    brings_weights = True

    def __init__(self, model: Any, pooling: str = "mean", takes_pixels: bool | None = None) -> None:
        super().__init__()
        check_choice("pooling", pooling, ("mean", "first"))
        check_choice("takes_pixels", takes_pixels, (None, True, False))
        self.model, self.pooling = KerasSource.of(model), pooling
        if takes_pixels is None:
            takes_pixels = _standardizes_its_input(self.model.network)
        self.takes_pixels = takes_pixels

    @property
    def title(self) -> str:
        return self.model.network.name

    def create_weights(self, rows: int, rng: np.random.Generator) -> None:
        # Keras's automatic names vary between processes, so positions name the weights.
        layers = _norm_layers(self.model.network)
        if rows > 1 and not layers:
            raise InputError(
                f"{self.title} has no normalisation layer with a scale, so nothing in it can "
                "depend on the shot. Add such layers, or use max_shot = 1."
            )
        self.norms = [_norm_like(layer, f"norm{i}", rows) for i, layer in enumerate(layers)]
        weights = _other_weights(self.model.network)
        self.copies = [Module(f"weight{i}") for i in range(len(weights))]
        for holder, weight in zip(self.copies, weights, strict=True):
            holder.new_weight(weight.name, weight.numpy(), weight.trainable)

    def feature_size(self, image_size: int) -> int:
        shape = (1, image_size, image_size, 3)
        try:
            output = self.model(keras.Input(batch_shape=shape))
        except ValueError as error:
            raise BadSetting(
                f"{self.title} cannot take images of shape {shape[1:]}: "
                f"{str(error).strip().splitlines()[0]} Set `image_size` to the model's own."
            ) from None
        if len(output.shape) not in (2, 3, 4):
            raise BadSetting(
                f"{self.title} gives shape {output.shape}. Give a model whose output is a vector, "
                "a sequence of tokens or a map for each image."
            )
        return output.shape[-1]

    def call(self, images: Tensor, *, context: Context) -> Tensor:
        network = self.model.network
        pairs = zip(_other_weights(network), self.copies, strict=True)
        values = {id(weight): holder.weights[0].value for weight, holder in pairs}
        attributes: dict[keras.Layer, dict[str, Any]] = {}
        for layer, norm in zip(_norm_layers(network), self.norms, strict=True):
            if isinstance(norm, BatchNorm):
                attributes[layer] = {"call": _batch_norm_call(norm, layer.axis, context)}
                continue
            for name, weight in _scale_and_offset(layer).items():
                mixed = getattr(context.state.films[norm.name], name)
                values[id(weight)] = ops.reshape(mixed, weight.shape)
        for layer in sublayers(network):
            # This layer reads its weights only when they are loaded, and keeps constants.
            if isinstance(layer, keras.layers.Normalization) and layer.weights:
                attributes[layer] = {
                    name: ops.reshape(values[id(weight)], layer.mean.shape)
                    for name, weight in [
                        ("mean", layer.adapt_mean),
                        ("variance", layer.adapt_variance),
                    ]
                }
        swapped = [
            (weight, values[id(weight)]) for weight in network.weights if id(weight) in values
        ]
        with _lent(attributes), keras.StatelessScope(swapped):
            output = ops.cast(self.model(images), "float32")
        return self._pooled(output)

    def _pooled(self, output: Tensor) -> Tensor:
        if len(output.shape) == 4:
            return ops.mean(output, (1, 2))
        if len(output.shape) == 3:
            return output[:, 0] if self.pooling == "first" else ops.mean(output, 1)
        return output


def _norm_like(layer: keras.Layer, name: str, rows: int) -> Norm:
    """A layer of ours whose every row holds the scale and offset of Keras's `layer`."""
    own = _scale_and_offset(layer)
    if _is_batch_norm(layer):
        norm: Norm = BatchNorm(name, layer.moving_mean.shape[0], layer.epsilon)
        own |= {"mean": layer.moving_mean, "variance": layer.moving_variance}
    else:
        norm = Norm(name, int(np.prod(next(iter(own.values())).shape)))
    norm.create_weights(rows)
    for role, weight in own.items():
        ours = getattr(norm, role)
        ours.assign(np.broadcast_to(np.float32(weight.numpy()).ravel(), ours.shape))
    return norm


def _batch_norm_call(norm: BatchNorm, axis: int, context: Context) -> Any:
    """Stands in for the `call` of Keras's batch norm, so that every mode of `statistics` works."""

    def call(x: Tensor, *_: Any, **__: Any) -> Tensor:
        if len(x.shape) == 4 and axis in (-1, 3):
            return norm(x, context=context)
        last = ops.moveaxis(x, axis, -1)
        positions = int(np.prod(last.shape[1:-1]))
        y = norm(ops.reshape(last, (-1, positions, 1, norm.channels)), context=context)
        return ops.moveaxis(ops.reshape(y, ops.shape(last)), -1, axis)

    return call
