"""Compares our features of real photos with timm's and transformers'.

  python benchmarks/predict_features.py --peer_python=PYTHON --photos=FOLDER

PYTHON needs torch, torchvision, timm and transformers. Exits with 1 if a model disagrees.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from scone_tf.core.reading import Reading
from scone_tf.encoding.pixels import PixelReader
from scone_tf.items import listing
from scone_tf.items.item import Item
from scone_tf.system import console, runtime

PEER = Path(__file__).with_name("predict_peer.py")
MODELS = "hf://timm/resnet18.a1_in1k,hf://timm/resnet50.a1_in1k,hf://facebook/dinov2-small"
TOLERANCE = 1e-4


def compare(reference: str, paths: list[Path], theirs: dict[str, np.ndarray]) -> list[float]:
    """The greatest relative error on their pixels and on ours, and how the pixels differ."""
    from scone_tf.encoding.encoder import framing
    from scone_tf.storage import model_store

    learner = model_store.load(reference)
    settings = learner.preprocessing
    read = PixelReader(settings, Reading(), framing(settings))
    their_pixels = np.rint(255 * (theirs["pixels"] * settings.std + settings.mean))
    our_pixels = np.stack([read(Item(str(path))).pixels for path in paths])
    errors = []
    for pixels in (their_pixels.astype(np.uint8), our_pixels):
        encoder, _ = learner.adapt_encoder(None, np.arange(2, dtype=np.int32))
        gap = learner.embed(encoder, pixels) - theirs["features"]
        errors.append(max(np.linalg.norm(gap, axis=1) / np.linalg.norm(theirs["features"], axis=1)))
    levels = np.abs(our_pixels - their_pixels)
    return [*errors, 100 * np.mean(levels > 0), levels.max()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer_python", required=True)
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--count", type=int, default=12)
    parser.add_argument("--models", default=MODELS)
    options = parser.parse_args()
    found = listing.list_files(options.photos)
    paths = found[:: max(len(found) // options.count, 1)][: options.count]
    runtime.start_tensorflow()
    rows, worst = [], 0.0
    with tempfile.TemporaryDirectory() as scratch:
        variant, saved = f"{scratch}/random-with-registers-and-swiglu", f"{scratch}/theirs.npz"
        subprocess.run([options.peer_python, PEER, "variant", variant], check=True)
        for model in [*options.models.split(","), variant]:
            subprocess.run(
                [options.peer_python, PEER, "features", model, saved, *paths], check=True
            )
            same, own, share, levels = compare(model, paths, dict(np.load(saved)))
            rows.append(
                [Path(model).name, f"{same:.1e}", f"{own:.1e}", f"{share:.2f}", int(levels)]
            )
            worst = max(worst, same)
    header = ["model", "error, same pixels", "error, from file", "% pixels unequal", "most levels"]
    print(console.table(header, rows))
    return int(not worst < TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
