"""Compares the tuner of `predict --tune` with the untuned `fast` model, on 20 to 100 shots.

  python benchmarks/domains/tuning.py DATA WORK   # Writes tuning.txt beside it.

A task has up to ten classes, and up to 40 queries of each. It leaves out the check on held-out
examples, which chooses between these two models. WORK keeps each finished task, and several runs
may share it.
"""

import sys
from pathlib import Path

import filelock
import numpy as np
import sources

from scone_tf.system import console, files, runtime

LARGE = ("eurosat", "kather", "signs", "tomato")  # The domains with 60 images of each class.
# Each shot's folders, with one task each.
TASKS = {
    20: [f"domains/{name}" for name in LARGE],
    45: [f"domains/{name}" for name in LARGE],
    100: ["cifar100"],
}
CLASSES, QUERIES = 10, 40


def outcomes(folder: Path, shot: int) -> np.ndarray:
    """100 for each query that is right, else 0: [2, queries], without and with tuning."""
    from scone_tf.labelling import fitting, inputs, learning
    from scone_tf.labelling.options import Options

    rng, folders = np.random.default_rng(shot), sorted(folder.glob("*/"))
    by_class = [rng.permutation(sorted(x.iterdir())) for x in rng.permutation(folders)[:CLASSES]]
    parts = [own[:shot] for own in by_class], [own[shot:][:QUERIES] for own in by_class]
    labels = np.int32([label for part in parts for label, own in enumerate(part) for _ in own])
    items = list(inputs.unlabelled([path for part in parts for own in part for path in own]))
    support, query = np.split(np.arange(len(labels)), [shot * len(by_class)])
    right = []
    for tune in (False, True):
        encoder, head = learning.open_model(settings := Options(model="fast", tune=tune))
        pixels = [each.pixels for each in learning.settled(settings, encoder, []).read(items)]
        state = encoder.adapt(pixels[: len(support)], labels[support]).encoder
        features = encoder.with_state(state).embed_all(pixels)
        logits = fitting.by_refitting(head, features, labels)(support, query)[0]
        right.append(100.0 * (np.argmax(logits, 1) == labels[query]))
    return np.array(right)


def main(data: Path, work: Path) -> None:
    runtime.start_tensorflow()
    files.ensure_writable(work, "WORK")
    paths = {
        (shot, folder): work / f"tuning {Path(folder).name} {shot}.npy"
        for shot, folders in TASKS.items()
        for folder in folders
    }
    for wait in (0, -1):  # At first it passes over the tasks that another run has taken.
        for (shot, folder), path in paths.items():
            try:
                with filelock.FileLock(path.with_suffix(".lock"), wait):
                    if not path.exists():
                        found = outcomes(data / folder, shot)
                        with files.atomic_write(path) as file:
                            np.save(file, found)
            except filelock.Timeout:
                continue
    rows = []
    for shot, folders in TASKS.items():
        found = {Path(folder).name: np.load(paths[shot, folder]) for folder in folders}
        gains = {name: tuned - untuned for name, (untuned, tuned) in found.items()}
        rows += [
            [name, str(shot), f"{found[name][0].mean():.1f}", sources.paired([gain])]
            for name, gain in gains.items()
        ]
        if len(gains) > 1:
            rows.append(["Mean", str(shot), "", sources.paired(list(gains.values()))])
    text = console.table(["", "Shots", "Untuned", "Gain"], rows) + "\n"
    files.write_text(Path(__file__).with_name("tuning.txt"), text)
    print(text)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
