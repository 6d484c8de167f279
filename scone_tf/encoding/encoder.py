"""A learner in one state, which turns items into features by way of the cache."""

import copy
import dataclasses
import functools
import hashlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self, TypeVar

import numpy as np
import tensorflow as tf

import scone_tf
from scone_tf.backbones.base import Portion
from scone_tf.backbones.embedding import Embedder, Execution, current_execution
from scone_tf.core import code
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import InputError
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.core.reading import Reading
from scone_tf.data import resizing
from scone_tf.encoding import converting, fingerprints, interpreting
from scone_tf.encoding.cache import Cache
from scone_tf.encoding.pixels import Encoded, Frame, PixelReader
from scone_tf.encoding.texts import TextEncoder
from scone_tf.images.image_limits import UnreadableImage
from scone_tf.images.notes import Note
from scone_tf.items.item import Item
from scone_tf.layers.context import EncoderState
from scone_tf.learners.episodic import Adapted, AdaptsTo, EpisodicLearner, overrides
from scone_tf.storage import model_store
from scone_tf.system import console, tensor_file

T = TypeVar("T")
_USUAL_SHOTS = 5  # For a model that adapts to the shots, while there are no examples yet.
_PRECISIONS = {"float32": "float32", "bfloat16": "mixed_bfloat16", "int8": "float32"}
_PIXELS_PER_PASS = {"CPU": 8 * 224**2, "GPU": 64 * 224**2}
_LOOKED_UP_AT_ONCE = 256

# Maps float32 [count, feature_size], of which only the first part is filled in, to bool [count].
NeedsRest = Callable[[np.ndarray], np.ndarray]


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, size)):
        yield batch


def identity(learner: EpisodicLearner) -> str:
    """Equal for two learners that give the same features in the same state."""
    config = learner.get_config()
    # Without an `embed` of its own, only the backbone and the state count.
    source = learner if overrides(learner, "embed") else learner.backbone
    described = [config["backbone"], config["preprocessing"], code.fingerprint(source)]
    if source is learner:
        described.append(config["learner"])
    facts = [scone_tf.__version__, model_store.weights_id(source), *described]
    return json.dumps(facts, sort_keys=True)


def is_bare_backbone(learner: EpisodicLearner) -> bool:
    """Whether its features are its backbone's own, whatever the examples are."""
    return learner.adapts_to is AdaptsTo.NOTHING and not overrides(learner, "embed")


def framing(preprocessing: Preprocessing) -> Frame:
    """Decodes and resizes with the ops that training and evaluation use."""

    @tf.function(autograph=False)
    def traced(data: Tensor, how: str | None, invert: bool) -> Tensor:
        with tf.device("CPU"):
            resized = resizing.decode_and_resize(data, preprocessing, how)
            return resizing.model_pixels(resized, preprocessing, invert)

    def frame(data: bytes, reading: Reading) -> np.ndarray:
        try:
            return traced(tf.constant(data), reading.framing, reading.invert).numpy()
        except tf.errors.InvalidArgumentError:
            raise UnreadableImage("it is damaged") from None
        except tf.errors.ResourceExhaustedError:
            raise UnreadableImage("there is not enough memory for it; make it smaller") from None

    return frame


class _Network:
    """What the encoders of one learner share: its traces, and the hash of its weights."""

    def __init__(self, learner: EpisodicLearner, precision: str) -> None:
        self.learner, size = learner, learner.preprocessing.image_size
        has_gpu = bool(tf.config.get_visible_devices("GPU"))
        batch_size = np.clip(_PIXELS_PER_PASS["GPU" if has_gpu else "CPU"] // size**2, 1, 128)
        self.execution = Execution(
            _PRECISIONS[precision], int(batch_size), pad=has_gpu, for_cpu=not has_gpu
        )
        self.images = tf.TensorSpec([None, size, size, 3], tf.uint8)
        portions = learner.backbone.portions(size)
        self.parts: list[Callable[[EncoderState, Tensor], Tensor]] = [learner.embed]
        self.first_size = learner.feature_size
        if portions and is_bare_backbone(learner):
            self.parts = [functools.partial(self._embed_portion, each) for each in portions]
            self.first_size = portions[0].shape[0]
        self._traced = list(map(self.execution.trace, self.parts))
        self.workers: dict[bytes, interpreting.Workers] = {}
        self.frame = framing(learner.preprocessing)

    @functools.cached_property
    def identity(self) -> str:
        return identity(self.learner)

    def embedding(self, part: int, state: EncoderState) -> Callable[[np.ndarray], np.ndarray]:
        """One trace serves all states of a form, and batches of any size."""
        specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, state)
        traced = self._traced[part].get_concrete_function(specs, self.images)
        return lambda pixels: traced(state, tf.constant(pixels)).numpy()

    def _embed_portion(self, portion: Portion, state: EncoderState, pixels: Tensor) -> Tensor:
        backbone, preprocessing = self.learner.backbone, self.learner.preprocessing
        return Embedder(backbone, preprocessing, current_execution(), portion)(state, pixels)[0]


