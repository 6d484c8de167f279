"""Compares the ways to show the default model a whole picture with the centre crop.

  python benchmarks/domains/framing.py DATA WORK   # Writes framing.txt beside it.

It takes up to ten classes of each source, and 15 images of each class. WORK keeps the features.
The shipped tables were trained on crops of nine of these sources, which favours the crop.
"""

import sys
from pathlib import Path

import features
import numpy as np
import sources

from scone_tf.encoding import presets
from scone_tf.heads.base import Head
from scone_tf.labelling import fitting
from scone_tf.system import console, files

FRAMINGS = ("crop", "pad", "squash", "grid")


def measure(data: Path, work: Path, head: Head, name: str) -> dict[int, np.ndarray]:
    """By shot, the accuracies in percent, [framings, episodes]."""
    (taken, labels, by_shot), found = sources.sample(name, sources.load(data, name)), {}
    framed = [features.load(data, work, name, framing, taken) for framing in FRAMINGS]
    judges = [fitting.by_refitting(head, each.features, labels) for each in framed]
    for shot, episodes in by_shot.items():
        right = [[np.argmax(f(s, q)[0], 1) == labels[q] for s, q in episodes] for f in judges]
        found[shot] = 100 * np.mean(right, 2)
    return found


def row(title: str, cells: list[np.ndarray]) -> list[str]:
    """The crop's mean accuracy over some sources and shots, and each other framing's lead."""
    leads = [sources.paired([x[i] - x[0] for x in cells]) for i in range(1, len(FRAMINGS))]
    return [title, f"{np.mean([x[0].mean() for x in cells]):.1f}", *leads]


def main(data: Path, work: Path) -> None:
    files.ensure_writable(work, "WORK")
    head = presets.shipped_head(len(presets.VIEWS) * features.encoder().learner.backbone.width)
    found = {
        name: measure(data, work, head, name) for name in (*sources.NAMES, *sources.OFF_CENTRE)
    }
    groups = {
        "ten sources": sources.NAMES,
        "six domains": sources.DOMAINS,
        "off centre": tuple(sources.OFF_CENTRE),
    }
    every_shot = [
        row(title, [cell for name in names for cell in found[name].values()])
        for title, names in (groups | {name: (name,) for name in found}).items()
    ]
    tables = [console.table(["Both shots", *FRAMINGS], every_shot)]
    for title, names in groups.items():
        rows = [
            row(str(shots), [found[name][shots] for name in names]) for shots in found[names[0]]
        ]
        tables.append(console.table([f"Shots, {title}", *FRAMINGS], rows))
    text = "\n\n".join(tables) + "\n"
    files.write_text(Path(__file__).with_suffix(".txt"), text)
    print(text)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
