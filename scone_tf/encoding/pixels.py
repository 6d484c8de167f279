"""From items to a model's pixels, with notes on what they lose. It needs no TensorFlow."""

import collections
import concurrent.futures
import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from PIL import Image

from scone_tf.core.preprocessing import Preprocessing
from scone_tf.core.reading import Reading
from scone_tf.images import intake, rendering
from scone_tf.images.image_limits import UnreadableImage
from scone_tf.images.notes import BLANK, Note
from scone_tf.items.item import Item
from scone_tf.system import runtime

# Decodes a JPEG or a PNG, and fits it into uint8 [image_size, image_size, 3] as a reading says.
Frame = Callable[[bytes, Reading], np.ndarray]

# From these ratios of its sides on, a crop gets a note: of most of a picture if the user asked for
# it, and else of an ordinary photo's sides.
_WIDE, _WIDE_UNASKED = 2, 1.3
_SEE_ALL = "--framing=pad or --framing=squash keeps all of it in view"


@dataclasses.dataclass(frozen=True, slots=True)
class Encoded:
    """An item on its way to features. If it gave no picture, only `error` is set.

    Attributes:
        item: With its `digest` and `taken_at`, as far as it has those.
        pixels: uint8 [image_size, image_size, 3]. They are dropped once there are `features`.
        features: float32 [feature_size].
        notes: How the picture may differ from what its owner sees.
        picture: A hash of the pixels, which an edit of the file's metadata does not change.
        error: Why it gave no picture.
    """

    item: Item
    pixels: np.ndarray | None = None
    features: np.ndarray | None = None
    notes: tuple[Note, ...] = ()
    picture: str | None = None
    error: str | None = None

    @property
    def is_blank(self) -> bool:
        return any(note.kind == BLANK for note in self.notes)


@dataclasses.dataclass(frozen=True)
class PixelReader:
    """Reads items for one model."""

    preprocessing: Preprocessing
    reading: Reading
    frame: Frame

    def __call__(self, item: Item) -> Encoded:
        reading = self.reading
        if item.box and reading.framing != "squash":  # A crop would cut the box again.
            reading = dataclasses.replace(reading, framing="pad")
        try:
            prepared = intake.read(item.source, reading, box=item.box)
            pixels = self.frame(prepared.data, reading)
        except UnreadableImage as error:
            return Encoded(item, error=str(error))
        notes = tuple(prepared.notes)
        if all(note.kind != BLANK for note in notes):
            notes += self._losses(pixels, prepared.size, reading)
        picture = hashlib.sha256(pixels.tobytes()).hexdigest()
        item = dataclasses.replace(item, taken_at=item.taken_at or prepared.taken_at)
        if item.path is None:
            is_file = isinstance(item.image, bytes)
            digest = hashlib.sha256(item.image).hexdigest() if is_file else picture
            item = dataclasses.replace(item, digest=digest, image=None)
        return Encoded(item, pixels, notes=notes, picture=picture)

    def each(self, items: Iterable[Item], ahead: int = 16) -> Iterator[Encoded]:
        """Reads in order, on several threads, and at most `ahead` images before they are taken."""
        pending: collections.deque[concurrent.futures.Future[Encoded]] = collections.deque()
        pool = concurrent.futures.ThreadPoolExecutor(min(runtime.cores(), 8))
        try:
            for item in items:
                pending.append(pool.submit(self, item))
                # The caller may close a PIL image as soon as we ask for the next.
                if isinstance(item.image, Image.Image):
                    pending[-1].result()
                if len(pending) > ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _losses(
        self, pixels: np.ndarray, size: tuple[int, int], reading: Reading
    ) -> tuple[Note, ...]:
        """What the model's own crop and resize have cost a picture that was not blank."""
        may_crop, fraction = (
            reading.framing not in ("pad", "squash"),
            self.preprocessing.crop_fraction,
        )
        cuts_sides = may_crop and self.preprocessing.resize == "shorter_side"
        if rendering.is_blank(Image.fromarray(pixels)):
            if (cuts_sides and size[0] != size[1]) or (may_crop and fraction < 1):
                return (
                    Note(BLANK, f"its centre crop, which the model sees, is blank; {_SEE_ALL}"),
                )
            text = f"it is blank at the model's {len(pixels)} pixels; crop it to its subject"
            return (Note(BLANK, text),)
        if cuts_sides and max(size) > (_WIDE if reading.framing else _WIDE_UNASKED) * min(size):
            kept = fraction * min(size) / max(size)
            return (
                Note("crop", f"the centre crop keeps only {kept:.0%} of its length; {_SEE_ALL}"),
            )
        return ()
