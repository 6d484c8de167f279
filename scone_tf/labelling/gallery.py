"""One HTML page of the labelled images, which needs no other file and runs no script."""

import collections
import heapq
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tqdm

from scone_tf.core.box import Box
from scone_tf.core.reading import Reading
from scone_tf.images import intake
from scone_tf.items.item import PERSON, Item
from scone_tf.labelling import output
from scone_tf.labelling.prediction import Prediction
from scone_tf.system import console, pages

_MAX_IMAGES = 3000  # About 25 MB, which a browser still opens at once.
_MIN_PER_LABEL = 6
_EXAMPLES = 5
_MAX_UNREADABLE = 100


class _Entry(NamedTuple):
    """The first fields order the entries, from the one least worth showing upwards."""

    by_model: bool
    doubt: float
    distance: float
    order: int
    item: Item
    top: tuple
    warnings: list[str]


def thumbnail(
    source: Any, side: int, reading: Reading | None, box: Box | None = None
) -> bytes | None:
    """A JPEG without the photo's metadata, or None if the file gives no picture."""
    try:
        picture = intake.thumbnail(source, side, reading, box)
    except intake.UnreadableImage:
        return None
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=80)
    return buffer.getvalue()


class Gallery:
    """Keeps each label's least certain images, so memory is bounded however many are added.

    Args:
        classes: The labels that the classifier knows.
        root: Paths are shown relative to it.
        reading: How the classifier reads files.
    """

    def __init__(self, classes: Sequence[Any], root: Path, reading: Reading | None = None) -> None:
        self._classes, self._root, self._reading = list(classes), root, reading
        self._limit = max(_MAX_IMAGES // max(len(classes), 1), _MIN_PER_LABEL)
        self._counts: collections.Counter = collections.Counter()
        self._kept: dict[Any, list[_Entry]] = collections.defaultdict(list)
        self._unreadable: list[tuple[Path, str]] = []
        self._unreadable_count = 0

    def add(self, item: Item, prediction: Prediction) -> None:
        """`item` has its final label, and who gave that."""
        label, warnings = item.label, [note.text for note in prediction.notes]
        if label is None or prediction.error:
            self._unreadable_count += 1
            if len(self._unreadable) < _MAX_UNREADABLE:
                self._unreadable.append(
                    (self._short(item), prediction.error or ". ".join(warnings))
                )
            return
        self._counts[label] += 1
        # The least certain unknown image is the one nearest to a class.
        certainty = prediction.score if label in self._classes else prediction.distance
        entry = _Entry(
            item.labelled_by != PERSON, -certainty, prediction.distance, -self._counts[label], item,
            prediction.top[:2], warnings,
        )  # fmt: skip
        keep = heapq.heappush if len(self._kept[label]) < self._limit else heapq.heappushpop
        keep(self._kept[label], entry)

    def write(self, path: Path, notes: Sequence[str], examples: Iterable[Item]) -> None:
        """Adds the `notes` at the top, and some of each class's `examples` beside its name."""
        total = sum(map(len, self._kept.values()))
        labels = [
            each for each in dict.fromkeys([*self._classes, *self._counts]) if self._counts[each]
        ]
        by_class = collections.defaultdict(list)
        for item in examples:
            if item.path:
                by_class[item.label].append(item)
        unused = [str(label) for label in self._classes if not self._counts[label]]
        with (
            console.progress("Gallery", total, "image", leave=False) as bar,
            output.whole_file(path) as partial,
            open(partial, "wb") as file,
        ):
            pieces = pages.template("gallery.html").generate(
                notes=notes,
                unused=console.some(unused, 20),
                sections=[self._section(label, by_class[label], bar) for label in labels],
                unreadable=self._unreadable,
                unreadable_count=self._unreadable_count,
            )
            file.writelines(piece.encode() for piece in pieces)

    def _section(self, label: Any, examples: list[Item], bar: tqdm.tqdm) -> dict[str, Any]:
        """The pictures are made only as the page asks for them."""
        readable = filter(None, (thumbnail(x.path, 88, self._reading, x.box) for x in examples))
        return {
            "label": label,
            "count": self._counts[label],
            "shown": len(self._kept[label]),
            "examples": itertools.islice(readable, _EXAMPLES),
            "figures": self._figures(label, bar),
        }

    def _figures(self, label: Any, bar: tqdm.tqdm) -> Iterator[tuple[_Entry, Path, bytes | None]]:
        for entry in sorted(self._kept[label], reverse=True):
            picture = thumbnail(entry.item.source, 200, self._reading, entry.item.box)
            yield entry, self._short(entry.item), picture
            bar.update()

    def _short(self, item: Item) -> Path:
        path = Path(item.path or "")
        return path.relative_to(self._root) if path.is_relative_to(self._root) else path
