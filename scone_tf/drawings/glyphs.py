"""A generated source for the demo and the tests: invented characters, drawn by a shaky hand."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from scone_tf.data import records
from scone_tf.data.sampling import generator
from scone_tf.data.spec import FILE_PATTERN, DatasetSpec, write_spec

NAME = "glyphs"
_SIDE = 32
_OVERSAMPLING = 3
_TIME = np.linspace(0, 1, 10)[:, None]
_BEZIER = np.hstack([(1 - _TIME) ** 2, 2 * _TIME * (1 - _TIME), _TIME**2])  # [points, 3]


def _draw(strokes: np.ndarray, rng: np.random.Generator) -> bytes:
    """Draws quadratic curves [strokes, 3, 2], bent, moved and with one stray mark, as a JPEG."""
    warp = np.eye(2) + rng.normal(0, 0.1, (2, 2))
    strokes = (strokes + rng.normal(0, 0.055, strokes.shape)) @ warp + rng.normal(0, 0.04, 2)
    stray = rng.uniform(-0.4, 0.4, 2) + rng.normal(0, 0.12, (1, 3, 2))
    side = _SIDE * _OVERSAMPLING
    image = Image.new("RGB", (side, side), tuple(rng.integers(0, 70, 3).tolist()))
    pen, ink = ImageDraw.Draw(image), tuple(rng.integers(150, 256, 3).tolist())
    for stroke in np.concatenate([strokes, stray]):
        points = (_BEZIER @ stroke + 0.5) * side
        pen.line(points.ravel().tolist(), fill=ink, width=int(rng.integers(3, 7)))
    buffer = io.BytesIO()
    image.reduce(_OVERSAMPLING).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def draw_class(source: str, class_id: int, images: int) -> Iterator[bytes]:
    """JPEGs of one invented character, which the source's name and the class decide."""
    rng = generator(source, class_id)
    strokes = rng.uniform(-0.38, 0.38, (3, 3, 2))
    return (_draw(strokes, rng) for _ in range(images))


def write_glyphs(
    folder: Path, classes_per_split: tuple[int, int, int] = (120, 20, 30), images: int = 50
) -> None:
    """Writes the source's records, and its spec last. The same arguments give the same images."""
    folder.mkdir(parents=True, exist_ok=True)
    classes = sum(classes_per_split)
    for class_id in range(classes):
        drawings = draw_class(folder.name, class_id, images)
        records.write_class(folder / FILE_PATTERN.format(class_id), drawings, class_id)
    names = tuple(f"{folder.name}_{class_id:03}" for class_id in range(classes))
    write_spec(folder, DatasetSpec(folder.name, names, (images,) * classes, classes_per_split))
