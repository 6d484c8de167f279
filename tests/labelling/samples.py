"""Small classes of pictures, and models to tell them apart."""

import numpy as np
from PIL import Image

from scone_tf.core.origin import Origin
from scone_tf.core.reading import Reading
from scone_tf.encoding.encoder import framing
from scone_tf.encoding.pixels import PixelReader
from scone_tf.heads.centroid import EuclideanHead
from scone_tf.heads.projection import ProjectedHead
from scone_tf.heads.whitened import WhitenedHead
from scone_tf.items.item import Item
from scone_tf.layers.conditioning import LogShotConditioning
from scone_tf.learners.metric import MetricLearner
from scone_tf.storage import model_store
from tests.miniatures import attached, make_learner, with_origin

SHOTS = {"blue sky": 7, "grün": 4, "red": 1}
COLOURS = {"blue sky": (20, 60, 200), "grün": (30, 180, 40), "red": (200, 30, 30)}


def _recommended():
    head = ProjectedHead(WhitenedHead(0.5), LogShotConditioning(6))
    learner = attached(MetricLearner(head, LogShotConditioning(6)))
    head.offsets.assign(np.random.default_rng(0).normal(0, 0.2, head.offsets.shape))
    return learner


LEARNERS = {
    "scone": make_learner,
    "moments": lambda: make_learner(head=EuclideanHead(0.1), statistics="support"),
    "recommended": _recommended,
}


def picture(colour, seed, shape=(40, 52)):
    noise = np.random.default_rng(seed).integers(-20, 50, (*shape, 3))
    return np.clip(noise + colour, 0, 255).astype(np.uint8)


def pictures(shots, seed=0):
    names = [name for name, count in shots.items() for _ in range(count)]
    return [picture(COLOURS[name], [seed, i]) for i, name in enumerate(names)], names


def write_folders(root, renamed=()):
    for part, shots, seed in (("support", SHOTS, 0), ("query", dict.fromkeys(SHOTS, 2), 1)):
        for number, (pixels, name) in enumerate(zip(*pictures(shots, seed), strict=True)):
            folder = root / part / dict(renamed).get(name, name)
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / f"{number:02}.png")
    return root


def write_model(folder, name):
    model = with_origin(LEARNERS[name](), Origin(name, "finetune"))
    model_store.save(folder / f"{name}.safetensors", model)
    return folder / f"{name}.safetensors"


def reader(preprocessing, reading=None):
    return PixelReader(preprocessing, reading or Reading(), framing(preprocessing))


def model_pixels(preprocessing, sources, reading=None):
    """What `predict` gives a model for these paths or images, uint8 [count, size, size, 3]."""
    found = reader(preprocessing, reading).each(Item(image=source) for source in sources)
    return np.stack([each.pixels for each in found])
