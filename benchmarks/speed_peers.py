"""The peers' side of `speed.py`, which starts it in their environment and asks for turns."""

import functools
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
import torchvision
from easyfsl.methods import PrototypicalNetworks
from PIL import Image
from torch import nn
from torchvision import transforms

FOLDER, NETWORK = Path(sys.argv[1]), sys.argv[2]
SIZE = 128 if NETWORK == "resnet18" else 32
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def backbone() -> nn.Module:
    if NETWORK == "resnet18":
        network = torchvision.models.resnet18()
        network.fc = nn.Identity()
        return network.to(DEVICE)
    layers = []
    for inputs in (3, 64, 64, 64):
        convolution = nn.Conv2d(inputs, 64, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(64), nn.MaxPool2d(2), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Flatten()).to(DEVICE)


class Episodes(torch.utils.data.Dataset):
    def __init__(self, *to_tensor: Any) -> None:
        self._episodes = json.loads((FOLDER / "episodes.json").read_text())
        resize = transforms.Resize([int(SIZE / 0.8767)] * 2)
        crop, flip = transforms.RandomCrop(SIZE), transforms.RandomHorizontalFlip()
        self._transform = transforms.Compose([resize, crop, flip, *to_tensor])

    def __len__(self) -> int:
        return len(self._episodes)

    def __getitem__(self, number: int) -> tuple[torch.Tensor, ...]:
        names, support, query = self._episodes[number]
        images = [self._transform(Image.open(FOLDER / name).convert("RGB")) for name in names]
        return torch.stack(images), torch.tensor(support), torch.tensor(query)


class Easyfsl:
    """The loop of easyfsl's episodic training notebook: float32, default memory layout."""

    def __init__(self, mode: str, trained: str | None) -> None:
        self.model = PrototypicalNetworks(backbone()).train()
        self.optimizer = torch.optim.Adam(self.model.parameters(), 1e-5)
        self.data = Episodes(transforms.ToTensor(), transforms.Normalize(MEAN, STD))

    def loss(self, images: torch.Tensor, support: torch.Tensor, query: torch.Tensor) -> Any:
        self.model.process_support_set(images[: len(support)], support)
        return nn.functional.cross_entropy(self.model(images[len(support) :]), query)


class Tuned:
    """Channels last, uint8 transfers, fused Adam, and the faster of float32 and bfloat16."""

    def __init__(self, mode: str, trained: str | None) -> None:
        torch.backends.cudnn.benchmark = True
        self.model = backbone().to(memory_format=torch.channels_last).train(mode == "batch")
        for weight in self.model.parameters():
            weight.requires_grad_(trained is None or weight.ndim == 1)
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.Adam(weights, 1e-5, fused=True)
        self.data = Episodes(transforms.PILToTensor())
        self._mean, self._std = (
            255 * torch.tensor(x, device=DEVICE)[:, None, None] for x in (MEAN, STD)
        )
        self._bfloat16 = min((False, True), key=self._trial)

    def _trial(self, bfloat16: bool) -> float:
        self._bfloat16 = bfloat16
        images = self.data[0][0][: None if DEVICE == "cuda" else 8].to(DEVICE)
        for _ in range(2):
            start = time.perf_counter()
            total = self._embed(images).sum()
            total.backward()
            total.item()
            if time.perf_counter() - start > 5:  # Emulated, and hopeless.
                break
        return time.perf_counter() - start

    def _embed(self, images: torch.Tensor) -> torch.Tensor:
        x = (images.contiguous(memory_format=torch.channels_last) - self._mean) / self._std
        with torch.autocast(DEVICE, torch.bfloat16, enabled=self._bfloat16):
            return self.model(x).float()

    def loss(self, images: torch.Tensor, support: torch.Tensor, query: torch.Tensor) -> Any:
        features, members = self._embed(images), nn.functional.one_hot(support, 5).float()
        means = (members / members.sum(0)).T @ features[: len(support)]
        logits = -(features[len(support) :, None] - means).square().sum(2)
        return nn.functional.cross_entropy(logits, query)


@functools.cache
def contestant(name: str, mode: str, trained: str | None) -> tuple[Any, Any]:
    peer = (Easyfsl if name == "easyfsl" else Tuned)(mode, trained)
    # On few cores, a loading process delays PyTorch's threads by more than it saves.
    cores = os.cpu_count() or 1
    workers = 0 if DEVICE == "cpu" and cores <= 2 else min(cores // 2, 8)
    loader = torch.utils.data.DataLoader(
        peer.data, batch_size=None, num_workers=workers, pin_memory=DEVICE == "cuda"
    )
    return peer, iter(loader)


def turn(peer: Any, episodes: Any, count: int) -> dict[str, float]:
    start, waited, images = time.perf_counter(), 0.0, 0
    for _ in range(count):
        asked = time.perf_counter()
        episode = next(episodes)
        waited += time.perf_counter() - asked
        peer.optimizer.zero_grad()
        loss = peer.loss(*(x.to(DEVICE, non_blocking=True) for x in episode))
        loss.backward()
        peer.optimizer.step()
        images += len(episode[0])
    assert loss.isfinite().item()
    return {"images": images, "seconds": time.perf_counter() - start, "waited": waited}


if __name__ == "__main__":
    for line in sys.stdin:
        *settings, count = json.loads(line)
        print(json.dumps(turn(*contestant(*settings), count)), flush=True)
