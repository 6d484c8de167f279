"""From sentences to vectors among a model's features."""

import hashlib
import threading
from collections.abc import Mapping, Sequence

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.encoding.cache import Cache
from scone_tf.learners.episodic import EpisodicLearner
from scone_tf.storage.pretrained import hub, siglip
from scone_tf.system import runtime


class TextEncoder:
    """Opens a model's text tower only for a sentence that it has not met.

    Attributes:
        keeps_tower: Whether the tower stays in memory, for a caller that asks again and again.
    """

    def __init__(self, learner: EpisodicLearner) -> None:
        self._origin, self._size, self.keeps_tower = learner.origin, learner.feature_size, False
        self._channels = learner.backbone.text_channels(learner.preprocessing.image_size)
        self._known: dict[str, np.ndarray] = {}
        self._tower: siglip.TextModel | None = None
        self._lock = threading.Lock()

    def check(self) -> slice:
        """Refuses a model that cannot read. Returns the features that are compared with text."""
        if self._channels is None or self._origin.text_tower is None:
            raise InputError(
                f"{self._origin.name} has no text tower, so it cannot read the names of classes. "
                "Use --model=accurate, or SigLIP, such as hf://google/siglip2-base-patch16-224."
            )
        return self._channels

    def remember(self, vectors: Mapping[str, np.ndarray]) -> None:
        """Takes what an earlier call has given for these sentences."""
        self._known |= {text: vector[self.check()] for text, vector in vectors.items()}

    def __call__(self, texts: Sequence[str], cache: Cache | None, model_key: str) -> np.ndarray:
        """Unit vectors, float32 [len(texts), feature_size], which are zero in all other views."""
        vectors, channels = np.zeros((len(texts), self._size), np.float32), self.check()
        keys = {
            hashlib.sha256(ascii(("text", model_key, text)).encode()).digest(): text
            for text in texts
            if text not in self._known
        }
        found = cache.get(list(keys)) if cache and keys else {}
        if missing := [key for key in keys if key not in found]:
            rows = self._read([keys[key] for key in missing]).astype("<f4")
            found |= {key: row.tobytes() for key, row in zip(missing, rows, strict=True)}
            if cache:
                cache.put({key: found[key] for key in missing})
        self._known |= {keys[key]: np.frombuffer(value, "<f4") for key, value in found.items()}
        vectors[:, channels] = [self._known[text] for text in texts]
        return vectors

    def _read(self, texts: Sequence[str]) -> np.ndarray:
        with self._lock:
            self._tower = self._tower or siglip.TextModel(self._repository())
            vectors = self._tower(texts)
            if not self.keeps_tower:
                self._tower = None
                runtime.release_memory()
            return vectors

    def _repository(self) -> hub.Repository:
        if repository := hub.find(str(self._origin.text_tower)):
            return repository
        raise InputError(
            f"A new class's name needs the text tower in {self._origin.text_tower}, which is not "
            "there. Put the model's files back into that folder."
        )
