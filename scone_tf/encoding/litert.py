"""Compiles an encoder's steps, or any function of TensorFlow's ops, for LiteRT."""

import contextlib
import io
import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import InputError
from scone_tf.data import resizing
from scone_tf.encoding.encoder import Encoder


class Unconvertible(InputError):
    """The function has an op that LiteRT lacks."""


def convert(function: Callable[..., Any], *inputs: tf.TensorSpec) -> bytes:
    """The content of a LiteRT file, with the weights that the function reads."""
    # It is not public, so only this function should fail if it moves.
    from tensorflow.lite.python.convert_phase import ConverterError

    root = tf.Module()
    root.serve = tf.function(function, inputs, autograph=False)
    traced = root.serve.get_concrete_function()
    root.weights = list(traced.variables)  # A `tf.Module` does not see Keras's variables.
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], root)
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            return converter.convert()
        except ConverterError as error:
            lacking = re.search(r"'tf\.(\w+)' op is neither", str(error))
            cause = f"it has no {lacking[1]}" if lacking else str(error).partition("\n")[0]
            raise Unconvertible(
                f"LiteRT cannot run this classifier: {cause}. Export a SavedModel, or choose "
                "another head, such as 'means'."
            ) from None


def frame(encoder: Encoder) -> bytes:
    """From a `picture`, uint8 [height, width, 3], to the model's `pixels`."""
    preprocessing, reading = encoder.learner.preprocessing, encoder.reading

    def framed(picture: Tensor) -> dict[str, Tensor]:
        image = tf.cast(picture[None], tf.float32)
        resized = resizing.resize(
            image, preprocessing, resizing.resample_by_products, reading.framing
        )
        return {"pixels": resizing.model_pixels(resized, preprocessing, bool(reading.invert))}

    return convert(framed, tf.TensorSpec([None, None, 3], tf.uint8, "picture"))


def features(encoder: Encoder) -> bytes:
    """From one image's `pixels` to its `features`."""
    size = encoder.learner.preprocessing.image_size
    pixels = tf.TensorSpec([1, size, size, 3], tf.uint8, "pixels")
    return convert(lambda pixels: {"features": encoder.features(pixels)}, pixels)


def of_features(encoder: Encoder, function: Callable[[Tensor], dict[str, Tensor]]) -> bytes:
    """A function of one image's `features`."""
    return convert(function, tf.TensorSpec([1, encoder.feature_size], tf.float32, "features"))
