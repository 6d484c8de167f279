"""Scores the transductive heads with imbalanced queries, against the inductive class means.

  python benchmarks/transductive.py FOLDER

FOLDER holds a file SOURCE.npz for each source, with `features` float32 [count, size] and `labels`.
Only the first 384 columns are read, which are DINOv2-small's class token. The queries' class
proportions come from Dirichlet(2, ..., 2), as in Veilleux et al. (2021). All heads meet the same
tasks, with their default settings.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from scone_tf.evaluation.statistics import mean_and_interval
from scone_tf.system import runtime

DOMAINS = "birds,eurosat,grocery,kather,signs,tomato"
WIDTH = 384
# The mean number of queries a class. The first that the task's classes can supply is taken, so
# that a small source keeps the drawn proportions.
QUERIES = (15, 10, 5, 3, 1)


def draw_task(labels: np.ndarray, way: int, shot: int, rng: np.random.Generator) -> tuple:
    """The positions and labels of the support, then of the queries. The two never overlap."""
    classes = rng.permutation(labels.max() + 1)[: way or None]
    pools = [rng.permutation(np.flatnonzero(labels == c)) for c in classes]
    edges = np.cumsum([0, *rng.dirichlet([2] * len(pools))])
    for each in QUERIES:
        counts = np.diff(np.rint(edges * each * len(pools)).astype(int))
        if all(shot + count <= len(pool) for count, pool in zip(counts, pools, strict=True)):
            break
    else:
        raise SystemExit(f"A class has too few images for {shot} shots. Lower --shots.")
    ids = np.arange(len(pools), dtype=np.int32)
    support = np.concatenate([pool[:shot] for pool in pools])
    query = np.concatenate([pool[shot:][:n] for pool, n in zip(pools, counts, strict=True)])
    return support, np.repeat(ids, shot), query, np.repeat(ids, counts)


def read(folder: Path, source: str) -> tuple[np.ndarray, np.ndarray]:
    with np.load(folder / f"{source}.npz") as file:
        return file["features"][:, :WIDTH].copy(), file["labels"]


def classifiers() -> dict[str, Callable[..., Any]]:
    """Each maps the support's features, its labels and the queries' features to logits."""
    import tensorflow as tf

    from scone_tf.heads.bd_cspn import BdCspnHead
    from scone_tf.heads.centroid import CosineHead, class_means
    from scone_tf.heads.laplacian_shot import LaplacianShotHead
    from scone_tf.heads.logistic import LogisticHead
    from scone_tf.heads.tim import AlphaTimHead, TimHead
    from scone_tf.heads.transductive import Examples

    vectors = tf.TensorSpec([None, WIDTH])

    def traced(head: Any) -> Callable[..., Any]:
        head.create_weights(WIDTH, np.random.default_rng(0))
        return tf.function(
            lambda support, labels, query: head.classify(head.adapt(support, labels), query),
            [vectors, tf.TensorSpec([None], tf.int32), vectors],
            autograph=False,
        )

    def compiled(head: Any) -> Callable[..., Any]:
        """A thousand tiny steps are far quicker under XLA, and these tasks have few shapes."""
        infer = tf.function(head.infer, jit_compile=True, autograph=False, reduce_retracing=True)
        return lambda x, labels, query: infer(Examples(x, labels, class_means(x, labels)), query)

    return {
        "Class means": traced(CosineHead()),
        "Logistic": traced(LogisticHead()),
        "LaplacianShot": traced(LaplacianShotHead()),
        "BD-CSPN": traced(BdCspnHead()),
        "TIM": compiled(TimHead()),
        "α-TIM": compiled(AlphaTimHead()),
    }


def print_row(title: str, accuracies: np.ndarray) -> None:
    """For [tasks, heads]: the first head's accuracy, and the others' paired gains over it."""
    gains = [mean_and_interval(x - accuracies[:, 0]) for x in accuracies.T[1:]]
    cells = [f"{accuracies[:, 0].mean():.1f}", *(f"{x:+.1f} ± {half:.1f}" for x, half in gains)]
    print("|", " | ".join([title, *cells]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sources", default=DOMAINS)
    parser.add_argument("--way", type=int, default=5, help="0 takes all of a source's classes.")
    parser.add_argument("--shots", default="1,5,20")
    parser.add_argument("--tasks", type=int, default=50, help="For each source and shot.")
    options = parser.parse_args()
    runtime.start_tensorflow()
    heads = classifiers()
    sources = {name: read(options.folder, name) for name in options.sources.split(",")}
    print("| Tasks |", " | ".join(heads), "|\n|" + "---|" * (len(heads) + 1))
    for shot in map(int, options.shots.split(",")):
        scores, sizes = np.zeros((len(sources), options.tasks, len(heads))), []
        for number, (name, (features, labels)) in enumerate(sources.items()):
            for task in range(options.tasks):
                rng = np.random.default_rng([number, shot, task])
                support, given, query, truth = draw_task(labels, options.way, shot, rng)
                sizes.append(len(query))
                for column, head in enumerate(heads.values()):
                    logits = head(features[support], given, features[query]).numpy()
                    scores[number, task, column] = 100 * np.mean(logits.argmax(1) == truth)
            print_row(f"{name}, {shot}-shot", scores[number])
        print_row(f"All, {shot}-shot, {np.mean(sizes):.0f} queries", np.concatenate(scores))


if __name__ == "__main__":
    main()
