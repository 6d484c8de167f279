"""Finds a picture that is in two classes although its bytes differ, as after saving it again."""

import io
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from scone_tf.data import records
from scone_tf.data.spec import FILE_PATTERN
from scone_tf.images import rendering
from scone_tf.system import files

from .journal import Journal, Written

Place = tuple[int, int]  # A class's id, and a record's position in it.
_SKETCH_SIDE, _SKETCH_LEVELS = 3, 4  # Of a picture's sketch, and how far a copy's may be from it.
_COMPARED_SIDE, _COMPARED_LEVELS = 32, 16
_LUMA = (0.299, 0.587, 0.114)
_NEIGHBOURS = 4  # A fixed camera's frames all have one sketch, so only the nearest are compared.


def _shrunk(data: bytes, side: int) -> np.ndarray:
    """uint8 [side, side, 3]."""
    with Image.open(io.BytesIO(data)) as image:
        image.draft(None, (16 * side, 16 * side))
        return np.asarray(image.convert("RGB").resize((side, side), Image.Resampling.BILINEAR))


def sketch(data: bytes) -> str:
    """A few mean colours of a record's image, which saving it again hardly changes."""
    return _shrunk(data, _SKETCH_SIDE).tobytes().hex()


def pairs(journal: Journal, written: Sequence[Written]) -> Iterator[tuple[Place, Place]]:
    """The records of different classes that show the same picture."""
    from scipy import spatial  # Late, since the benchmark's sources do not need it.

    places = [(i, n) for i, entry in enumerate(written) for n in range(len(entry.sketches))]
    if len(places) < 2:
        return
    text = "".join(itertools.chain.from_iterable(entry.sketches for entry in written))
    sketches = np.frombuffer(bytes.fromhex(text), np.uint8).reshape(len(places), -1)
    _, nearest = spatial.KDTree(sketches).query(
        sketches, _NEIGHBOURS, p=np.inf, distance_upper_bound=_SKETCH_LEVELS + 0.5
    )
    candidates = {
        (min(first, second), max(first, second))
        for first, row in enumerate(nearest.tolist())
        for second in row
        if second < len(places) and places[first][0] != places[second][0]
    }
    for first, second in sorted(candidates):
        one, other = _pixels(journal, places[first]), _pixels(journal, places[second])
        has_detail = np.ptp(one, (0, 1)).max() > 4 * rendering.BLANK_LEVELS
        if has_detail and _visible(one - other) <= _COMPARED_LEVELS:
            yield places[first], places[second]


def _visible(difference: np.ndarray) -> float:
    """The largest change of brightness, or of coarser colour, since a JPEG smears colour edges."""
    brightness = difference @ _LUMA
    coarse = difference.reshape(_COMPARED_SIDE // 4, 4, -1, 4, 3).mean((1, 3))
    return max(np.abs(brightness).max(), np.abs(coarse).max())


def _pixels(journal: Journal, place: Place) -> np.ndarray:
    class_id, position = place
    start, stop = journal.offsets(class_id)[position : position + 2].tolist()
    with files.opened_for_seeking(journal.records / FILE_PATTERN.format(class_id)) as descriptor:
        image = records.example_image(records.read_example(descriptor, start, stop))
    return _shrunk(image, _COMPARED_SIDE).astype(int)
