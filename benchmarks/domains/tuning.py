"""Compares the tuner of `predict --tune` with the untuned model, on one task a domain and shot.

  python benchmarks/domains/tuning.py DATA [MODEL]   # Writes tuning.txt beside it.

A task has up to ten classes and 15 queries of each. The model is `fast` unless you name another,
and sees centre crops. It leaves out the check on held-out examples, which chooses between
these two models.
"""

import sys
from pathlib import Path

import numpy as np
import sources

from scone_tf.core.reading import Reading
from scone_tf.system import console, files, runtime

SHOTS, CLASSES, QUERIES = (5, 20), 10, 15


def main(data: Path, model: str = "fast") -> None:
    runtime.start_tensorflow()
    from scone_tf.labelling import fitting, inputs, learning
    from scone_tf.labelling.options import Options

    plain, tuner = (learning.open_model(Options(model=model, tune=tune)) for tune in (False, True))
    reader, rows = plain[0].with_reading(Reading(invert=False, framing="crop")), []
    for shot in SHOTS:
        gains = []
        for name in sources.DOMAINS:
            source, rng = sources.load(data, name), np.random.default_rng(3)
            taken = sources.grid(source.labels, CLASSES, shot + QUERIES, rng)
            parts = [part.ravel() for part in np.split(taken, [shot], 1)]
            positions = np.concatenate(parts)
            items = list(inputs.unlabelled([source.images[i] for i in positions]))
            pixels = [each.pixels for each in reader.read(items)]
            classes = np.arange(len(taken), dtype=np.int32)
            labels = np.concatenate([classes.repeat(shot), classes.repeat(QUERIES)])
            support, query = np.split(np.arange(len(labels)), [len(parts[0])])
            right = []
            for encoder, head in (plain, tuner):
                state = encoder.adapt(pixels[: len(support)], labels[support]).encoder
                features = encoder.with_state(state).embed_all(pixels)
                logits = fitting.by_refitting(head, features, labels)(support, query)[0]
                right.append(100.0 * (np.argmax(logits, 1) == labels[query]))
            gains.append(right[1] - right[0])
            rows.append([name, str(shot), f"{right[0].mean():.1f}", sources.paired(gains[-1:])])
            if name == sources.DOMAINS[-1]:
                rows.append(["Six domains", str(shot), "", sources.paired(gains)])
            text = console.table(["", "Shots", "Untuned", "Gain"], rows) + "\n"
            files.write_text(Path(__file__).with_name("tuning.txt"), text)
    print(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