class Encoder:
    """Turns items into features.

    Args:
        state: What the examples have done to the backbone. The default is for the usual shots,
            and suits only a learner that needs no pixels of theirs.
        reading: As `encoding.reading.settled` gives it.
        precision: 'float32', 'bfloat16' or 'int8', as `presets.precision_for` gives it.
    """

    def __init__(
        self,
        learner: EpisodicLearner,
        state: EncoderState | None = None,
        reading: Reading | None = None,
        precision: str = "float32",
        cache: Cache | None = None,
    ) -> None:
        self.learner, self.precision, self.cache = learner, precision, cache
        self.reading = reading or Reading(invert=False)
        self._network = _Network(learner, precision)
        if state is not None:
            self.state = state
        self.execution = self._network.execution
        self.feature_size, self.texts = learner.feature_size, TextEncoder(learner)
        self._needs_rest: NeedsRest | None = None
        self._embeddings: dict[int, Callable[[np.ndarray], np.ndarray]] = {}

    @functools.cached_property
    def state(self) -> EncoderState:
        self.check_needs_no_examples(AdaptsTo.SHOTS)
        return self.adapt([], np.repeat(np.arange(2, dtype=np.int32), _USUAL_SHOTS)).encoder

    @functools.cached_property
    def key(self) -> str:
        """A hash of all that the features of given pixels depend on, but for the precision."""
        arrays = {str(i): np.asarray(x) for i, x in enumerate(tf.nest.flatten(self.state))}
        return tensor_file.digest(arrays, self._network.identity)

    def check_needs_no_examples(
        self, most: AdaptsTo = AdaptsTo.NOTHING, argument: str = "--support"
    ) -> None:
        if self.learner.adapts_to > most:
            raise InputError(
                f"The features of {self.learner.origin.name} depend on the examples' "
                f"{self.learner.adapts_to.name.lower()}. Give them as {argument}."
            )

    def with_state(self, state: EncoderState) -> Self:
        """A copy that shares this one's traces, as do those below."""
        changed = copy.copy(self)
        vars(changed).pop("key", None)
        changed.state, changed._embeddings = state, {}
        return changed

    def with_reading(self, reading: Reading) -> Self:
        changed = copy.copy(self)
        changed.reading = reading
        return changed

    def with_cache(self, cache: Cache | None) -> Self:
        changed = copy.copy(self)
        changed.cache = cache
        return changed

    def with_shortcut(self, needs_rest: NeedsRest) -> Self:
        """It leaves a second backbone's features at zero for the images that can do without."""
        changed = copy.copy(self)
        changed._needs_rest = needs_rest
        return changed

    def adapt(self, pixels: Sequence[np.ndarray], labels: np.ndarray) -> Adapted:
        """The state for these examples, and the head's if tuning gives one on the way."""
        learner, head = self.learner, None
        if learner.adapts_to <= AdaptsTo.SHOTS:
            images = tf.zeros([0, *self._network.images.shape[1:]], tf.uint8)
        else:
            images = tf.constant(np.stack(pixels))
        with self.execution.scope():
            if learner.adapts_to is AdaptsTo.LABELS:
                state, head = learner.adapt(images, tf.constant(labels))
            else:
                state, _ = learner.adapt_encoder(images, tf.constant(labels))
        return Adapted(tf.nest.map_structure(tf.convert_to_tensor, state), head)

    def features(self, pixels: Tensor) -> Tensor:
        """Maps uint8 [count, size, size, 3] to [count, feature_size], in ops that an export has."""
        with Execution().scope():
            return self.learner.embed(self.state, pixels)

    def to_litert(self, function: Callable[..., Any], *inputs: tf.TensorSpec) -> bytes:
        """Compiles a function of an encoder like this one and of the inputs, in its precision."""

        def with_kernels(kernels: dict[str, Tensor], *arguments: Tensor) -> Any:
            state = self.state._replace(weights=self.state.weights | kernels)
            return function(self.with_state(state), *arguments)

        kernels = self.learner.backbone.int8_kernels() if self.precision == "int8" else []
        return converting.convert_with_int8(with_kernels, kernels, *inputs)

    @property
    def graph_keys(self) -> list[bytes]:
        """The cache's key for each part's `graph`."""
        facts = f"graph {self.key} {self.precision == 'int8'}"
        parts = range(len(self._network.parts))
        return [hashlib.sha256(f"{facts} {part}".encode()).digest() for part in parts]

    def graph(self, part: int) -> bytes:
        """For LiteRT, from one image's `pixels` to one part of its `features`."""

        def features(encoder: Encoder, pixels: Tensor) -> dict[str, Tensor]:
            with Execution().scope():
                return {"features": self._network.parts[part](encoder.state, pixels)}

        key = self.graph_keys[part]
        if self.cache and (found := self.cache.get([key])):
            return found[key]
        pixels = tf.TensorSpec([1, *self._network.images.shape[1:]], tf.uint8, "pixels")
        content = self.to_litert(features, pixels)
        if self.cache:
            self.cache.put({key: content})
        return content

    def embed(self, pixels: Sequence[np.ndarray]) -> np.ndarray:
        """Maps the pixels of a batch to float32 [count, feature_size], as fast as we can here."""
        batch, first = np.stack(pixels), self._network.first_size
        features = np.zeros((len(batch), self.feature_size), np.float32)
        features[:, :first] = self._embedding(0)(batch)
        if len(rows := np.flatnonzero(self._are_incomplete(features))):
            features[rows, first:] = self._embedding(1)(batch[rows])
        if not np.isfinite(features).all():
            name = self.learner.origin.name
            raise InputError(f"{name} gives infinite features. Use another model.")
        return features

    def embed_all(self, pixels: Sequence[np.ndarray]) -> np.ndarray:
        """As `embed`, for any number of images."""
        found = [np.zeros((0, self.feature_size), np.float32)]
        with console.progress("Learning", len(pixels), "image", leave=False) as bar:
            for batch in batches(pixels, self.execution.chunk_size):
                found.append(self.embed(batch))
                bar.update(len(batch))
        return np.concatenate(found)

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Unit vectors, float32 [len(texts), feature_size], for a model with a text tower."""
        return self.texts(texts, self.cache, self._network.identity if self.cache else "")

    def identify(self, items: Sequence[Item]) -> list[Item]:
        """Gives each item the digest that its content has now, or None if it is unreadable."""
        items, _ = fingerprints.of_items(items, self.cache)
        return [item if item.path else self._reader(item).item for item in items]

    def read(self, items: Sequence[Item]) -> Iterator[Encoded]:
        """Yields each item's pixels in order, and runs no network."""
        return self._reader.each(fingerprints.of_items(items, self.cache)[0])

    def encode(self, items: Iterable[Item]) -> Iterator[Encoded]:
        """Yields each item's features in order, in bounded memory."""
        return itertools.chain.from_iterable(self.encode_batches(items))

    def encode_batches(self, items: Iterable[Item]) -> Iterator[list[Encoded]]:
        """As `encode`, but all results that are ready come together."""
        # An iterator may close an image as soon as the next is taken, so it is not read ahead.
        if not isinstance(items, Sequence):
            yield from self._computed(items)
            return
        for some in batches(items, _LOOKED_UP_AT_ONCE):
            yield from self._through_cache(some)

    def recall(self, items: Iterable[Item]) -> dict[str, Encoded]:
        """What the cache has of these items, by their ids. It opens none of their files."""
        if self.cache is None:
            return {}
        wanted = {self._cache_key(item.id): (item.id, item) for item in items if item.id}
        found = self.cache.get(list(wanted))
        known = {wanted[key][0]: _unpacked(wanted[key][1], value) for key, value in found.items()}
        if not known or len(self._network.parts) == 1:
            return known
        rows = np.stack([np.asarray(each.features) for each in known.values()])
        return dict(itertools.compress(known.items(), ~self._are_incomplete(rows)))

    def _are_incomplete(self, features: np.ndarray) -> np.ndarray:
        """bool [count]: whether the second part of these features is missing, and is needed."""
        rest = features[:, self._network.first_size :]
        missing = (np.count_nonzero(rest, axis=1) == 0) & (rest.size > 0)
        if self._needs_rest and missing.any():
            return missing & self._needs_rest(features)
        return missing

    def _embedding(self, part: int) -> Callable[[np.ndarray], np.ndarray]:
        if self.precision != "int8":
            if part not in self._embeddings:
                self._embeddings[part] = self._network.embedding(part, self.state)
            return self._embeddings[part]
        key, workers = self.graph_keys[part], self._network.workers
        if key not in workers:
            workers[key] = interpreting.Workers(self.graph(part))
        return workers[key]

    @property
    def _reader(self) -> PixelReader:
        return PixelReader(self.learner.preprocessing, self.reading, self._network.frame)

    def _cache_key(self, item_id: str) -> bytes:
        return hashlib.sha256(
            f"{self.key} {self.precision} {self.reading} {item_id}".encode()
        ).digest()

    def _through_cache(self, items: list[Item]) -> Iterator[list[Encoded]]:
        items, stamps = fingerprints.of_items(items, self.cache)
        # Equal files share a result. Any other image has its position for a name.
        names = [item.id if item.path and item.id else i for i, item in enumerate(items)]
        results: dict[Any, Encoded] = self.recall(item for item in items if item.path)
        missing = {name: i for i, name in enumerate(names) if name not in results}
        waiting, done = iter(missing.values()), 0
        # Without the user's own time, since the cache is to hold only what the file says.
        bare = (dataclasses.replace(items[i], taken_at=None) for i in missing.values())
        for batch in itertools.chain([[]], self._computed(bare)):
            entries = {}
            for result, position in zip(batch, waiting, strict=False):
                results[names[position]] = result
                item, stamp = items[position], stamps[position]
                # The pixels of a file that changed meanwhile may not be those of its digest.
                is_current = stamp and fingerprints.is_current(str(item.path), stamp)
                if self.cache and is_current and result.features is not None:
                    entries[self._cache_key(str(item.id))] = _packed(result)
            if self.cache:
                self.cache.put(entries)
            start = done
            while done < len(names) and names[done] in results:
                done += 1
            if done > start:
                yield [_of_item(results[names[i]], items[i]) for i in range(start, done)]

    def _computed(self, items: Iterable[Item]) -> Iterator[list[Encoded]]:
        size = self.execution.chunk_size
        for batch in batches(self._reader.each(items, 2 * size), size):
            pixels = [each.pixels for each in batch if each.pixels is not None]
            features = iter(self.embed(pixels) if pixels else ())
            yield [
                each
                if each.error
                else dataclasses.replace(each, pixels=None, features=next(features))
                for each in batch
            ]


def _of_item(result: Encoded, item: Item) -> Encoded:
    """The result of an equal file, for this item."""
    found = result.item
    taken_at = item.taken_at or found.taken_at
    item = dataclasses.replace(item, digest=found.digest, taken_at=taken_at, image=None)
    return dataclasses.replace(result, item=item)


def _packed(result: Encoded) -> bytes:
    assert result.features is not None
    facts = json.dumps([result.notes, result.picture, result.item.taken_at])
    return facts.encode() + b"\n" + result.features.astype("<f4").tobytes()


def _unpacked(item: Item, value: bytes) -> Encoded:
    facts, _, features = value.partition(b"\n")
    notes, picture, taken_at = json.loads(facts)
    return Encoded(
        dataclasses.replace(item, taken_at=taken_at),
        features=np.frombuffer(features, "<f4"),
        notes=tuple(Note(*note) for note in notes),
        picture=picture,
    )
