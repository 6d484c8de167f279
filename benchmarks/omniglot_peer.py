"""Scores timm's ResNet-18 on Meta-Dataset's Omniglot episodes, through our code and through timm's.

    python benchmarks/omniglot_peer.py RECORDS EPISODES SIZE...   # Needs timm beside scone_tf.

timm gets the records' images at their own 105 px, and applies its own transform and network.
"""

import functools
import sys
from collections.abc import Callable

import numpy as np
import timm
import torch
from PIL import Image

import scone_tf
from scone_tf import data

MODEL, SIDE = "resnet18.a1_in1k", 105


def through_timm(size: int) -> Callable[..., np.ndarray]:
    network = timm.create_model(MODEL, pretrained=True, num_classes=0).eval()
    settings = timm.data.resolve_model_data_config(network) | {"input_size": (3, size, size)}
    transform = timm.data.create_transform(**settings)

    @torch.no_grad()
    def embed(images: np.ndarray) -> np.ndarray:
        pixels = torch.stack([transform(Image.fromarray(image)) for image in images])
        return torch.cat([network(batch) for batch in pixels.split(16)]).numpy()

    def cosine_to_means(support: np.ndarray, labels: np.ndarray, query: np.ndarray) -> np.ndarray:
        sums = np.eye(labels.max() + 1)[labels].T @ embed(support)
        return embed(query) @ sums.T / np.linalg.norm(sums, axis=1)

    return cosine_to_means


def main(records: str, episodes: int, sizes: list[int]) -> None:
    test = functools.partial(
        scone_tf.evaluate_model, records_root=records, sources="omniglot", episodes=episodes
    )
    for size in sizes:
        (ours,) = test(f"hf://timm/{MODEL}", image_size=size, precision="float32")
        (theirs,) = test(through_timm(size), preprocessing=data.Preprocessing(SIDE))
        gaps = np.subtract(ours["episode_accuracies"], theirs["episode_accuracies"])
        print(
            f"{size} px: ours {ours['accuracy']:.2f} ± {ours['ci95']:.2f}, timm "
            f"{theirs['accuracy']:.2f}; no episode differs by more than {np.abs(gaps).max():.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), list(map(int, sys.argv[3:])))
