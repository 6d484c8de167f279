"""Episodes for the tables of `NamedRidgeHead`: with names, also wrong ones, from no shots on."""

import functools
from collections.abc import Mapping

import numpy as np
import tables
import tensorflow as tf
from features import Embedded

from scone_tf.core.episode import Episode, Tensor
from scone_tf.heads.base import Head

# How often an episode has no example, some classes without examples, or wrong names.
_KINDS = {"no examples": 0.04, "some without": 0.2, "shuffled": 0.3, "plain": 0.46}
_VIEWS, _CLASS_TOKENS = 16, (0, 8, 9)


class NamedBank(tables.Bank):
    """An episode's `class_ids` are the rows of its names. Its first `source` classes lose their
    examples."""

    recipe = "names.gin"

    def __init__(self, embedded: Mapping[str, Embedded], names: Mapping[str, np.ndarray]) -> None:
        super().__init__(embedded, _VIEWS, _CLASS_TOKENS)
        self._first_name = dict(zip(names, np.cumsum([0, *map(len, names.values())]), strict=False))
        self._names = np.concatenate(list(names.values()))

    def episode(self, name: str, shots: str, rng: np.random.Generator) -> Episode:
        episode = super().episode(name, shots, rng)
        rows, way = np.int32(self._first_name[name] + episode.class_ids), len(episode.class_ids)
        kind = rng.choice(list(_KINDS), p=list(_KINDS.values()))
        hidden = {"no examples": way, "some without": rng.integers(1, way)}.get(kind, 0)
        rows = rng.permutation(rows) if kind == "shuffled" else rows
        return episode._replace(class_ids=rows, source=np.int32(hidden))

    def prepare(self, head: Head) -> None:
        head.training_logits = functools.partial(self._logits, head)

    def _logits(
        self, head: Head, support: Tensor, query: Tensor, episode: Episode
    ) -> tuple[Tensor, Tensor]:
        kept = episode.support_labels >= episode.source
        names = tf.gather(self._names, episode.class_ids)
        state = head.adapt_to_names(support[kept], episode.support_labels[kept], names)
        return head.classify(state, query), 0.0
