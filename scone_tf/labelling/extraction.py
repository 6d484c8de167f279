"""From a user's images to features under one `EncoderState`, by way of the cache."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import scone_tf
from scone_tf.encoding import fingerprints
from scone_tf.encoding.cache import Cache
from scone_tf.images.intake import UnreadableImage
from scone_tf.labelling.features import Featurizer, batches
from scone_tf.labelling.pixels import PixelReader
from scone_tf.layers.context import EncoderState
from scone_tf.system import tensor_file

_LOOKED_UP_AT_ONCE = 256


class Extracted(NamedTuple):
    """An image's features, float32 [feature_size], or else an `error`; and its file's `digest`."""

    features: np.ndarray | None
    digest: str | None = None
    error: str | None = None


def file_of(source: Any) -> str | None:
    is_path = isinstance(source, str | os.PathLike)
    return os.path.expanduser(os.fsdecode(source)) if is_path else None


def fingerprints_of(
    sources: Sequence[Any], cache: Cache | None
) -> list[fingerprints.Fingerprint | None]:
    paths = [file_of(source) for source in sources]
    found = iter(fingerprints.of_files([path for path in paths if path is not None], cache))
    return [None if path is None else next(found) for path in paths]


@dataclasses.dataclass(frozen=True)
class Extractor:
    featurizer: Featurizer
    reader: PixelReader
    encoder: EncoderState
    cache: Cache | None = None

    def each(self, sources: Iterable[Any]) -> Iterator[list[Extracted]]:
        """Yields the results in order, some at a time, in bounded memory."""
        # An iterator may close an image as soon as the next is taken, so it is not read ahead.
        if not isinstance(sources, Sequence):
            yield from self._computed(sources)
            return
        for some in batches(sources, _LOOKED_UP_AT_ONCE):
            yield from self._through_cache(some)

    def recall(self, digests: Iterable[str]) -> dict[str, np.ndarray]:
        """The cached features of those files that have some."""
        if self.cache is None:
            return {}
        keys = {self.key(digest): digest for digest in digests}
        found = self.cache.get(list(keys))
        return {keys[key]: np.frombuffer(value, "<f4") for key, value in found.items()}

    def _through_cache(self, sources: list[Any]) -> Iterator[list[Extracted]]:
        prints = fingerprints_of(sources, self.cache)
        recalled = self.recall(each.digest for each in prints if each)
        # Equal files share a result. Any other image has its position for a name.
        names = [each.digest if each else position for position, each in enumerate(prints)]
        results: dict[str | int, Extracted] = {
            digest: Extracted(features, digest) for digest, features in recalled.items()
        }
        missing = {name: i for i, name in enumerate(names) if name not in results}
        waiting, done = iter(missing.values()), 0
        for batch in self._computed(sources[position] for position in missing.values()):
            entries = {}
            for result, position in zip(batch, waiting, strict=False):
                found = prints[position]
                results[names[position]] = result._replace(digest=found.digest if found else None)
                if self.cache is None or found is None or result.features is None:
                    continue
                # The pixels of a file that changed meanwhile may not be those of its digest.
                if fingerprints.is_current(str(file_of(sources[position])), found):
                    entries[self.key(found.digest)] = result.features.astype("<f4").tobytes()
            if self.cache:
                self.cache.put(entries)
            start = done
            while done < len(names) and names[done] in results:
                done += 1
            if done > start:
                yield [results[name] for name in names[start:done]]
        if done < len(names):
            yield [results[name] for name in names[done:]]

    def _computed(self, sources: Iterable[Any]) -> Iterator[list[Extracted]]:
        size = self.featurizer.batch_size
        for batch in batches(self.reader.each(sources, 2 * size), size):
            readable = [each for each in batch if not isinstance(each, UnreadableImage)]
            features = iter(self.featurizer.embed(readable, self.encoder) if readable else ())
            yield [
                Extracted(None, error=str(each))
                if isinstance(each, UnreadableImage)
                else Extracted(next(features))
                for each in batch
            ]

    def key(self, digest: str) -> bytes:
        return hashlib.sha256(f"{self._method} {digest}".encode()).digest()

    @functools.cached_property
    def _method(self) -> str:
        """A hash of all that a file's features depend on, but for the file."""
        state = {str(i): np.asarray(x) for i, x in enumerate(tf.nest.flatten(self.encoder))}
        settings = scone_tf.__version__, self.featurizer.identity, self.reader.reading
        return tensor_file.digest(state, repr(settings))
