"""Few-shot image classification with shot-conditional episodic (SCONE) training."""

import importlib
from typing import TYPE_CHECKING, Any

from scone_tf.core.errors import InputError

if TYPE_CHECKING:
    from scone_tf.api import evaluate_model, load_model, share_model, train_model
    from scone_tf.labelling.classifier import FewShotClassifier
    from scone_tf.labelling.embedding import embed_images

__version__ = "0.3.0"
__all__ = [
    "FewShotClassifier",
    "InputError",
    "embed_images",
    "evaluate_model",
    "load_model",
    "share_model",
    "train_model",
]

_PACKAGES = ("backbones", "data", "extending", "heads", "layers", "learners")
_IN_LABELLING = {"FewShotClassifier": "classifier", "embed_images": "embedding"}


def __getattr__(name: str) -> Any:
    # Late, because every command imports this package, and TensorFlow takes seconds.
    if name in _PACKAGES:
        return importlib.import_module(f"scone_tf.{name}")
    if name in _IN_LABELLING:
        importlib.import_module("scone_tf.system.runtime").start_tensorflow()
        return getattr(importlib.import_module(f"scone_tf.labelling.{_IN_LABELLING[name]}"), name)
    if name in __all__:
        return getattr(importlib.import_module("scone_tf.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_PACKAGES})
