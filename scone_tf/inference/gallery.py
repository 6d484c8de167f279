"""One HTML page of the labelled images, which needs no other file and runs no script."""

import base64
import collections
import heapq
import html
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from scone_tf.data import intake
from scone_tf.inference.prediction import UNKNOWN, Prediction
from scone_tf.system import console, files

_MOST_IMAGES = 3000  # About 25 MB, which a browser still opens at once.
_LEAST_PER_LABEL = 6
_EXAMPLES = 5
_MOST_UNREADABLE = 100

_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Labelled images</title>
<style>
:root { color-scheme: light dark; --line: #8884; --soft: light-dark(#595959, #b3b3b3) }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1320px; margin: 24px auto; padding: 0 16px;
       overflow-wrap: anywhere }
h1 { font-size: 24px; margin: 0 0 8px } h2 { font-size: 19px; margin: 0 } p { margin: 4px 0 }
small { color: var(--soft); font-size: 13px; font-weight: normal }
nav { display: flex; flex-wrap: wrap; gap: 6px; margin: 16px 0 }
nav a { border: 1px solid var(--line); border-radius: 14px; padding: 2px 11px; color: inherit;
        text-decoration: none }
section { border-top: 1px solid var(--line); padding: 14px 0 }
header { display: flex; flex-wrap: wrap; gap: 8px; align-items: center; margin-bottom: 10px;
         justify-content: space-between }
header span { display: flex; gap: 4px; align-items: center }
header img { width: 44px; height: 44px; object-fit: cover; border-radius: 4px }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(150px, 1fr)); gap: 14px }
figure { margin: 0; min-width: 0 }
figure img { display: block; width: 100%; height: 150px; object-fit: contain; background: #8882;
             border-radius: 4px }
meter { display: block; width: 100% }
figcaption small { display: block }
</style></head><body>
"""


def _text(value: Any) -> str:
    return f"<bdi>{html.escape(console.printable(str(value)))}</bdi>"


def _image(path: str | Path, side: int) -> str:
    buffer = io.BytesIO()
    try:
        with intake.opened(intake.read_file(Path(path))) as image:
            image.draft(None, (side, side))
            picture = intake.to_rgb(image)
    except intake.UnreadableImage:
        return ""
    picture.thumbnail((side, side))
    picture.info.clear()  # A shared page must not carry the photos' metadata.
    picture.save(buffer, "JPEG", quality=80)
    name = html.escape(console.printable(Path(path).name))
    data = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{name}" loading="lazy" src="data:image/jpeg;base64,{data}">'


class Gallery:
    """Keeps each label's least certain images, so memory is bounded however many are added.

    Args:
        classes: The labels that the classifier knows.
        root: Paths are shown relative to it.
    """

    def __init__(self, classes: Sequence[Any], root: Path) -> None:
        self._classes, self._root = list(classes), root
        self._limit = max(_MOST_IMAGES // len(classes), _LEAST_PER_LABEL)
        self._counts: collections.Counter = collections.Counter()
        self._kept: dict[Any, list[tuple]] = collections.defaultdict(list)
        self._unreadable: list[tuple[str, str]] = []

    def add(self, path: str, prediction: Prediction) -> None:
        label = prediction.label
        self._counts[label] += 1
        if prediction.error:
            self._unreadable += [(path, prediction.error)] * (
                self._counts[None] <= _MOST_UNREADABLE
            )
            return
        # The least certain unknown image is the one nearest to a class.
        certainty = prediction.score if label in self._classes else prediction.distance
        entry = (-certainty, prediction.distance, path, prediction.top[:2])
        keep = heapq.heappush if len(self._kept[label]) < self._limit else heapq.heappushpop
        keep(self._kept[label], entry)

    def write(self, path: Path, notes: Sequence[str], examples: Mapping[Any, list[Path]]) -> None:
        """Adds the `notes` at the top, and some of each class's `examples` beside its name."""
        with files.atomic_write(path) as file:
            for piece in self._page(notes, examples):
                file.write(piece.encode() + b"\n")

    def _page(self, notes: Sequence[str], examples: Mapping[Any, list[Path]]) -> Iterator[str]:
        labels = [
            label for label in dict.fromkeys([*self._classes, UNKNOWN]) if self._counts[label]
        ]
        yield _HEAD + f"<h1>{sum(self._counts[label] for label in labels):,} labelled</h1>"
        yield from (f"<p>{_text(note)}</p>" for note in notes)
        if unused := [str(label) for label in self._classes if not self._counts[label]]:
            yield f"<p>No image was given to: {_text(console.some(unused, 20))}.</p>"
        yield "<p><small>Within each label, the least certain come first.</small></p><nav>"
        for number, label in enumerate(labels):
            yield f'<a href="#s{number}">{_text(label)} <small>{self._counts[label]:,}</small></a>'
        if self._unreadable:
            yield f'<a href="#unreadable">unreadable <small>{self._counts[None]:,}</small></a>'
        yield "</nav>"
        total = sum(map(len, self._kept.values()))
        with console.progress("Gallery", total, "image", leave=False) as bar:
            for number, label in enumerate(labels):
                yield f'<section id="s{number}">{self._header(label, examples.get(label, []))}'
                yield '<div class="grid">'
                for _, distance, path, top in sorted(self._kept[label], reverse=True):
                    yield self._figure(label, distance, path, top)
                    bar.update()
                yield "</div></section>"
        if self._unreadable:
            yield '<section id="unreadable">'
            yield f"<h2>Unreadable <small>{self._counts[None]:,}</small></h2>"
            for path, reason in self._unreadable:
                yield f"<p>{_text(self._short(path))} <small>{_text(reason)}</small></p>"
            yield "</section>"
        yield "</body></html>"

    def _header(self, label: Any, examples: list[Path]) -> str:
        count, shown = self._counts[label], len(self._kept[label])
        size = f"{count:,}" if shown == count else f"the {shown:,} least certain of {count:,}"
        readable = filter(None, (_image(path, 88) for path in examples))
        images = "".join(itertools.islice(readable, _EXAMPLES))
        beside = f"<span><small>examples</small>{images}</span>" if images else ""
        return f"<header><h2>{_text(label)} <small>{size}</small></h2>{beside}</header>"

    def _figure(self, label: Any, distance: float, path: str, top: tuple) -> str:
        (best, score), (second, second_score) = top
        if label == best:
            verdict = (
                f'<meter value="{score:.3f}" low="0.5" high="0.8" optimum="1"></meter>'
                f"<b>{score:.1%}</b><small>next: {_text(second)} {second_score:.1%}</small>"
            )
        else:
            verdict = f"<b>distance {distance:.2f}</b><small>nearest: {_text(best)}</small>"
        caption = f"{verdict}<small>{_text(self._short(path))}</small>"
        return f"<figure>{_image(path, 200)}<figcaption>{caption}</figcaption></figure>"

    def _short(self, path: str) -> Path:
        return Path(path).relative_to(self._root)
