"""From a path, bytes, a PIL image or an array to the pixels that a model's evaluation would see."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from scone_tf.core.episode import Tensor
from scone_tf.core.origin import Origin
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.data import images, intake
from scone_tf.data.intake import UnreadableImage
from scone_tf.data.reading import Reading
from scone_tf.system import runtime
from scone_tf.system.console import log

_SAMPLED_EXAMPLES = 16
_PAPER_BRIGHTNESS = 160  # The median pixel of a drawing on paper, from 0 to 255, is above this.


def model_pixels(resized: Tensor, preprocessing: Preprocessing, reading: Reading) -> Tensor:
    """Finishes a resized image as evaluation does: uint8 [image_size, image_size, 3]."""
    if reading.invert:
        resized = 255 - resized
    return images.centre_crop(images.to_uint8(resized)[None], preprocessing.image_size)[0]


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise UnreadableImage(f"its shape is {array.shape}; give [height, width, channels]")
    # Guessing the range from the values would misread a dark image.
    top = 1 if array.dtype.kind in "fb" else 255
    if array.dtype.kind not in "fbiu" or not (array.min() >= 0 and array.max() <= top):
        raise UnreadableImage("give integers from 0 to 255, or floats from 0 to 1")
    return Image.fromarray(np.rint(array * np.float32(255 / top)).astype(np.uint8))


def _encoded(source: Any) -> bytes:
    """The bytes that converting this image would have put into a record."""
    if isinstance(source, str | os.PathLike):
        return intake.prepare(intake.read_file(Path(source).expanduser()))
    if isinstance(source, bytes):
        return intake.prepare(source)
    if not isinstance(source, Image.Image):
        if not hasattr(source, "__array__"):
            raise UnreadableImage("give a path, a file's bytes, a PIL image or an array")
        source = _from_array(np.asarray(source))
    try:
        return intake.encode(source)
    except (OSError, ValueError, SyntaxError) as error:  # Pillow decodes only now.
        raise UnreadableImage(f"it is damaged or closed ({error})") from None


def _show_paper(sources: Sequence[Any]) -> bool:
    """Whether most of a sample of the images are mostly light."""
    light = []
    for source in sources[:: max(len(sources) // _SAMPLED_EXAMPLES, 1)]:
        with contextlib.suppress(UnreadableImage), intake.opened(_encoded(source)) as image:
            light.append(np.median(np.asarray(image.convert("L"))) > _PAPER_BRIGHTNESS)
    return sum(light) > len(light) / 2


def settled(reading: Reading | None, sources: Sequence[Any], origin: Origin) -> Reading:
    """Fills in what the user has left open, from the examples and from what the model has seen."""
    reading = reading or Reading()
    if reading.invert is not None:
        return reading
    invert = False
    if origin.inverted and _show_paper(sources):
        invert = set(origin.inverted) == set(origin.trained_on)
        trained = f"{origin.name} has seen {', '.join(origin.inverted)} as light strokes on black"
        if invert:
            log.info("%s, so your images are inverted too. --noinvert prevents that.", trained)
        else:
            log.warning("%s. If your images are dark strokes on paper, pass --invert.", trained)
    return dataclasses.replace(reading, invert=invert)


class PixelReader:
    """Gives uint8 [image_size, image_size, 3]."""

    def __init__(self, preprocessing: Preprocessing, reading: Reading | None = None) -> None:
        self.reading = reading or Reading()

        def decode(encoded: Tensor) -> Tensor:
            with tf.device("CPU"):
                resized = images.decode_and_resize(encoded, preprocessing)
                return model_pixels(resized, preprocessing, self.reading)

        traced = tf.function(decode, autograph=False)
        self._decode = traced.get_concrete_function(tf.TensorSpec([], tf.string))

    def __call__(self, source: Any) -> np.ndarray:
        try:
            return self._decode(tf.constant(_encoded(source))).numpy()
        except tf.errors.InvalidArgumentError:
            raise UnreadableImage("it is damaged") from None

    def each(self, sources: Iterable[Any], ahead: int) -> Iterator[np.ndarray | UnreadableImage]:
        """Reads in order, on several threads, and at most `ahead` images before they are taken."""

        def attempt(source: Any) -> np.ndarray | UnreadableImage:
            try:
                return self(source)
            except UnreadableImage as error:
                return UnreadableImage(str(error))  # Without the frames, which hold the file.

        pending: collections.deque[concurrent.futures.Future] = collections.deque()
        pool = concurrent.futures.ThreadPoolExecutor(min(runtime.cores(), 8))
        try:
            for source in sources:
                pending.append(pool.submit(attempt, source))
                # The caller may close a PIL image as soon as we ask for the next.
                if isinstance(source, Image.Image):
                    pending[-1].result()
                if len(pending) > ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
