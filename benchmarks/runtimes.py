"""Times `predict`'s default network beside LiteRT with XNNPACK, in float32 and with int8 weights.

  python benchmarks/runtimes.py CLASS_FOLDERS

All sides take turns on the same resized pixels. Each then labels them from one example a class,
where the labels depend most on rounding.
"""

import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps
from predict_speed import ratios, seconds

from scone_tf.labelling import defaults, held_out
from scone_tf.labelling.features import Featurizer
from scone_tf.labelling.settings import DEFAULT_MODEL
from scone_tf.system import console, runtime

import tensorflow as tf  # isort: skip  (scone_tf must start it.)

CLASSES, IMAGES, TIMED, ROUNDS = 10, 12, 24, 5
Embed = Callable[[np.ndarray], np.ndarray]  # uint8 [count, side, side, 3] to [count, size].


def read(photos: Path, side: int) -> np.ndarray:
    """uint8 [classes * images, side, side, 3], class by class."""
    folders = sorted(path for path in photos.iterdir() if path.is_dir())[:CLASSES]
    paths = [path for folder in folders for path in sorted(folder.iterdir())[:IMAGES]]
    return np.stack([ImageOps.fit(Image.open(x).convert("RGB"), (side, side)) for x in paths])


def sides(featurizer: Featurizer) -> dict[str, Embed]:
    learner, side = featurizer.learner, featurizer.learner.preprocessing.image_size
    encoder = featurizer.adapt([], np.zeros(1, np.int32)).encoder

    def ours(pixels: np.ndarray) -> np.ndarray:
        return featurizer.embed_examples(pixels, encoder)

    def litert(int8: bool) -> Embed:
        root = tf.Module()
        root.embed = tf.function(lambda pixels: learner.embed(encoder, pixels), autograph=False)
        traced = root.embed.get_concrete_function(tf.TensorSpec([1, side, side, 3], tf.uint8))
        root.kept = list(traced.variables)
        converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], root)
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
        interpreter = Interpreter(model_content=converter.convert(), num_threads=runtime.cores())
        run = interpreter.get_signature_runner()
        return lambda pixels: np.concatenate([run(pixels=x[None])["output_0"] for x in pixels])

    return {"Ours": ours, "LiteRT": litert(int8=False), "LiteRT, int8": litert(int8=True)}


def labels(features: np.ndarray) -> np.ndarray:
    """Each image of a class is once its example: int [images, other images]."""
    size, found = features.shape[1], []
    judge = held_out.CrossValidator(defaults.shipped_head(size), size).judge
    for first in range(IMAGES):
        is_example = np.arange(len(features)) % IMAGES == first
        classes = tf.range(int(is_example.sum()))
        logits, _ = judge(features[is_example], classes, features[~is_example])
        found.append(np.argmax(logits, 1))
    return np.array(found)


def main(photos: Path) -> None:
    featurizer = defaults.open_featurizer(DEFAULT_MODEL, precision="float32")
    pixels, embeds = read(photos, featurizer.learner.preprocessing.image_size), sides(featurizer)
    given = {name: labels(embed(pixels)) for name, embed in embeds.items()}
    speeds: dict[str, list[float]] = {name: [] for name in embeds}
    for _ in range(ROUNDS):
        for name, embed in embeds.items():
            speeds[name].append(TIMED / seconds(embed, pixels[:TIMED]))
    rows = [
        [
            name,
            f"{statistics.median(speeds[name]):.1f}",
            ratios(speeds[name], speeds["Ours"]),
            f"{np.mean(given[name] == given['Ours']):.1%}",
        ]
        for name in embeds
    ]
    print(console.table(["", "Images a second", "× ours", "Same labels"], rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
