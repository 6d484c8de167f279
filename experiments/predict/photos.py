"""The photos and episodes that the studies of `predict` share."""

from pathlib import Path

import numpy as np

from scone_tf.items.listing import list_files

# The classes of each part, and the photos per class. The third is the start of the second.
PARTS = {"choose": (slice(30), 20), "report": (slice(30, None), 30), "compare": (slice(30, 50), 30)}
QUERIES = 10
SUPPORT, QUERY = 1, 2


def listing(root: Path, part: str) -> tuple[list[Path], np.ndarray]:
    """A part's seeded photos from the class folders in `root`, and their labels."""
    rng = np.random.default_rng(0)
    folders = sorted(path for path in root.iterdir() if path.is_dir())
    shuffled = [folders[i] for i in rng.permutation(len(folders))]
    (classes, count), paths, labels = PARTS[part], [], []
    for label, folder in enumerate(shuffled[classes]):
        found = list_files(folder)
        paths += [found[i] for i in rng.permutation(len(found))[:count]]
        labels += [label] * count
    return paths, np.array(labels, np.int32)


def episodes(labels: np.ndarray, shots: str, count: int, way: int | None = None) -> np.ndarray:
    """int8 [count, photos], each photo's role. `shots` is a number, or a range such as '1-10'."""
    low, _, high = shots.partition("-")
    rng = np.random.default_rng([int(low), int(high or low), way or 0])
    classes = labels.max() + 1
    roles = np.zeros((count, len(labels)), np.int8)
    for role in roles:
        for label in rng.permutation(classes)[:way]:
            own = rng.permutation(np.flatnonzero(labels == label))
            shot = rng.integers(int(low), int(high or low) + 1)
            role[own[:QUERIES]], role[own[QUERIES : QUERIES + shot]] = QUERY, SUPPORT
    return roles
