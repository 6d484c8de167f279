"""A model's features of a user's images."""

from typing import Any

import numpy as np

from scone_tf.core.errors import InputError, check_choice
from scone_tf.data.intake import UnreadableImage
from scone_tf.data.reading import Reading
from scone_tf.inference import defaults, inputs, pixels, settings
from scone_tf.inference.features import Featurizer, batches
from scone_tf.inference.support import numbered, read
from scone_tf.learners.episodic import AdaptsTo
from scone_tf.system import console


def embed_images(
    model: Any,
    images: Any,
    *,
    support: Any = None,
    labels: Any = None,
    pooling: str = "auto",
    reading: Reading | None = None,
) -> np.ndarray:
    """Returns the features that `predict` would use, float32 [count, feature_size].

        features = scone_tf.embed_images("hf://facebook/dinov2-small", "photos/")

    Args:
        model: A learner, or anything that `load_model` takes.
        images: As for `FewShotClassifier`. A folder gives its files in the order of their paths.
        support: Labelled examples, as `fit` takes them. A model that adapts, as SCONE does to the
            shots, needs them.
        labels: The classes of `support`, unless that is a folder of class folders.
        pooling: As for `FewShotClassifier`, and so is `reading`.
    """
    check_choice("pooling", pooling, settings.POOLINGS)
    sources = list(inputs.as_sources(images))
    examples, names = ([], []) if support is None else inputs.listed(support, labels, ())
    featurizer = Featurizer(defaults.open_model(model, pooling))
    learner = featurizer.learner
    reader = pixels.PixelReader(
        learner.preprocessing, pixels.settled(reading, examples or sources, learner.origin)
    )
    if learner.adapts_to is AdaptsTo.NOTHING:
        encoder = featurizer.adapt([], np.arange(2, dtype=np.int32)).encoder
    elif support is None:
        raise InputError(
            f"The features of {learner.origin.name} depend on the examples' "
            f"{learner.adapts_to.name.lower()}. Give them as `support`."
        )
    else:
        found = read(reader, examples, names, lenient=labels is None)
        encoder = featurizer.adapt(found.pixels, numbered(found.names)[1]).encoder

    features = np.empty((len(sources), learner.feature_size), np.float32)
    size, done = featurizer.batch_size, 0
    with console.progress("Embedding", len(sources), "image", leave=False) as bar:
        for batch in batches(reader.each(sources, 2 * size), size):
            readable = []
            for position, each in enumerate(batch, done):
                if isinstance(each, UnreadableImage):
                    name = inputs.describe(sources[position], position)
                    raise InputError(f"Cannot read {name}: {each}. Leave it out of `images`.")
                readable.append(each)
            features[done : done + len(batch)] = featurizer.embed(readable, encoder)
            done += len(batch)
            bar.update(len(batch))
    return features
