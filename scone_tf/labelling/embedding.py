"""A model's features of a user's images."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from scone_tf.core.errors import InputError, check_choice
from scone_tf.core.reading import Reading
from scone_tf.encoding.cache import Cache, opened
from scone_tf.labelling import defaults, inputs, pixels, settings
from scone_tf.labelling.extraction import Extracted, Extractor
from scone_tf.labelling.features import Featurizer
from scone_tf.labelling.support import extended, fixed_state, offer
from scone_tf.learners.episodic import AdaptsTo, EpisodicLearner
from scone_tf.system import console
from scone_tf.system.console import log

USUAL_SHOTS = 5  # For a model that adapts to the shots, while there are no examples yet.


def embed_images(
    model: Any,
    images: Any,
    *,
    support: Any = None,
    labels: Any = None,
    pooling: str = "auto",
    reading: Reading | None = None,
    cache: Any = None,
    precision: str = "auto",
) -> np.ndarray:
    """Returns the features that `predict` would use, float32 [count, feature_size].

        features = scone_tf.embed_images("hf://facebook/dinov2-small", "photos/")

    Args:
        model: A learner, or anything that `load_model` takes.
        images: As for `FewShotClassifier`. A folder gives its files in the order of their paths.
        support: Labelled examples, as `fit` takes them. A model that adapts, as SCONE does to the
            shots, needs them.
        labels: The classes of `support`, unless that is a folder of class folders.
        pooling: As for `FewShotClassifier`, and so are `reading`, `cache` and `precision`.
    """
    check_choice("pooling", pooling, settings.POOLINGS)
    check_choice("precision", precision, settings.PRECISIONS)
    sources = list(inputs.as_sources(images))
    examples, names = ([], []) if support is None else inputs.listed(support, labels, ())
    featurizer = defaults.open_featurizer(model, pooling, precision=precision)
    learner = featurizer.learner
    if support is None:
        check_needs_no_examples(learner, AdaptsTo.NOTHING, "`support`")
    extractor = open_extractor(
        featurizer, reading, opened(cache), sources, examples, names, lenient=labels is None
    )
    features = np.empty((len(sources), learner.feature_size), np.float32)
    for position, found in enumerate(with_progress(extractor, sources)):
        if found.features is None:
            name = inputs.describe(sources[position], position)
            raise InputError(f"Cannot read {name}: {found.error}. Leave it out of `images`.")
        features[position] = found.features
    return features


def check_needs_no_examples(learner: EpisodicLearner, most: AdaptsTo, argument: str) -> None:
    if learner.adapts_to > most:
        raise InputError(
            f"The features of {learner.origin.name} depend on the examples' "
            f"{learner.adapts_to.name.lower()}. Give them as {argument}."
        )


def open_extractor(
    featurizer: Featurizer,
    reading: Reading | None,
    cache: Cache | None,
    sources: Sequence[Any],
    examples: Sequence[Any] = (),
    names: Sequence[Any] = (),
    lenient: bool = True,
) -> Extractor:
    """Prepares to embed `sources`, with the model adapted to any `examples` of these `names`."""
    learner = featurizer.learner
    reading = pixels.settled(reading, examples or sources, learner.origin)
    reader = pixels.PixelReader(learner.preprocessing, reading)
    if learner.adapts_to is AdaptsTo.NOTHING or not examples:
        check_needs_no_examples(learner, AdaptsTo.SHOTS, "--support")
        adapted = fixed_state(featurizer, USUAL_SHOTS)
    else:
        offered = offer(reader, examples, names, cache, lenient)
        adapted = extended(featurizer, reader, cache, None, offered).adapted
    return Extractor(featurizer, reader, adapted.encoder, cache)


def with_progress(extractor: Extractor, sources: Sequence[Any]) -> Iterator[Extracted]:
    with console.progress("Embedding", len(sources), "image", leave=False) as bar:
        for found in itertools.chain.from_iterable(extractor.each(sources)):
            yield found
            bar.update()


def embed_files(
    extractor: Extractor, paths: Sequence[str]
) -> tuple[list[str], list[str | None], np.ndarray]:
    """The readable files, their digests and their features. It reports the other files."""
    features = np.empty((len(paths), extractor.featurizer.learner.feature_size), np.float32)
    readable: list[str] = []
    digests = []
    for path, found in zip(paths, with_progress(extractor, paths), strict=True):
        if found.features is None:
            log.warning("Skipped %s: %s.", console.printable(path), found.error)
            continue
        features[len(readable)] = found.features
        readable.append(path)
        digests.append(found.digest)
    if not readable:
        raise InputError("No query is a readable image. Check --query.")
    return readable, digests, features[: len(readable)]
