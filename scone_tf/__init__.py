"""Few-shot image classification with shot-conditional episodic (SCONE) training."""

import importlib
from typing import TYPE_CHECKING, Any

from scone_tf.core.errors import InputError

if TYPE_CHECKING:
    from scone_tf.inference.classifier import FewShotClassifier

__version__ = "0.1.0"
__all__ = ["FewShotClassifier", "InputError"]


def __getattr__(name: str) -> Any:
    # Late, because every command imports this package, and TensorFlow takes seconds.
    if name != "FewShotClassifier":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    importlib.import_module("scone_tf.system.runtime").start_tensorflow()
    return importlib.import_module("scone_tf.inference.classifier").FewShotClassifier
