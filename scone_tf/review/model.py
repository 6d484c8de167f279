"""The model as the app uses it. Its encoder stays as it was at the start, and only the head refits.

So a correction never makes the pile's features out of date, even for a SCONE model.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.core.errors import InputError
from scone_tf.encoding.cache import Cache
from scone_tf.images.intake import UnreadableImage
from scone_tf.labelling import (
    bulk,
    classifier,
    defaults,
    embedding,
    fitted,
    given,
    held_out,
    settings,
)
from scone_tf.labelling.decision import Decision
from scone_tf.labelling.support import Example, Support
from scone_tf.learners.episodic import Adapted, AdaptsTo


class Outdated(Exception):
    """The labels changed while an estimate was being made."""


class Model:
    """Opens a model. `parameters` are those of `FewShotClassifier`."""

    def __init__(
        self,
        parameters: dict[str, Any],
        cache: Cache | None,
        paths: Sequence[str],
        labels: given.Given | None,
    ) -> None:
        self.parameters = parameters
        featurizer = defaults.open_featurizer(*(parameters[x] for x in settings.OF_FEATURES))
        learner = featurizer.learner
        self._head = defaults.choose_head(learner, parameters["head"])
        if learner.adapts_to is AdaptsTo.LABELS:
            raise InputError(
                f"{learner.title} tunes its features on the labels, so each correction would embed "
                "all images again. Review with another model, and give its table to `predict`."
            )
        if self._head.transductive:
            raise InputError(
                f"{self._head.title} is transductive, so it cannot score a page of images alone. "
                "Choose another --head, such as means."
            )
        examples = (labels.paths, labels.names) if labels else ((), ())
        self.extractor = embedding.open_extractor(
            featurizer, parameters["reading"], cache, paths, *examples
        )
        self.feature_size = learner.feature_size
        self._validator = held_out.CrossValidator(self._head, self.feature_size)
        self._judge = self._validator.judge

    def comparable(self, features: np.ndarray) -> np.ndarray:
        return bulk.comparable(self._head, features)

    def fit(self, features: np.ndarray, labels: np.ndarray) -> Decision:
        fitted.check_way(self.extractor.featurizer, self._head, int(labels.max()) + 1)
        return Decision.fit(self._head, tf.constant(features), tf.constant(labels))

    def rank(self, decision: Decision, factor: float, features: np.ndarray) -> bulk.Ranked:
        return bulk.rank(dataclasses.replace(decision, factor=factor), features)

    def probabilities(self, decision: Decision, factor: float, features: np.ndarray) -> np.ndarray:
        """float32 [count, way]."""
        logits = [self._head.classify(decision.state, part) for part in bulk.parts(features)]
        return tf.nn.softmax(factor * tf.concat(logits, 0)).numpy()

    def assess(
        self, examples: list[Example], features: np.ndarray, is_outdated: Callable[[], bool]
    ) -> fitted.Fitted:
        """Fits as `predict` does, with its accuracy and calibration. It may raise `Outdated`."""

        def judge(*arrays: np.ndarray) -> Any:
            if is_outdated():
                raise Outdated
            return self._judge(*arrays)

        self._validator.judge = judge
        extractor = self.extractor
        support = Support(examples, features, Adapted(extractor.encoder, None), [])
        return fitted.fit(
            extractor.featurizer, extractor.reader, support, self._head, self._validator
        )

    def as_classifier(self, state: fitted.Fitted) -> classifier.FewShotClassifier:
        """Adds the examples' pixels, if `partial_fit` will need them."""
        if state.featurizer.learner.adapts_to > AdaptsTo.NOTHING:
            paths, pixels = state.support.paths, []
            for path, found in zip(paths, state.reader.each(paths, ahead=16), strict=True):
                if isinstance(found, UnreadableImage):
                    raise InputError(
                        f"Cannot read the example {path}: {found}. Restore it, or remove its label."
                    )
                pixels.append(found)
            support = dataclasses.replace(state.support, pixels=pixels)
            state = dataclasses.replace(state, support=support)
        return classifier.from_state(state, **self.parameters)
