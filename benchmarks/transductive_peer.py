"""easyfsl's side of transductive_oracle.py: reads tasks, and writes each method's probabilities."""

import importlib
import sys
import types
from pathlib import Path
from typing import Any

import easyfsl
import numpy as np
import torch

# The package's own __init__ would import torchvision, which these three methods do not use.
sys.modules["easyfsl.methods"] = package = types.ModuleType("easyfsl.methods")
package.__path__ = [str(Path(easyfsl.__file__).with_name("methods"))]
tim, bd_cspn, laplacian_shot = (
    importlib.import_module(f"easyfsl.methods.{name}")
    for name in ("tim", "bd_cspn", "laplacian_shot")
)


class EuclideanTim(tim.TIM):
    """With the paper's distances in place of easyfsl's cosines."""

    def cosine_distance_to_prototypes(self, samples: Any) -> Any:
        return -(samples[:, None] - self.prototypes).square().sum(2) / 2


class UnrectifiedLaplacianShot(laplacian_shot.LaplacianShot):
    """From the plain class means, where easyfsl takes BD-CSPN's."""

    def rectify_prototypes(self, query_features: Any) -> None:
        pass


def main() -> None:
    shared = {"feature_normalization": 2, "use_softmax": True}
    methods = {
        "TIM": EuclideanTim(
            fine_tuning_steps=1000, conditional_entropy_weight=1, temperature=15, **shared
        ),
        "BD-CSPN": bd_cspn.BDCSPN(**shared),
        "LaplacianShot": UnrectifiedLaplacianShot(**shared),
    }
    arrays = [torch.from_numpy(array) for array in np.load(sys.argv[1]).values()]
    answers: dict[str, list] = {name: [] for name in methods}
    for support, labels, query in zip(arrays[::3], arrays[1::3], arrays[2::3], strict=True):
        for name, method in methods.items():
            method.process_support_set(support, labels.long())
            answers[name].append(method(query).numpy())
    np.savez(sys.argv[2], **{name: np.concatenate(found) for name, found in answers.items()})


if __name__ == "__main__":
    main()
