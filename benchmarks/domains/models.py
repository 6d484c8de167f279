"""Compares `predict`'s presets, precisions and other public weights with its default.

  python benchmarks/domains/models.py DATA WORK

It takes 30 images of each class of the six domains. WORK keeps the features.
"""

import sys
from pathlib import Path

import numpy as np
import sources

from scone_tf.inference import settings
from scone_tf.system import console, files, runtime

REFERENCE = "default, float32"
MODELS = {
    REFERENCE: (settings.DEFAULT_MODEL, "float32"),
    "default, bfloat16": (settings.DEFAULT_MODEL, "bfloat16"),
    "fast": ("fast", "bfloat16"),
    "accurate": ("accurate", "bfloat16"),
    "DINOv2-small with registers": ("hf://facebook/dinov2-with-registers-small", "bfloat16"),
    "ResNet-18": ("hf://timm/resnet18.a1_in1k", "bfloat16"),
    "ResNet-50": ("hf://timm/resnet50.a1_in1k", "bfloat16"),
}
EPISODES = {"1": 60, "5": 20, "20": 8}
IMAGES = 30


def answers(data: Path, work: Path, title: str) -> dict[tuple[str, str], tuple[np.ndarray, ...]]:
    """By domain and shot, the predicted and the true labels, each [episodes, queries]."""
    from scone_tf.inference import defaults, embedding, held_out

    featurizer, found = defaults.open_featurizer(MODELS[title][0], precision=MODELS[title][1]), {}
    head = defaults.choose_head(featurizer.learner, "auto")
    judge = held_out.CrossValidator(head, featurizer.learner.feature_size).judge
    for number, name in enumerate(sources.DOMAINS):
        source, path = sources.load(data, name), work / f"{title} on {name}.npy"
        by_class = [np.flatnonzero(source.labels == label) for label in np.unique(source.labels)]
        rng = np.random.default_rng([2, number])
        taken = np.concatenate([rng.permutation(own)[:IMAGES] for own in by_class])
        if not path.exists():
            paths = [str(source.images[i]) for i in taken]
            extractor = embedding.open_extractor(featurizer, None, None, paths)
            with files.atomic_write(path) as file:
                np.save(file, embedding.embed_files(extractor, paths)[2])
        features, labels = np.load(path), source.labels[taken]
        for shot, count in EPISODES.items():
            episodes = [sources.episode(labels, None, shot, rng) for _ in range(count)]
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
