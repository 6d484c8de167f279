"""Times a step from `step_export.py` through JAX, beside the same step in PyTorch.

    peers/bin/python benchmarks/step_through_jax.py exported/

It needs jax, torch and torchvision, and uses a GPU if they find one. Both sides start with their
images on the device, so this times the step alone. PyTorch gets no padding.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs memory too.

import jax
import jax.extend
import numpy as np
import torch
import torchvision
from torch import nn

jax.config.update("jax_enable_x64", True)  # The step counts its updates in int64.
Update = Callable[[], Any]  # Takes one step, and returns its loss without waiting for it.


def arrays(path: Path) -> list[np.ndarray]:
    with np.load(path) as stored:
        return [stored[f"arr_{i}"] for i in range(len(stored))]


def exported_step(folder: Path, settings: dict[str, Any]) -> Update:
    device = jax.devices()[0]
    options = jax.extend.backend.get_compile_options(num_replicas=1, num_partitions=1)
    program = device.client.compile_and_load((folder / "step.mlir").read_text(), [device], options)
    values = [jax.device_put(x, device) for x in arrays(folder / "arguments.npz")]
    memory = program.get_compiled_memory_stats().temp_size_in_bytes
    print(f"XLA reserves {memory / 1e6 / settings['images']:.1f} MB an image on {device}.")

    def update() -> Any:
        results = program.execute(values)
        for result, argument in settings["replaced"]:
            values[argument] = results[result]
        return results[0]

    return update


def torch_step(folder: Path, settings: dict[str, Any]) -> Update:
    """Channels last, autocast and fused Adam. Its batch norms have one row, and not SCONE's 200."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    if settings["network"] == "resnet18":
        model = torchvision.models.resnet18()
        model.fc = nn.Identity()
    else:
        width, layers = settings["width"], []
        for inputs in (3, width, width, width):
            convolution = nn.Conv2d(inputs, width, 3, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(width), nn.MaxPool2d(2), nn.ReLU(inplace=True)]
        model = nn.Sequential(*layers, nn.Flatten())
    # Stock PyTorch has no support moments. Batch moments are the nearest in cost.
    model.to(device, memory_format=torch.channels_last).train(settings["statistics"] != "frozen")
    for weight in model.parameters():
        weight.requires_grad_(settings["train"] == "all" or weight.ndim == 1)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(trained, settings["rate"], fused=True)
    episode = (torch.from_numpy(x).to(device) for x in arrays(folder / "episode.npz"))
    support, labels, query, answers = episode
    images, members = torch.cat([support, query]), nn.functional.one_hot(labels.long()).float()
    dtype = {"mixed_bfloat16": torch.bfloat16, "mixed_float16": torch.float16}.get(
        settings["precision"]
    )

    def update() -> Any:
        optimizer.zero_grad()
        with torch.autocast(device, dtype, enabled=dtype is not None):
            features = model((images.permute(0, 3, 1, 2) - 114.0) / 58).float()
        means = nn.functional.normalize(members.T @ features[: len(support)])
        logits = 10 * nn.functional.normalize(features[len(support) :]) @ means.T
        loss = nn.functional.cross_entropy(logits, answers.long())
        loss.backward()
        optimizer.step()
        return loss.detach()

    return update


def seconds(update: Update, steps: int) -> float:
    start = time.perf_counter()
    losses = [update() for _ in range(steps)]
    assert np.isfinite(float(losses[-1]))
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=20, help="Updates in each of three turns.")
    options = parser.parse_args()
    settings = json.loads((options.folder / "step.json").read_text())
    ours, theirs = exported_step(options.folder, settings), torch_step(options.folder, settings)
    losses = [float(ours()) for _ in settings["losses"]]
    tolerance = 1e-3 if settings["precision"] == "float32" else 5e-2
    np.testing.assert_allclose(losses, settings["losses"], tolerance)
    print(f"The first {len(losses)} losses agree with TensorFlow's.")
    seconds(ours, 1), seconds(theirs, 2)
    turns = [(seconds(ours, options.steps), seconds(theirs, options.steps)) for _ in range(3)]
    images, ratios = settings["images"] * options.steps, [b / a for a, b in turns]
    speeds = [images / statistics.median(times) for times in zip(*turns, strict=True)]
    print(
        f"Exported step: {speeds[0]:,.1f} images/s. PyTorch: {speeds[1]:,.1f}. Ratio: "
        f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})."
    )


if __name__ == "__main__":
    main()
