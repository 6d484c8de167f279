"""The classifier for Python programs, as a scikit-learn estimator."""

import dataclasses
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn import base, exceptions

from scone_tf.core.errors import InputError, check_integer
from scone_tf.core.parts import Part
from scone_tf.core.reading import Reading
from scone_tf.encoding import cache
from scone_tf.encoding.encoder import Encoder
from scone_tf.heads.base import Head
from scone_tf.images.notes import Summary
from scone_tf.items.item import NO_CLASS, PERSON, UNKNOWN, Item
from scone_tf.labelling import inputs, learning, options, saving
from scone_tf.labelling.fitting import Fitted
from scone_tf.labelling.options import Options
from scone_tf.labelling.prediction import Prediction
from scone_tf.labelling.report import Report
from scone_tf.system import files
from scone_tf.system.console import log


class NotFittedError(InputError, exceptions.NotFittedError):
    """The classifier has no examples yet."""


class FewShotClassifier(base.ClassifierMixin, base.BaseEstimator):
    """Labels images from a few examples of each class.

        classifier = FewShotClassifier().fit("examples/")
        labels = classifier.predict("photos/")

    An image is a path, a file's bytes, a PIL image, or an RGB array [height, width, channels] of
    integers from 0 to 255 or floats from 0 to 1. `images` is one, an iterable of them, or a folder.
    Through `set_params`, `unknown`, `max_distance` and `cache` take effect at once, and the other
    settings at the next `fit`.

    Args:
        model: 'fast', 'accurate', hf://owner/model, a folder of such files, a run folder, a model
            file, or a learner.
        head: 'means' (whitened class means), 'logistic', the 'model's own, or an object from
            `scone_tf.heads`. 'auto' weighs several views of a public ViT's blocks, by the shots and
            the examples. For other public weights it is 'means', and otherwise the model's own.
        pooling: 'auto' uses more of a public ViT than its class token. 'model' does not.
        classes: Names of classes that need no examples, or a mapping from names to descriptions.
            It takes 'accurate' in place of the default model, and so does `phrase`.
        phrase: What the images show, with {} for the class, as in 'a satellite photo of {}'.
        unknown: Answer 'unknown' for an image that is far from every class.
        max_distance: How far that is; by default what the examples suggest. Implies `unknown`.
        reading: What to do to the images' pixels. By default the model's records and the first
            examples decide.
        cache: A folder in which to keep the features of files, so that none is embedded twice.
        precision: 'float32', 'bfloat16' or 'int8'. 'auto' takes int8 for the default head on a
            CPU. A CPU that lacks bfloat16 uses float32 in its place.
        tune: Also tune the model on the examples, and keep that if held-out examples favour it.
            True takes the method that suits the model. The names are 'dipa', 'tsa', 'url',
            'ln_tune' and 'pmf'.
        tune_minutes: The time for that. With too little, it takes fewer steps or refuses.
    """

    def __init__(
        self,
        model: Any = Options.model,
        *,
        head: Any = Options.head,
        pooling: str = Options.pooling,
        classes: Any = Options.classes,
        phrase: str = Options.phrase,
        unknown: bool = Options.unknown,
        max_distance: float | None = Options.max_distance,
        reading: Reading | None = Options.reading,
        cache: Any = None,
        precision: str = Options.precision,
        tune: bool | str = Options.tune,
        tune_minutes: float = Options.tune_minutes,
    ) -> None:
        self.model, self.head, self.pooling = model, head, pooling
        self.classes, self.phrase = classes, phrase
        self.unknown, self.max_distance, self.reading = unknown, max_distance, reading
        self.cache, self.precision = cache, precision
        self.tune, self.tune_minutes = tune, tune_minutes
        self._fitted: Fitted | None = None
        self._opened: dict[tuple, tuple[Encoder, Head]] = {}

    def fit(self, images: Any = None, labels: Any = None, groups: Any = None) -> Self:
        """Learns from images and their labels, from a folder of class folders, or from a table.

        Args:
            images: With `classes`, there need be none.
            groups: One for each image. The images of a group are left out together in `report_`.
        """
        settings = self._options()
        if images is None and not settings.classes:
            raise InputError("There is nothing to learn from. Give examples, or set `classes`.")
        items = [] if images is None else inputs.labelled(images, labels, groups=groups)
        inputs.check_two_classes(items, images, settings)
        encoder, head = self._open(settings)
        encoder = encoder.with_cache(cache.opened(self.cache))
        self._fitted = learning.learn(settings, encoder, head, items, is_lenient=labels is None)
        return self

    def partial_fit(
        self, images: Any, labels: Any = None, classes: Any = None, groups: Any = None
    ) -> Self:
        """Adds examples, of old or new classes. The result is that of one `fit` on all of them.

        Args:
            classes: scikit-learn passes it. It is not needed, since a class may come at any time.
            groups: As for `fit`.
        """
        if self._fitted is None:
            return self.fit(images, labels, groups)
        items = inputs.labelled(images, labels, self.report_.classes, groups)
        self._fitted = learning.extended(self._current(), items, is_lenient=labels is None)
        return self

    def relabel(self, images: Any, labels: Any = None) -> Self:
        """As `partial_fit`, but an image that is an example already only gets the new label."""
        items = inputs.labelled(images, labels, self.report_.classes)
        self._fitted = learning.relabelled(self._current(), items, is_lenient=labels is None)
        return self

    def remove(self, images: Any) -> Self:
        """Forgets examples. They are known by their content, or by their path if that is gone."""
        self._fitted = learning.removed(self._current(), list(inputs.unlabelled(images)))
        return self

    def predict(self, images: Any) -> np.ndarray:
        """Each image's label, [count]. That of a blank image is None."""
        labels = [prediction.label for prediction in self._readable(inputs.unlabelled(images))]
        are_classes = not self._options().rejects and None not in labels
        return np.array(labels, self.classes_.dtype if are_classes else object)

    def predict_proba(self, images: Any) -> np.ndarray:
        """float32 [count, way], in the order of `classes_`. A blank image's are all equal."""
        way = len(self.classes_)
        found = [each.probabilities for each in self._readable(inputs.unlabelled(images))]
        rows = [np.full(way, 1 / way) if row is None else row for row in found]
        return np.array(rows, np.float32).reshape(-1, way)

    def score(self, images: Any, labels: Any = None, sample_weight: Any = None) -> float:
        """The accuracy, from 0 to 1, on a person's labels among what `fit` could take.

        Of a dataset with splits, it takes those that `fit` does not learn from.
        """
        items = inputs.labelled(images, labels, self.report_.classes)
        items = learning.held_out(items) or items
        truths = [item for item in items if item.is_example and item.labelled_by == PERSON]
        if not truths:
            raise InputError(
                f"No label in {os.fspath(images)} is a person's, and the model's own guesses prove "
                "nothing. Check a random sample of them with `scone audit`."
            )
        if guesses := sum(item.label is not None and item.labelled_by != PERSON for item in items):
            log.warning(
                "Only a person's labels are scored, and not the model's %s.", f"{guesses:,}"
            )
        found = self._readable(truths)
        is_right = [each.label == item.label for each, item in zip(found, truths, strict=True)]
        return float(np.average(is_right, weights=sample_weight))

    def stream(self, images: Any, top_k: int = 1) -> Iterator[Prediction]:
        """Yields each image's result in order, in bounded memory, and past unreadable images."""
        check_integer("top_k", top_k)
        self._current().check_takes_any_few("`stream` takes a few at a time. Use `predict`")
        return (prediction for _, prediction in self._predictions(inputs.unlabelled(images), top_k))

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted."""
        return np.array(self.report_.classes)

    @property
    def report_(self) -> Report:
        """What the classifier's own examples say about it."""
        return self._learnt().report

    def save(self, path: str | os.PathLike) -> None:
        """Writes one file that holds the model too. `load` embeds nothing again."""
        fitted, path = self._current(), files.user_path(path, "`path`")
        files.check_output_file(path, "`path`")
        saving.write(path, fitted)

    @classmethod
    def load(cls, path: str | os.PathLike) -> Self:
        """Opens a file that `save` wrote. It runs no code from the file."""
        fitted = saving.read(files.user_path(path, "`path`"))
        classifier = cls(**vars(fitted.options))
        classifier._adopt(fitted)
        return classifier

    def export(self, path: str | os.PathLike, format: str | None = None) -> None:
        """Writes a 'savedmodel' folder or a 'litert' file; by default the latter for *.tflite."""
        self._current().export(files.user_path(path, "`path`"), format)

    def __getstate__(self) -> dict[str, Any]:
        """What it has learnt pickles, and is deep-copied, as the bytes of a saved classifier."""
        state: dict[str, Any] = self.__dict__ | {"_opened": {}}
        if self._fitted:
            with tempfile.TemporaryDirectory() as folder:
                saving.write(path := Path(folder, "classifier"), self._fitted, is_for_sharing=False)
                state["_fitted"] = path.read_bytes()
            # The file holds these objects already.
            for name, fitted_with in vars(self._fitted.options).items():
                if isinstance(fitted_with, Part) and state[name] is fitted_with:
                    del state[name]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if state["_fitted"]:
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "classifier")).write_bytes(state["_fitted"])
                fitted = saving.read(path, is_for_sharing=False)
            self.__dict__.update(vars(fitted.options) | state)
            self._adopt(fitted)

    def __sklearn_clone__(self) -> Self:
        """Fitting changes neither a learner nor a head, so clones can share the opened model."""
        clone = type(self)(**self.get_params(deep=False))
        clone._opened = self._opened
        return clone

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def _options(self) -> Options:
        return Options(
            **{field.name: getattr(self, field.name) for field in dataclasses.fields(Options)}
        )

    def _learnt(self) -> Fitted:
        if self._fitted is None:
            raise NotFittedError("The classifier has no examples. Call `fit` or `load` first.")
        return self._fitted

    def _current(self) -> Fitted:
        """What it has learnt, under the settings that take effect at once."""
        fitted = self._learnt().with_options(**{x: getattr(self, x) for x in options.OF_UNKNOWN})
        encoder = fitted.encoder.with_cache(cache.opened(self.cache))
        return dataclasses.replace(fitted, encoder=encoder)

    def _adopt(self, fitted: Fitted) -> None:
        """So a further `fit` needs neither the hub nor the run."""
        self._fitted = fitted
        self._opened = {_model_key(fitted.options): (fitted.encoder, fitted.scorer.head)}

    def _open(self, settings: Options) -> tuple[Encoder, Head]:
        if isinstance(settings.model, Part):
            return learning.open_model(settings)  # It may have trained on.
        key = _model_key(settings)
        if key not in self._opened:
            opened = learning.open_model(settings)
            self._opened.clear()
            self._opened[key] = opened
        return self._opened[key]

    def _predictions(
        self, items: Iterable[Item], top_k: int = 1
    ) -> Iterator[tuple[str, Prediction]]:
        """Yields what to call each image, and its result."""
        notes = Summary()
        results = self._current().predictor().predict(items, top_k)
        for position, (item, found, _) in enumerate(results):
            name = inputs.describe(item, position)
            notes.add(name, found.notes)
            if found.label is NO_CLASS:
                found = dataclasses.replace(found, label=UNKNOWN)
            yield name, found
        notes.close()

    def _readable(self, items: Iterable[Item]) -> Iterator[Prediction]:
        for name, prediction in self._predictions(items):
            if prediction.error:
                raise InputError(
                    f"Cannot read {name}: {prediction.error}. `stream` goes on past such images."
                )
            yield prediction


def _model_key(settings: Options) -> tuple:
    """Equal while the model need not be opened again."""
    names = (*options.OF_FEATURES, "precision", "tune", "needs_names")
    return tuple(getattr(settings, name) for name in names)
