"""Compares `predict`'s presets, precisions and other public weights with its default.

  python benchmarks/domains/models.py DATA WORK

It takes up to ten classes of each of the six domains, and 15 images of each class.
WORK keeps the features.
"""

import sys
from pathlib import Path

import numpy as np
import sources

from scone_tf.labelling import settings
from scone_tf.system import console, files, runtime

REFERENCE = "default, float32"
MODELS = {
    REFERENCE: (settings.DEFAULT_MODEL, "float32"),
    "default, bfloat16": (settings.DEFAULT_MODEL, "bfloat16"),
    "fast": ("fast", "bfloat16"),
    "accurate": ("accurate", "bfloat16"),
    "DINOv2-small with registers": ("hf://facebook/dinov2-with-registers-small", "bfloat16"),
    "ResNet-18": ("hf://timm/resnet18.a1_in1k", "bfloat16"),
}
EPISODES = {1: 60, 5: 30}
CLASSES, IMAGES = 10, 15


def answers(data: Path, work: Path, title: str) -> dict[tuple[str, int], tuple[np.ndarray, ...]]:
    """By domain and shot, the predicted and the true labels, each [episodes, queries]."""
    from scone_tf.labelling import defaults, embedding, held_out

    featurizer, found = defaults.open_featurizer(MODELS[title][0], precision=MODELS[title][1]), {}
    head = defaults.choose_head(featurizer.learner, "auto")
    judge = held_out.CrossValidator(head, featurizer.learner.feature_size).judge
    for number, name in enumerate(sources.DOMAINS):
        source, path = sources.load(data, name), work / f"{title} on {name}.npy"
        rng = np.random.default_rng([2, number])
        taken = sources.grid(source.labels, CLASSES, IMAGES, rng)
        if not path.exists():
            paths = [str(source.images[i]) for i in taken.ravel()]
            extractor = embedding.open_extractor(featurizer, None, None, paths)
            with files.atomic_write(path) as file:
                np.save(file, embedding.embed_files(extractor, paths)[2])
        features, labels = np.load(path), np.arange(len(taken), dtype=np.int32).repeat(IMAGES)
        positions = np.arange(taken.size).reshape(taken.shape)
        for shot, count in EPISODES.items():
            orders = (rng.permuted(positions, axis=1) for _ in range(count))
            episodes = [(order[:, :shot].ravel(), order[:, shot:].ravel()) for order in orders]
            logits = [judge(features[s], labels[s], features[q])[0] for s, q in episodes]
            found[name, shot] = np.argmax(logits, 2), np.array([labels[q] for _, q in episodes])
    return found


def main(data: Path, work: Path) -> None:
    runtime.start_tensorflow()
    files.ensure_writable(work, "WORK")
    rows, reference = [], answers(data, work, REFERENCE)
    for title in MODELS:
        found, row = answers(data, work, title), [title]
        for shot in EPISODES:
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
        columns = [name for shot in EPISODES for name in (f"{shot} shots", "gap", "same, %")]
        text = console.table(["", *columns], rows) + "\n"
        files.write_text(Path(__file__).with_name("models.txt"), text)
    print(text)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
