"""What users would write without this package. Runs in the peers' environment, with PyTorch.

The other scripts call it as `PYTHON predict_peer.py TASK ARGUMENTS...`.
"""

import json
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

_BATCH = 8


def _network(
    name: str, precision: str = "float32"
) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    """Returns a model's preprocessing of one picture, and its features of a batch."""
    name = name.removeprefix("hf://")
    if name.startswith("timm/"):
        import timm

        model = timm.create_model(f"hf_hub:{name}", pretrained=True, num_classes=0).eval()
        return timm.data.create_transform(**timm.data.resolve_model_data_config(model)), model
    import torch
    import transformers

    dtype = getattr(torch, precision)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name).eval().to(dtype)
    model = getattr(model, "vision_model", model)  # SigLIP's image tower.
    return (
        lambda image: processor(image, return_tensors="pt").pixel_values[0],
        lambda batch: model(batch.to(dtype)).pooler_output.float(),
    )


def _embed(network: Any, paths: Sequence[Path]) -> np.ndarray:
    import torch

    prepare, model = network
    found = []
    with torch.inference_mode():
        for start in range(0, len(paths), _BATCH):
            pictures = (Image.open(path).convert("RGB") for path in paths[start : start + _BATCH])
            found.append(model(torch.stack([prepare(picture) for picture in pictures])).numpy())
    return np.concatenate(found)


def features(name: str, output: str, *paths: str) -> None:
    """Saves each picture's standardised pixels and its features."""
    network = _network(name)
    pixels = [network[0](Image.open(path).convert("RGB")).permute(1, 2, 0) for path in paths]
    np.savez(output, pixels=np.stack(pixels), features=_embed(network, [*map(Path, paths)]))


def variant(folder: str) -> None:
    """Saves a small random DINOv2 with what DINOv2-small lacks: registers and SwiGLU."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.Dinov2WithRegistersConfig(
        hidden_size=48, num_hidden_layers=3, num_attention_heads=4, patch_size=14, image_size=518,
        num_register_tokens=4, use_swiglu_ffn=True,
    )  # fmt: skip
    model = transformers.Dinov2WithRegistersModel(config)
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    transformers.AutoImageProcessor.from_pretrained("facebook/dinov2-small").save_pretrained(folder)


def episodes(source: str, output: str) -> None:
    """Fits scikit-learn's logistic regression to each episode, and saves the accuracies."""
    from sklearn.linear_model import LogisticRegression

    with np.load(source) as data:
        vectors, labels, roles = data["features"], data["labels"], data["roles"]
    accuracies = []
    for role in roles:  # 1 for support and 2 for query.
        head = LogisticRegression(max_iter=1000).fit(vectors[role == 1], labels[role == 1])
        accuracies.append(100 * head.score(vectors[role == 2], labels[role == 2]))
    np.save(output, accuracies)


def label(name: str, support: str, query: str) -> None:
    """Labels a folder in each precision that the CPU has, and prints the queries' seconds."""
    from sklearn.linear_model import LogisticRegression

    examples, seconds = sorted(Path(support).glob("*/*")), {}
    names = [path.parent.name for path in examples]
    has_bfloat16 = "_bf16" in Path("/proc/cpuinfo").read_text()
    for precision in ("float32", "bfloat16") if has_bfloat16 else ("float32",):
        network = _network(name, precision)
        head = LogisticRegression(max_iter=1000).fit(_embed(network, examples), names)
        start = time.perf_counter()
        head.predict(_embed(network, sorted(Path(query).iterdir())))
        seconds[precision] = time.perf_counter() - start
    print(json.dumps(seconds))


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (features, variant, episodes, label)}
    tasks[sys.argv[1]](*sys.argv[2:])  # type: ignore[operator]
