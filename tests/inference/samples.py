"""Small classes of pictures, and models to tell them apart."""

import numpy as np
from PIL import Image

from scone_tf import model_store
from scone_tf.heads.centroid import EuclideanHead
from tests.miniatures import make_learner

SHOTS = {"blue sky": 7, "grün": 4, "red": 1}
COLOURS = {"blue sky": (20, 60, 200), "grün": (30, 180, 40), "red": (200, 30, 30)}
LEARNERS = {
    "scone": {"max_shot": 6},
    "moments": {"max_shot": 6, "statistics": "support"},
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
    settings = LEARNERS[name] | ({"head": EuclideanHead(0.1)} if name == "moments" else {})
    model = model_store.Model(make_learner(**settings), model_store.Origin(name, "finetune"))
    model_store.save(folder / f"{name}.safetensors", model)
    return folder / f"{name}.safetensors"
