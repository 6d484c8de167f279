"""Compares `predict --tune` with the same model untuned, on one task of each domain and shot.

  python benchmarks/domains/tuning.py DATA [MODEL]   # Writes tuning.txt beside it.

A task has up to ten classes and 20 queries of each. The model is `fast` unless you name another.
"""

import sys
import time
from pathlib import Path

import numpy as np
import sources

import scone_tf
from scone_tf.system import console, files

SHOTS, CLASSES, QUERIES = ("5", "20"), 10, 20


def task(source: sources.Source, shot: str) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(3)
    support, query = sources.episode(source.labels, None, shot, rng)
    classes = rng.permutation(source.labels.max() + 1)[:CLASSES]
    asked = [query[source.labels[query] == label][:QUERIES] for label in classes]
    return support[np.isin(source.labels[support], classes)], np.concatenate(asked)


def main(data: Path, model: str = "fast") -> None:
    rows = []
    for shot in SHOTS:
        gaps = []
        for name in sources.DOMAINS:
            source, right = sources.load(data, name), []
            (support, query), images = task(source, shot), np.array(source.images)
            for tune in (False, True):
                start = time.process_time()
                classifier = scone_tf.FewShotClassifier(
                    model, precision="bfloat16", tune=tune, tune_minutes=60
                ).fit(list(images[support]), source.labels[support])
                seconds = time.process_time() - start
                labels = np.array(classifier.predict(list(images[query])))
                right.append(100.0 * (labels == source.labels[query]))
            gaps.append(right[1] - right[0])
            rows.append([name, shot, f"{right[0].mean():.1f}", sources.paired(gaps[-1:])])
            rows[-1].append(f"{seconds:.0f}")
            if name == sources.DOMAINS[-1]:
                rows.append(["Six domains", shot, "", sources.paired(gaps), ""])
            text = console.table(["", "Shots", "Untuned", "Gain", "CPU seconds"], rows) + "\n"
            files.write_text(Path(__file__).with_name("tuning.txt"), text)
    print(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
