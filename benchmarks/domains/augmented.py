"""Asks whether augmented copies of a class's only example help `predict`'s default.

  python benchmarks/domains/augmented.py DATA WORK   # Writes augmented.txt beside it.

It uses the shipped tables, so compare its columns with each other, and not with results.txt.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import sources
from PIL import Image, ImageOps

import scone_tf
from scone_tf.labelling import defaults
from scone_tf.labelling.held_out import CrossValidator
from scone_tf.labelling.settings import DEFAULT_MODEL
from scone_tf.system import console, files

CANDIDATES, QUERIES = 5, 15  # Of each class. An episode takes one of its candidates.
CROPS, EPISODES = 3, 100
# Maps the features [way, copies, size] to a support set and its labels. The first copy is the
# example itself, and the second is its mirror image.
Use = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def copies_of(path: Path, rng: np.random.Generator) -> list[np.ndarray]:
    """The image, its mirror image, and then crops of 60 to 90% of each side."""
    with Image.open(path) as file:
        image = file.convert("RGB")
    copies = [image, ImageOps.mirror(image)]
    for _ in range(CROPS):
        size = np.multiply(image.size, rng.uniform(0.6, 0.9))
        corner = rng.random(2) * (image.size - size)
        copies.append(image.crop((*corner, *(corner + size))))
    return [np.asarray(copy) for copy in copies]


def embedded(data: Path, work: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """float32 [way, candidates, copies, size], and the queries' [way, queries, size]."""
    path = work / f"copies of {name}.npy"
    if not path.exists():
        source, rng = sources.load(data, name), np.random.default_rng(0)
        by_class = []
        for own in sources.grid(source.labels, source.labels.max() + 1, CANDIDATES + QUERIES, rng):
            images = [copy for i in own[:CANDIDATES] for copy in copies_of(source.images[i], rng)]
            by_class.append(images + [source.images[i] for i in own[CANDIDATES:]])
        found = scone_tf.embed_images(DEFAULT_MODEL, [x for images in by_class for x in images])
        with files.atomic_write(path) as file:
            np.save(file, found.reshape(len(by_class), -1, found.shape[1]))
    copies, queries = np.split(np.load(path), [-QUERIES], 1)
    return copies.reshape(len(copies), CANDIDATES, 2 + CROPS, -1), queries


def as_examples(copies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    way, count, size = copies.shape
    return copies.reshape(-1, size), np.arange(way, dtype=np.int32).repeat(count)


def averaged(copies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    views = copies.mean(1).reshape(len(copies), len(defaults.VIEWS), -1)
    views /= np.linalg.norm(views, axis=2, keepdims=True)
    return as_examples(views.reshape(len(copies), 1, -1))


USES: dict[str, Use] = {
    "no copies": lambda copies: as_examples(copies[:, :1]),
    "mirror, averaged": lambda copies: averaged(copies[:, :2]),
    "mirror, as examples": lambda copies: as_examples(copies[:, :2]),
    "all, averaged": averaged,
    "all, as examples": as_examples,
}


def accuracies(data: Path, work: Path, name: str) -> np.ndarray:
    """In percent, [uses, episodes]."""
    (copies, queries), rng = embedded(data, work, name), np.random.default_rng(4)
    way, _, size = queries.shape
    query, truth = as_examples(queries)
    judge = CrossValidator(defaults.shipped_head(size), size).judge
    found = np.empty((len(USES), EPISODES))
    for episode in range(EPISODES):
        chosen = copies[np.arange(way), rng.integers(CANDIDATES, size=way)]
        for row, use in enumerate(USES.values()):
            found[row, episode] = 100 * np.mean(
                np.argmax(judge(*use(chosen), query)[0], 1) == truth
            )
    return found


def main(data: Path, work: Path) -> None:
    files.ensure_writable(work, "WORK")
    found = {name: accuracies(data, work, name) for name in sources.DOMAINS}
    groups = {name: [each] for name, each in found.items()} | {"six domains": [*found.values()]}
    rows = []
    for title, group in groups.items():
        gains = [sources.paired([x[row] - x[0] for x in group]) for row in range(1, len(USES))]
        rows.append([title, f"{np.mean([x[0] for x in group]):.1f}", *gains])
    text = console.table(["", *USES], rows) + "\n"
    files.write_text(Path(__file__).with_name("augmented.txt"), text)
    print(text)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
