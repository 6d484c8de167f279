"""From a path, bytes, a PIL image or an array to the pixels that a model's evaluation would see."""

import collections
import concurrent.futures
import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from scone_tf.core.episode import Tensor
from scone_tf.core.origin import Origin
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.data import images, intake, rendering, survey
from scone_tf.data.intake import UnreadableImage
from scone_tf.data.notes import BLANK, Note, NoteLog
from scone_tf.data.reading import Reading
from scone_tf.inference import inputs
from scone_tf.system import runtime
from scone_tf.system.console import log

_SAMPLED_EXAMPLES = 16
_PAPER_BRIGHTNESS = 160  # The median pixel of a drawing on paper, from 0 to 255, is above this.
_WIDE = 2  # Beyond this ratio of its sides, a centre crop drops most of a picture.
_SEE_ALL = "--framing=pad or --framing=squash keeps all of it in view"


def model_pixels(resized: Tensor, preprocessing: Preprocessing, reading: Reading) -> Tensor:
    """Finishes a resized image as evaluation does: uint8 [image_size, image_size, 3]."""
    if reading.invert:
        resized = 255 - resized
    return images.centre_crop(images.to_uint8(resized)[None], preprocessing.image_size)[0]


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


class PixelReader:
    """Gives uint8 [image_size, image_size, 3]."""

    def __init__(self, preprocessing: Preprocessing, reading: Reading | None = None) -> None:
        self.reading, self._preprocessing = reading or Reading(), preprocessing

        def decode(encoded: Tensor) -> Tensor:
            with tf.device("CPU"):
                resized = images.decode_and_resize(encoded, preprocessing, self.reading.framing)
                return model_pixels(resized, preprocessing, self.reading)

        traced = tf.function(decode, autograph=False)
        self._decode = traced.get_concrete_function(tf.TensorSpec([], tf.string))

    def __call__(self, source: Any) -> np.ndarray:
        return self.read(source)[0]

    def read(self, source: Any) -> tuple[np.ndarray, list[Note]]:
        """The pixels, and what their owner should know about them."""
        data, size, notes = intake.read(source, self.reading)
        try:
            pixels = self._decode(tf.constant(data)).numpy()
        except tf.errors.InvalidArgumentError:
            raise UnreadableImage("it is damaged") from None
        except tf.errors.ResourceExhaustedError:
            raise UnreadableImage("there is not enough memory for it; make it smaller") from None
        if all(note.kind != BLANK for note in notes):
            notes = notes + self._losses(pixels, size)
        return pixels, notes

    def each(self, sources: Iterable[Any], ahead: int) -> Iterator[np.ndarray | UnreadableImage]:
        """Reads in order, on several threads, and at most `ahead` images before they are taken.

        It warns of each image that may not reach the network as its owner sees it.
        """

        def attempt(source: Any) -> tuple[np.ndarray | UnreadableImage, list[Note]]:
            try:
                return self.read(source)
            except UnreadableImage as error:
                return UnreadableImage(str(error)), []  # Without the frames, which hold the file.

        def take() -> np.ndarray | UnreadableImage:
            name, future = pending.popleft()
            found, notes = future.result()
            for note in notes:
                note_log.add(name, note)
            return found

        pending: collections.deque[tuple[str, concurrent.futures.Future]] = collections.deque()
        pool, note_log = concurrent.futures.ThreadPoolExecutor(min(runtime.cores(), 8)), NoteLog()
        try:
            for position, source in enumerate(sources):
                future = pool.submit(attempt, source)
                pending.append((inputs.describe(source, position), future))
                # The caller may close a PIL image as soon as we ask for the next.
                if isinstance(source, Image.Image):
                    future.result()
                if len(pending) > ahead:
                    yield take()
            while pending:
                yield take()
        finally:
            pool.shutdown(cancel_futures=True)
            note_log.close()

    def _losses(self, pixels: np.ndarray, size: tuple[int, int]) -> list[Note]:
        """What the model's own crop and resize have cost a picture that was not blank."""
        framing, is_wide = self.reading.framing, max(size) > _WIDE * min(size)
        keeps_a_square = not framing and self._preprocessing.resize == "shorter_side"
        crops = keeps_a_square or (not framing and self._preprocessing.crop_fraction < 1)
        if rendering.is_blank(Image.fromarray(pixels)):
            if crops and (size[0] != size[1] or self._preprocessing.crop_fraction < 1):
                return [Note(BLANK, f"its centre crop, which the model sees, is blank; {_SEE_ALL}")]
            text = f"it is blank at the model's {len(pixels)} pixels; crop it to its subject"
            return [Note(BLANK, text)]
        if keeps_a_square and is_wide:
            kept = self._preprocessing.crop_fraction * min(size) / max(size)
            return [
                Note("crop", f"the centre crop keeps only {kept:.0%} of its length; {_SEE_ALL}")
            ]
        return []
