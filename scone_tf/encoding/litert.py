"""Compiles the steps before and after an encoder's network for LiteRT."""

from collections.abc import Callable

import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.data import resizing
from scone_tf.encoding.converting import convert
from scone_tf.encoding.encoder import Encoder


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


def of_features(encoder: Encoder, function: Callable[[Tensor], dict[str, Tensor]]) -> bytes:
    """A function of one image's `features`."""
    return convert(function, tf.TensorSpec([1, encoder.feature_size], tf.float32, "features"))
