"""Reads a user's images for a model, and says what they lose on the way. It needs no TensorFlow."""

import collections
import concurrent.futures
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from scone_tf.core.preprocessing import Preprocessing
from scone_tf.core.reading import Reading
from scone_tf.images import intake, rendering
from scone_tf.images.intake import UnreadableImage
from scone_tf.images.notes import BLANK, Note, NoteLog
from scone_tf.labelling import inputs
from scone_tf.system import runtime

_WIDE = 2  # Beyond this ratio of its sides, a centre crop drops most of a picture.
_SEE_ALL = "--framing=pad or --framing=squash keeps all of it in view"


class Reader:
    """Gives uint8 [image_size, image_size, 3]."""

    def __init__(self, preprocessing: Preprocessing, reading: Reading | None = None) -> None:
        self.reading, self._preprocessing = reading or Reading(), preprocessing

    def __call__(self, source: Any) -> np.ndarray:
        return self.read(source)[0]

    def read(self, source: Any) -> tuple[np.ndarray, list[Note]]:
        """The pixels, and what their owner should know about them."""
        data, size, notes = intake.read(source, self.reading)
        pixels = self._pixels(data)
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

    def _pixels(self, data: bytes) -> np.ndarray:
        """Decodes, resizes and crops a JPEG or a PNG."""
        raise NotImplementedError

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
