"""From a path, bytes, a PIL image or an array to the pixels that a model's evaluation would see."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.origin import Origin
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.core.reading import Reading
from scone_tf.data import resizing
from scone_tf.images import intake, survey
from scone_tf.images.intake import UnreadableImage
from scone_tf.labelling.reader import Reader
from scone_tf.system.console import log

_SAMPLED_EXAMPLES = 16
_PAPER_BRIGHTNESS = 160  # The median pixel of a drawing on paper, from 0 to 255, is above this.


def model_pixels(resized: Tensor, preprocessing: Preprocessing, reading: Reading) -> Tensor:
    """Finishes a resized image as evaluation does: uint8 [image_size, image_size, 3]."""
    if reading.invert:
        resized = 255 - resized
    return resizing.centre_crop(resizing.to_uint8(resized)[None], preprocessing.image_size)[0]


def _show_paper(sources: Sequence[Any], reading: Reading) -> bool:
    """Whether most of a sample of the images are mostly light."""
    light = []
    for source in sources[:: max(len(sources) // _SAMPLED_EXAMPLES, 1)]:
        with contextlib.suppress(UnreadableImage):
            image = intake.thumbnail(source, intake.SHORTER_SIDE, reading)
            light.append(np.median(np.asarray(image.convert("L"))) > _PAPER_BRIGHTNESS)
    return sum(light) > len(light) / 2


def settled(reading: Reading | None, sources: Sequence[Any], origin: Origin) -> Reading:
    """Fills in what the user has left open, from the examples and from what the model has seen."""
    reading = survey.with_task_windows(reading or Reading(), sources)
    survey.tell(reading)
    if reading.invert is not None:
        return reading
    invert = False
    if origin.inverted and _show_paper(sources, reading):
        invert = set(origin.inverted) == set(origin.trained_on)
        trained = f"{origin.name} has seen {', '.join(origin.inverted)} as light strokes on black"
        if invert:
            log.info("%s, so your images are inverted too. --noinvert prevents that.", trained)
        else:
            log.warning("%s. If your images are dark strokes on paper, pass --invert.", trained)
    return dataclasses.replace(reading, invert=invert)


class PixelReader(Reader):
    """Decodes with the ops that training and evaluation use."""

    def __init__(self, preprocessing: Preprocessing, reading: Reading | None = None) -> None:
        super().__init__(preprocessing, reading)

        def decode(encoded: Tensor) -> Tensor:
            with tf.device("CPU"):
                resized = resizing.decode_and_resize(encoded, preprocessing, self.reading.framing)
                return model_pixels(resized, preprocessing, self.reading)

        traced = tf.function(decode, autograph=False)
        self._decode = traced.get_concrete_function(tf.TensorSpec([], tf.string))

    def _pixels(self, data: bytes) -> np.ndarray:
        try:
            return self._decode(tf.constant(data)).numpy()
        except tf.errors.InvalidArgumentError:
            raise UnreadableImage("it is damaged") from None
        except tf.errors.ResourceExhaustedError:
            raise UnreadableImage("there is not enough memory for it; make it smaller") from None
