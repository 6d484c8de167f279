"""The ten sources of the benchmark, and its episodes. Both are functions of fixed seeds."""

import argparse
import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps
from sklearn import linear_model, pipeline, preprocessing

from scone_tf.system import console, files

DOMAINS = ("birds", "eurosat", "grocery", "kather", "signs", "tomato")
OTHERS = ("caltech101", "traffic_sign", "quickdraw", "cifar100_small")
NAMES = DOMAINS + OTHERS
OFF_CENTRE = {f"{name} off centre": name for name in ("birds", "caltech101")}
SHOTS = ("1", "2", "5", "10", "20", "mixed")
MAX_SHOT = 20
SAMPLE_EPISODES = {1: 60, 5: 30}  # By shot.
_CLASSES, _IMAGES = 30, 30  # Taken from each of the larger sources.
_FRAMES = (8, 15, 22, 29)  # Of each traffic sign's track of 30.
_QUERY_TRACKS = 2
_FRAME, _SUBJECT = (448, 252), 168  # Off centre, in pixels. The second is a longer side.


@dataclasses.dataclass(frozen=True)
class Source:
    """Paths or arrays, their classes int [count], and the track of each image, if it has one."""

    images: list[Any]
    labels: np.ndarray
    tracks: np.ndarray | None = None
    names: Sequence[str] = ()


def _sample(items: list[Any], count: int | None, rng: np.random.Generator) -> list[Any]:
    return [items[i] for i in sorted(rng.permutation(len(items))[:count])]


def _by_class(groups: list[list[Any]], named_by: Sequence[Path] = ()) -> Source:
    labels = np.repeat(np.arange(len(groups), dtype=np.int32), [len(group) for group in groups])
    return Source(
        [image for group in groups for image in group],
        labels,
        None,
        [path.name.removesuffix(".npy") for path in named_by],
    )


def load(root: Path, name: str) -> Source:
    """`root` holds the folders domains, birds, caltech101, cifar100, quickdraw and GTSRB."""
    if name in OFF_CENTRE:
        return _off_centre(load(root, OFF_CENTRE[name]), load(root, "eurosat").images)
    rng = np.random.default_rng(0)
    if name == "traffic_sign":
        folders = sorted((root / "GTSRB/Final_Training/Images").glob("0*"))
        names = [f"{track:05}_{frame:05}.ppm" for track in range(7) for frame in _FRAMES]
        source = _by_class([[f / n for n in names if (f / n).exists()] for f in folders])
        tracks = np.array([int(path.name[:5]) for path in source.images])
        return dataclasses.replace(source, tracks=tracks)
    if name == "quickdraw":
        paths = _sample(sorted((root / name).glob("*.npy")), _CLASSES, rng)
        return _by_class(
            [list(np.load(file)[:_IMAGES].reshape(-1, 28, 28)) for file in paths], paths
        )
    folder = {"cifar100_small": "cifar100", "birds": "birds", "caltech101": "caltech101"}
    parent = root / folder.get(name, f"domains/{name}")
    classes, images = (None, None) if name in DOMAINS else (_CLASSES, _IMAGES)
    folders = _sample(sorted(path for path in parent.iterdir() if path.is_dir()), classes, rng)
    return _by_class([_sample(sorted(each.iterdir()), images, rng) for each in folders], folders)


def _off_centre(source: Source, tiles: list[Path]) -> Source:
    """Ten pictures of ten classes, each anywhere in a 16:9 frame that one of the `tiles` fills."""
    rng = np.random.default_rng(0)

    def framed(position: int) -> np.ndarray:
        with Image.open(source.images[position]) as file, Image.open(rng.choice(tiles)) as tile:
            subject = ImageOps.contain(file.convert("RGB"), (_SUBJECT, _SUBJECT))
            frame = ImageOps.fit(tile.convert("RGB"), _FRAME)
        frame.paste(subject, rng.integers(np.subtract(_FRAME, subject.size)).tolist())
        return np.asarray(frame)

    return _by_class([list(map(framed, own)) for own in grid(source.labels, 10, 10, rng)])


def episode(
    labels: np.ndarray, tracks: np.ndarray | None, shots: str, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the support and of the queries, in an episode with all classes.

    Args:
        shots: A number, or 'mixed' to draw each class's shot evenly in its logarithm.
    """
    support, query = [], []
    for label in range(labels.max() + 1):
        own = rng.permutation(np.flatnonzero(labels == label))
        shot = int((MAX_SHOT + 1) ** rng.random()) if shots == "mixed" else int(shots)
        if tracks is None:
            asked = np.arange(len(own)) >= MAX_SHOT
        else:  # The frames of one track are near copies, so a track is never on both sides.
            asked = np.isin(tracks[own], rng.permutation(np.unique(tracks[own]))[:_QUERY_TRACKS])
        support.append(own[~asked][:shot])
        query.append(own[asked])
    return np.concatenate(support), np.concatenate(query)


def grid(labels: np.ndarray, classes: int, images: int, rng: np.random.Generator) -> np.ndarray:
    """The positions [classes, images] of a sample. It has fewer rows if there are fewer classes."""
    chosen = rng.permutation(labels.max() + 1)[:classes]
    return np.array([rng.permutation(np.flatnonzero(labels == c))[:images] for c in chosen])


class Sample(NamedTuple):
    """Some images of a source. The episodes, by shot, are positions among those `taken`."""

    taken: np.ndarray
    labels: np.ndarray
    episodes: dict[int, list[tuple[np.ndarray, np.ndarray]]]


def sample(name: str, source: Source) -> Sample:
    """Up to ten classes of 15 images, for a comparison that must embed them several times."""
    rng = np.random.default_rng([2, [*NAMES, *OFF_CENTRE].index(name)])
    taken, episodes = grid(source.labels, 10, 15, rng), {}
    positions = np.arange(taken.size).reshape(taken.shape)
    for shot, count in SAMPLE_EPISODES.items():
        orders = (rng.permuted(positions, axis=1) for _ in range(count))
        episodes[shot] = [(order[:, :shot].ravel(), order[:, shot:].ravel()) for order in orders]
    labels = np.arange(len(taken), dtype=np.int32).repeat(taken.shape[1])
    return Sample(taken.ravel(), labels, episodes)


def by_scikit_learn(
    rows: np.ndarray, labels: np.ndarray, support: np.ndarray, query: np.ndarray, standardise: bool
) -> np.ndarray:
    """The peer's classes for the queries: logistic regression on `rows` [count, size]."""
    steps = [preprocessing.StandardScaler()] * standardise
    model = pipeline.make_pipeline(*steps, linear_model.LogisticRegression(max_iter=1000))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of so few examples.
        return model.fit(rows[support], labels[support]).predict(rows[query])


def paired(gaps: Sequence[np.ndarray]) -> str:
    """The mean of several groups' mean differences, with its 95% interval over their episodes."""
    error = np.sqrt(sum(gap.var(ddof=1) / len(gap) for gap in gaps)) / len(gaps)
    return f"{np.mean([gap.mean() for gap in gaps]):+.1f} ± {1.96 * error:.1f}"


def arguments(usage: str) -> argparse.Namespace:
    """The command line of a benchmark that can also train shipped tables."""
    parser = argparse.ArgumentParser(description=usage)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--ship", action="store_true")
    options = parser.parse_args()
    console.show_logs()
    files.ensure_writable(options.work, "WORK")
    return options
