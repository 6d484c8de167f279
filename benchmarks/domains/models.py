"""Compares `predict`'s presets, precisions and other public weights with its default.

  python benchmarks/domains/models.py DATA WORK

It takes up to ten classes of each of the six domains, and 15 images of each class. WORK keeps the
features.
"""

import sys
from pathlib import Path

import numpy as np
import sources

from scone_tf.encoding import DEFAULT_MODEL
from scone_tf.system import console, files, runtime

REFERENCE = "default, float32"
MODELS = {
    REFERENCE: (DEFAULT_MODEL, "float32"),
    "default, int8": (DEFAULT_MODEL, "int8"),
    "fast": ("fast", "int8"),
    "ResNet-18": ("hf://timm/resnet18.a1_in1k", "float32"),
}


def answers(data: Path, work: Path, title: str) -> dict[tuple[str, int], tuple[np.ndarray, ...]]:
    """By domain and shot, the predicted and the true labels, each [episodes, queries]."""
    from scone_tf.labelling import embedding, fitting, inputs, learning
    from scone_tf.labelling.options import Options

    model, precision = MODELS[title]
    encoder, head = learning.open_model(Options(model=model, precision=precision))
    encoder, found = learning.settled(Options(), encoder, []), {}
    for name in sources.DOMAINS:
        source, path = sources.load(data, name), work / f"{title} on {name}.npy"
        taken, labels, by_shot = sources.sample(name, source)
        if not path.exists():
            items = list(inputs.unlabelled([source.images[i] for i in taken]))
            with files.atomic_write(path) as file:
                np.save(file, embedding.embed_pile(encoder, items)[1])
        judge = fitting.by_refitting(head, np.load(path), labels)
        for shot, episodes in by_shot.items():
            logits = [judge(support, query)[0] for support, query in episodes]
            found[name, shot] = np.argmax(logits, 2), np.array([labels[q] for _, q in episodes])
    return found


def main(data: Path, work: Path) -> None:
    runtime.start_tensorflow()
    files.ensure_writable(work, "WORK")
    rows, reference = [], answers(data, work, REFERENCE)
    for title in MODELS:
        found, row = answers(data, work, title), [title]
        for shot in sources.SAMPLE_EPISODES:
            own, usual = (
                100 * np.array([np.equal(*each[name, shot]).mean(1) for name in sources.DOMAINS])
                for each in (found, reference)
            )
            kept = np.mean(
                [np.mean(found[n, shot][0] == reference[n, shot][0]) for n in sources.DOMAINS]
            )
            gap = sources.paired(own - usual)
            row += [f"{own.mean():.1f}", gap, f"{100 * kept:.2f}"]
        rows.append(row)
        columns = [x for k in sources.SAMPLE_EPISODES for x in (f"{k} shots", "gap", "same, %")]
        text = console.table(["", *columns], rows) + "\n"
        files.write_text(Path(__file__).with_name("models.txt"), text)
    print(text)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
