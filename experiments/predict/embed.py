"""Embeds a part's photos once, so that the other studies need only features.

python experiments/predict/embed.py PHOTOS CACHE choose|report|compare MODEL...
"""

import sys
from pathlib import Path

import numpy as np
import photos

from scone_tf.system import console, runtime


def embed(root: Path, cache: Path, part: str, reference: str) -> None:
    import tensorflow as tf

    from scone_tf.backbones.vit import ViT
    from scone_tf.labelling.features import Featurizer, batches
    from scone_tf.labelling.pixels import PixelReader
    from scone_tf.layers.context import Context
    from scone_tf.storage import model_store

    paths, labels = photos.listing(root, part)
    featurizer = Featurizer(model_store.load(reference))
    backbone, settings = featurizer.learner.backbone, featurizer.learner.preprocessing
    encoder, reader = featurizer.adapt([], labels).encoder, PixelReader(settings)

    @tf.function(autograph=False)
    def tokens_of(pixels: tf.Tensor) -> tf.Tensor:
        standardised = (tf.cast(pixels, tf.float32) / 255 - settings.mean) / settings.std
        return backbone.outputs(standardised, Context(encoder))

    found: dict[str, list[np.ndarray]] = {"labels": [labels], "features": [], "patches": []}
    with console.progress(reference, len(paths), "image") as bar:
        for batch in batches(map(reader, paths), featurizer.batch_size):
            if isinstance(backbone, ViT):  # All tokens, so that the pooling can be varied.
                tokens = tokens_of(np.stack(batch)).numpy()
                found["features"].append(tokens[:, 0].copy())
                found["patches"].append(tokens[:, 1 + backbone.registers :].astype(np.float16))
            else:
                found["features"].append(featurizer.embed(batch, encoder))
            bar.update(len(batch))
    arrays = {name: np.concatenate(pieces) for name, pieces in found.items() if pieces}
    np.savez(cache / f"{part}_{Path(reference).name}.npz", **arrays)


if __name__ == "__main__":
    console.show_logs()
    runtime.start_tensorflow()
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    for model in sys.argv[4:]:
        embed(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], model)
