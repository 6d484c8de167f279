"""Compares the tuner of `predict --tune` with the untuned model, on one task a domain and shot.

  python benchmarks/domains/tuning.py DATA [MODEL]   # Writes tuning.txt beside it.

A task has up to ten classes and 15 queries of each. The model is `fast` unless you name another.
It leaves out the check on held-out examples, which chooses between these two models.
"""

import sys
from pathlib import Path

import numpy as np
import sources

from scone_tf.system import console, files, runtime

SHOTS, CLASSES, QUERIES = (5, 20), 10, 15


def main(data: Path, model: str = "fast") -> None:
    runtime.start_tensorflow()
    from scone_tf.labelling import defaults, held_out
    from scone_tf.labelling.pixels import PixelReader

    plain, tuner = (defaults.open_featurizer(model, tune=tune) for tune in (False, True))
    judge = held_out.CrossValidator(tuner.learner.head, tuner.learner.feature_size).judge
    read, rows = PixelReader(plain.learner.preprocessing), []
    for shot in SHOTS:
        gains = []
        for name in sources.DOMAINS:
            source, rng = sources.load(data, name), np.random.default_rng(3)
            taken = sources.grid(source.labels, CLASSES, shot + QUERIES, rng)
            support, query = (
                [read(source.images[i]) for i in part.ravel()]
                for part in np.split(taken, [shot], 1)
            )
            labels, answers = (
                np.arange(len(taken), dtype=np.int32).repeat(n) for n in (shot, QUERIES)
            )
            right = []
            for featurizer in (plain, tuner):
                encoder = featurizer.adapt(support, labels).encoder
                known, asked = (featurizer.embed_examples(x, encoder) for x in (support, query))
                right.append(100.0 * (np.argmax(judge(known, labels, asked)[0], 1) == answers))
            gains.append(right[1] - right[0])
            rows.append([name, str(shot), f"{right[0].mean():.1f}", sources.paired(gains[-1:])])
            if name == sources.DOMAINS[-1]:
                rows.append(["Six domains", str(shot), "", sources.paired(gains)])
            text = console.table(["", "Shots", "Untuned", "Gain"], rows) + "\n"
            files.write_text(Path(__file__).with_name("tuning.txt"), text)
    print(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
