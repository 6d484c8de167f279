"""A saved classifier as LiteRT graphs in the cache, which label an image without TensorFlow.

TensorFlow takes ten times as long to start as one image takes. The graphs are compiled from the
functions that an export traces, and the large ones serve every classifier of its model.
"""

import dataclasses
import functools
import hashlib
import importlib.util
import io
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

import scone_tf
from scone_tf.core import code
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.core.reading import Reading
from scone_tf.encoding import fingerprints, interpreting
from scone_tf.encoding.cache import Cache
from scone_tf.encoding.pixels import Encoded, PixelReader
from scone_tf.images.image_limits import UnreadableImage
from scone_tf.items.item import Item
from scone_tf.labelling import description
from scone_tf.labelling.options import Options
from scone_tf.labelling.prediction import Predictor, Scores
from scone_tf.labelling.report import Report
from scone_tf.system.console import log

if TYPE_CHECKING:
    from scone_tf.labelling.fitting import Fitted


def _key(*facts: Any) -> bytes:
    return hashlib.sha256(ascii((scone_tf.__version__, "compiled", facts)).encode()).digest()


def _key_of_file(path: Path, cache: Cache) -> bytes | None:
    (found,) = fingerprints.of_files([str(path)], cache)
    return _key(found.digest) if found and importlib.util.find_spec("ai_edge_litert") else None


def store(path: Path, fitted: "Fitted", cache: Cache) -> None:
    """Compiles the classifier that the file at `path` holds, if LiteRT can run it."""
    from scone_tf.encoding import converting, litert

    encoder, scorer, key = fitted.encoder, fitted.scorer, _key_of_file(path, cache)
    # A user's own code may change, and only TensorFlow could then tell.
    if key is None or scorer.head.transductive or code.fingerprint(encoder.learner, scorer.head):
        return
    if cache.get([key]).get(key) == b"null":
        return
    preprocessing, reading = encoder.learner.preprocessing, encoder.reading
    graphs = {
        _key(preprocessing, reading.framing, reading.invert): lambda: litert.frame(encoder),
        _key(key): lambda: litert.of_features(encoder, scorer.outputs),
    }
    for part, name in enumerate(encoder.graph_keys):
        graphs[name] = functools.partial(encoder.with_cache(None).graph, part)
    content = {
        "graphs": [name.hex() for name in graphs],
        "name": encoder.learner.origin.name,
        "settings": fitted.options.to_json(),
        "preprocessing": dataclasses.asdict(preprocessing),
        "reading": dataclasses.asdict(reading),
        "labelled": description.items_to_json([*fitted.items, *fitted.of_no_class], None),
        "report": dataclasses.asdict(fitted.report),
    }
    present = cache.get(list(graphs))
    if not present.keys() >= set(encoder.graph_keys):
        log.info("Compiling the model once, so that single images get a quick answer.")
    try:
        cache.put({name: build() for name, build in graphs.items() if name not in present})
        cache.put({key: json.dumps(content).encode()})
    except converting.Unconvertible:
        cache.put({key: b"null"})


def load(path: Path, cache: Cache) -> Predictor | None:
    """Returns None unless `store` has compiled the file, and the cache still has all of it."""
    key = _key_of_file(path, cache)
    content = json.loads(cache.get([key]).get(key, b"null")) if key else None
    if content is None:
        return None
    names = list(map(bytes.fromhex, content["graphs"]))
    graphs = cache.get(names)
    if len(graphs) < len(names):
        return None
    frame, score, *parts = (interpreting.runner(graphs[name]) for name in names)

    def framed(data: bytes, _: Reading) -> np.ndarray:
        try:
            picture = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
        except OSError:
            raise UnreadableImage("it is damaged") from None
        return frame(picture=picture)["pixels"]

    reading = Reading.upgrade(content["reading"])
    read = PixelReader(Preprocessing(**content["preprocessing"]), reading, framed)

    def encode(items: Iterable[Item]) -> Iterator[list[Encoded]]:
        for found in map(read, fingerprints.of_items(list(items), cache)[0]):
            if found.pixels is not None:
                features = [embed(pixels=found.pixels[None])["features"][0] for embed in parts]
                found = dataclasses.replace(found, features=np.concatenate(features))
            yield [found]

    return Predictor(
        Options.from_json(content["settings"], content["name"], "auto"),
        Report(**content["report"]),
        description.items_from_json(content["labelled"], None),
        reading,
        encode,
        lambda features: Scores(**score(features=features)),
    )
