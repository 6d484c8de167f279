"""Records easyfsl's answers to generated tasks, for test_easyfsl.py.

  PYTHON tests/heads/record_easyfsl.py

PYTHON needs torch, numpy and easyfsl 1.5.0, but none of easyfsl's other dependencies.
"""

import importlib
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch

# Only easyfsl's backbones use torchvision.
for unused in ("torchvision", "torchvision.models", "torchvision.models.resnet"):
    sys.modules[unused] = mock.MagicMock()
methods = importlib.import_module("easyfsl.methods")

SIZE = 12
MAPS = {"one_cell": (1, 6), "small": (2, 3), "usual": (5, 3), "large": (7, 2)}  # Side, channels.
LABELS = torch.tensor([2, 0, 1, 2, 2, 1, 2])
QUERY_LABELS = torch.tensor([0] * 5 + [1] * 3 + [2] * 4)
UNIT = {"feature_normalization": 2, "use_softmax": True}


class EuclideanTim(methods.TIM):
    """With the paper's distances in place of easyfsl's cosines."""

    def cosine_distance_to_prototypes(self, samples):
        return -(samples[:, None] - self.prototypes).square().sum(2) / 2


class UnrectifiedLaplacianShot(methods.LaplacianShot):
    """From the plain class means, where easyfsl takes BD-CSPN's."""

    def rectify_prototypes(self, query_features):
        pass


def draw_task(*shape):
    """The support's features and the queries', as after a ReLU."""
    centres = 1 + 0.7 * torch.randn(3, *shape)
    return [(centres[y] + 0.7 * torch.randn(len(y), *shape)).relu() for y in (LABELS, QUERY_LABELS)]


def answers(method, support, query):
    method.process_support_set(support, LABELS)
    return method(query)


def on_vectors():
    support, query = draw_task(SIZE)
    training = torch.rand(9, SIZE)
    matching = methods.MatchingNetworks(feature_dimension=SIZE, use_softmax=True)
    compared = {
        "simple_shot": methods.SimpleShot(feature_centering=training.mean(0), **UNIT),
        "finetune": methods.Finetune(use_softmax=True),
        "finetune_further": methods.Finetune(
            fine_tuning_steps=100, fine_tuning_lr=0.01, temperature=10, use_softmax=True
        ),
        "matching": matching,
        "pt_map": methods.PTMAP(feature_normalization=2),
        "tim": EuclideanTim(
            fine_tuning_steps=1000, conditional_entropy_weight=1, temperature=15, **UNIT
        ),
        "bd_cspn": methods.BDCSPN(**UNIT),
        "laplacian_shot": UnrectifiedLaplacianShot(**UNIT),
    }
    found = {name: answers(method, support, query) for name, method in compared.items()}
    found |= {"support": support, "query": query, "training": training}
    both_ways = matching.support_features_encoder
    for name, lstm, suffix in [
        ("forwards", both_ways, "_l0"),
        ("backwards", both_ways, "_l0_reverse"),
        ("reader", matching.query_features_encoding_cell, ""),
    ]:
        kernels, biases = (
            [getattr(lstm, f"{kind}_{role}{suffix}") for role in ("ih", "hh")]
            for kind in ("weight", "bias")
        )
        found[f"matching:head.{name}/kernel"] = torch.cat(kernels, 1).T
        found[f"matching:head.{name}/bias"] = sum(biases)
    return found


def on_maps(side, channels):
    support, query = draw_task(channels, side, side)
    method = methods.RelationNetworks(feature_dimension=channels)
    first, second, _, dense, _, last, _ = method.relation_module
    last.bias.zero_()
    for _, norm, *_ in (first, second):
        norm.weight.uniform_(0.5, 1.5)
        norm.bias.uniform_(-0.5, 0.5)
    # Its batch norms keep the moments of their last training pass, with Bessel's correction.
    answers(method.train(), support, support)
    for (_, norm, *_), cells in [(first, side**2), (second, 9)]:
        norm.running_var *= 1 - 1 / (3 * len(support) * cells)
    found = {
        "scores": answers(method.eval(), support, query),
        "support": support.permute(0, 2, 3, 1).flatten(1),
        "query": query.permute(0, 2, 3, 1).flatten(1),
        "head.dense/kernel": dense.weight.T,
        "head.dense/bias": dense.bias,
        "head/kernel": last.weight.T,
    }
    kernels = [unit[0].weight.permute(2, 3, 1, 0) for unit in (first, second)]
    if side == 1:  # The first meets zeros around the cell, and the second nine copies of it.
        kernels = [kernels[0][1:2, 1:2], kernels[1].sum((0, 1), keepdim=True)]
    for number, kernel, (_, norm, *_) in zip((1, 2), kernels, (first, second), strict=True):
        found[f"head.conv{number}/kernel"] = kernel
        found[f"head.conv{number}/norm_scale"] = norm.weight
        found[f"head.conv{number}/norm_offset"] = norm.bias
    return found


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        tensors = {"labels": LABELS.int(), **on_vectors()}
        for name, shape in MAPS.items():
            tensors |= {f"{name}:{key}": value for key, value in on_maps(*shape).items()}
    arrays = {name: tensor.detach().numpy() for name, tensor in tensors.items()}
    np.savez_compressed(Path(__file__).with_name("easyfsl.npz"), **arrays)
