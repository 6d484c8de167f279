"""The features of records, kept in the cache so that a further test need not embed them again."""

import hashlib
from collections.abc import Sequence

import numpy as np

from scone_tf.data.store import ClassStore
from scone_tf.encoding.cache import Cache
from scone_tf.encoding.encoder import Encoder
from scone_tf.learners.episodic import EpisodicLearner


class StoredFeatures:
    """The cache's entries for one learner, whose features depend at most on the shots."""

    def __init__(self, learner: EpisodicLearner, cache: Cache) -> None:
        self._encoder, self._cache = Encoder(learner), cache

    def keys(
        self, store: ClassStore, support_labels: np.ndarray, images: np.ndarray, precision: str
    ) -> list[bytes]:
        """One key for each of a source's image ids, in episodes with these support labels."""
        state = self._encoder.adapt([], support_labels).encoder
        model = self._encoder.with_state(state).key
        prefix = hashlib.sha256(f"{model} {precision} {store.identity}".encode()).digest()
        return [prefix + image.to_bytes(8, "little") for image in images.tolist()]

    def get(self, keys: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
        """Returns float32 [keys, feature_size], and the positions of the rows that are missing."""
        found = self._cache.get(keys)
        features = np.zeros((len(keys), self._encoder.feature_size), np.float32)
        for position, key in enumerate(keys):
            if key in found:
                features[position] = np.frombuffer(found[key], "<f4")
        return features, np.flatnonzero([key not in found for key in keys])

    def put(self, keys: Sequence[bytes], features: np.ndarray) -> None:
        rows = zip(keys, features.astype("<f4"), strict=True)
        self._cache.put({key: row.tobytes() for key, row in rows})
