"""The classifier that `predict` and `export` use, in scikit-learn's style."""

import collections
import dataclasses
import functools
import inspect
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from scone_tf.core.errors import InputError, check_choice, check_integer
from scone_tf.core.parts import Part
from scone_tf.core.reading import Reading
from scone_tf.encoding import cache
from scone_tf.heads.base import Head
from scone_tf.labelling import (
    classifier_file,
    defaults,
    exporting,
    fitted,
    folders,
    given,
    inputs,
    pixels,
    settings,
    support,
    tuners,
    tuning,
)
from scone_tf.labelling.extraction import Extractor
from scone_tf.labelling.features import Featurizer
from scone_tf.labelling.labelling import Job
from scone_tf.labelling.prediction import UNKNOWN, Prediction, decided
from scone_tf.labelling.trust import Report
from scone_tf.learners.tuning import TuningLearner
from scone_tf.system import files


class NotFittedError(InputError, AttributeError):
    """The classifier has no examples yet."""


class FewShotClassifier:
    """Labels images from a few examples of each class.

        classifier = FewShotClassifier().fit("examples/")
        labels = classifier.predict("photos/")

    An image is a path, a file's bytes, a PIL image, or an RGB array [height, width, channels] of
    integers from 0 to 255 or floats from 0 to 1. `images` is one, an iterable of them, or a folder.

    Args:
        model: 'fast', 'accurate', hf://owner/model, a folder of such files, a run folder, a model
            file, or a learner.
        head: 'means' (whitened class means), 'logistic', the 'model's own, or an object from
            `scone_tf.heads`. 'auto' weighs several views of a public ViT's blocks, by the shots and
            the examples. For other public weights it is 'means', and otherwise the model's own.
        pooling: 'auto' uses more of a public ViT than its class token. 'model' does not.
        unknown: Answer 'unknown' for an image that is far from every class.
        max_distance: How far that is; by default what the examples suggest. Implies `unknown`.
        reading: What to do to the images' pixels. By default the first examples decide.
        cache: A folder in which to keep the features of files, so that none is embedded twice.
        precision: 'float32', or 'bfloat16', which is faster on the CPUs that have it. 'auto' takes
            that for the default head on such a CPU. A saved classifier keeps its precision.
        tune: Also tune the model on the examples, and keep that if held-out examples favour it.
            True takes the method that suits the model. The names are 'dipa', 'tsa', 'url',
            'ln_tune' and 'pmf'.
        tune_minutes: The time for that. With too little, it takes fewer steps or refuses.
    """

    def __init__(
        self,
        model: Any = settings.DEFAULT_MODEL,
        *,
        head: Any = "auto",
        pooling: str = "auto",
        unknown: bool = False,
        max_distance: float | None = None,
        reading: Reading | None = None,
        cache: Any = None,
        precision: str = "auto",
        tune: bool | str = False,
        tune_minutes: float = settings.TUNE_MINUTES,
    ) -> None:
        self.model, self.head, self.pooling = model, head, pooling
        self.unknown, self.max_distance, self.reading = unknown, max_distance, reading
        self.cache, self.precision = cache, precision
        self.tune, self.tune_minutes = tune, tune_minutes
        self._fitted: fitted.Fitted | None = None
        self._opened: dict[tuple | None, Featurizer] = {}

    def fit(self, images: Any, labels: Any = None) -> Self:
        """Learns from images and their labels, from a folder of class folders, or from a table."""
        return self._learn(None, images, labels)

    def partial_fit(self, images: Any, labels: Any = None) -> Self:
        """Adds examples, of old or new classes. The result is that of one `fit` on all of them."""
        return self._learn(self._fitted, images, labels)

    def relabel(self, images: Any, labels: Any = None) -> Self:
        """As `partial_fit`, but an image that is an example already only gets the new label."""
        return self._learn(self._state, images, labels, replace=True)

    def remove(self, images: Any) -> Self:
        """Forgets examples. They are known by their content, or by their path if that is gone."""
        state, sources = self._state, list(inputs.as_sources(images))
        wanted = support.identified(state.reader, sources, cache.opened(self.cache))
        matches = _matches(state.support, wanted)
        for position, found in enumerate(matches):
            if not found:
                name = inputs.describe(sources[position], position)
                raise InputError(f"{name} is not one of the examples. Leave it out.")
        rest = state.support.without(position for found in matches for position in found)
        return self._refit(state.featurizer, state.reader, state.decision.head, rest)

    def predict(self, images: Any) -> np.ndarray:
        """Each image's label, [count]."""
        labels = [prediction.label for prediction in self._readable(images)]
        return np.array(labels, self.classes_.dtype if self._limit() is None else object)

    def predict_proba(self, images: Any) -> np.ndarray:
        """float32 [count, way], in the order of `classes_`."""
        rows = [prediction.probabilities for prediction in self._readable(images)]
        return np.array(rows, np.float32).reshape(-1, len(self.classes_))

    def score(self, images: Any, labels: Any = None) -> float:
        """The accuracy, from 0 to 1, on what `fit` could take."""
        sources, names = inputs.listed(images, labels, self._state.classes)
        return float(np.mean(self.predict(sources).astype(object) == np.array(names, object)))

    def stream(self, images: Any, top_k: int = 1) -> Iterator[Prediction]:
        """Yields each image's result in order, in bounded memory, and past unreadable images."""
        check_integer("top_k", top_k)
        self._refuse_transductive("`stream` takes a few at a time. Use `predict`")
        return (prediction for prediction, _ in predictions(self, images, top_k))

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted."""
        return np.array(self._state.classes)

    @property
    def report_(self) -> Report:
        """How far to trust the classifier, by its own examples."""
        return self._state.report

    def save(self, path: str | os.PathLike) -> None:
        """Writes one file that holds the model too. `load` embeds nothing again."""
        state, path = self._state, Path(path).expanduser()
        files.check_output_file(path, "`path`")
        stored = self._settings()
        # The file holds a learner and a head anyway, so None can stand for either object.
        stored["model"] = None if isinstance(self.model, Part) else os.fspath(self.model)
        stored["head"] = None if isinstance(self.head, Part) else self.head
        stored["reading"] = dataclasses.asdict(self.reading) if self.reading else None
        classifier_file.write(path, state, stored)

    @classmethod
    def load(cls, path: str | os.PathLike) -> Self:
        """Opens a file that `save` wrote. It runs no code from the file."""
        path = Path(path).expanduser()
        state, stored = classifier_file.read(path)
        with files.fields_of(path):
            stored["model"] = stored["model"] or state.featurizer.learner
            stored["head"] = stored["head"] or state.decision.head
            if stored.get("reading"):
                stored["reading"] = Reading(**stored["reading"])
            settings.check(**stored)
            classifier = cls(**stored)
        classifier._fitted = state
        classifier._opened = {classifier._model_key(): state.featurizer}
        return classifier

    def export(self, path: str | os.PathLike, format: str | None = None) -> None:
        """Writes a 'savedmodel' folder or a 'litert' file; by default the latter for *.tflite."""
        state, limit, path = self._state, self._limit(), Path(path).expanduser().resolve()
        self._refuse_transductive("an export takes any few. Choose another head")
        is_litert = settings.export_format(path, format) == "litert"
        exporter = exporting.Exporter(state, limit)
        (exporter.write_litert if is_litert else exporter.write_saved_model)(path)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments by name, as scikit-learn expects them."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **parameters: Any) -> Self:
        """`unknown`, `max_distance` and `cache` take effect at once, others at the next `fit`."""
        for name in parameters:
            check_choice("parameter", name, self.get_params())
        vars(self).update(parameters)
        return self

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self.get_params().items())
        return f"{type(self).__name__}({listed})"

    def __getstate__(self) -> dict[str, Any] | bytes:
        """A fitted classifier pickles, and is deep-copied, as the bytes of `save`."""
        if self._fitted is None:
            return vars(self) | {"_opened": {}}
        with tempfile.TemporaryDirectory() as folder:
            self.save(Path(folder, "classifier"))
            return Path(folder, "classifier").read_bytes()

    def __setstate__(self, state: dict[str, Any] | bytes) -> None:
        if isinstance(state, bytes):
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "classifier").write_bytes(state)
                state = vars(self.load(Path(folder, "classifier")))
        vars(self).update(state)

    def __sklearn_clone__(self) -> Self:
        """Fitting changes neither a learner nor a head, so clones can share the opened model."""
        clone = type(self)(**self.get_params())
        clone._opened = self._opened
        return clone

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils  # Only scikit-learn calls this, so it is installed.

        return utils.Tags("classifier", utils.TargetTags(True), None, utils.ClassifierTags())

    @property
    def _state(self) -> fitted.Fitted:
        if self._fitted is None:
            raise NotFittedError("The classifier has no examples. Call `fit` or `load` first.")
        return self._fitted

    def _settings(self) -> dict[str, Any]:
        """The parameters that affect results."""
        return {name: value for name, value in self.get_params().items() if name != "cache"}

    def _learn(
        self, old: fitted.Fitted | None, images: Any, labels: Any, replace: bool = False
    ) -> Self:
        settings.check(**self._settings())
        store, lenient, by_person, of_no_class = cache.opened(self.cache), labels is None, None, []
        if lenient and isinstance(images, str | os.PathLike) and folders.is_table(images):
            images = given.read(images, alone=old is None)
        if isinstance(images, given.Given):
            by_person, of_no_class = images.by_person, images.of_no_class
            images, labels = images.paths, images.names
        sources: list[Any] = []
        names: list[Any] = []
        if old is None or by_person != []:  # A table may have no row of a person's.
            sources, names = inputs.listed(images, labels, old.support.names if old else ())
        self._check_names(names)
        if old:
            featurizer, reader, head = old.featurizer, old.reader, old.decision.head
        else:
            featurizer = self._featurizer()
            learner = featurizer.learner
            reading = pixels.settled(self.reading, sources, learner.origin)
            reader = pixels.PixelReader(learner.preprocessing, reading)
            head = learner.head if self.tune else defaults.choose_head(learner, self.head)
        new = support.offer(reader, sources, names, store, lenient, by_person)
        kept = old.support if old else None
        if kept and replace:
            outdated = [*new.examples, *support.identified(reader, of_no_class, store)]
            kept = kept.without(i for found in _matches(kept, outdated) for i in found)
        return self._refit(featurizer, reader, head, kept, new)

    def _refit(
        self,
        featurizer: Featurizer,
        reader: pixels.PixelReader,
        head: Head,
        kept: support.Support | None,
        new: support.Offered | None = None,
    ) -> Self:
        new = new or support.Offered([], [])
        way = len({each.name for each in (*(kept.examples if kept else ()), *new.examples)})
        if way < 2:
            raise InputError("That would leave fewer than two classes. Keep examples of two.")
        fitted.check_way(featurizer, head, way)
        if self.tune and isinstance(featurizer.learner, TuningLearner):
            tuners.check_memory(
                featurizer.learner, len(new.examples) + (len(kept.examples) if kept else 0)
            )
            read = support.with_pixels(reader, kept, new)
            self._fitted = tuning.fit(featurizer, reader, *read, self.tune_minutes)
            return self
        examples = support.extended(featurizer, reader, cache.opened(self.cache), kept, new)
        self._fitted = fitted.fit(featurizer, reader, examples, head)
        return self

    def _model_key(self) -> tuple | None:
        """Equal while the model need not be opened again. A learner may have trained on."""
        if isinstance(self.model, Part):
            return None
        features = defaults.features_wanted(self.pooling, self.head)
        return os.fspath(self.model), features, self.precision, self.tune and (self.tune, self.head)

    def _featurizer(self) -> Featurizer:
        key = self._model_key()
        if key is None or key not in self._opened:
            featurizer = defaults.open_featurizer(
                self.model, self.pooling, self.head, self.precision, self.tune
            )
            self._opened.clear()
            self._opened[key] = featurizer
        return self._opened[key]

    def _refuse_transductive(self, reason: str) -> None:
        if (head := self._state.decision.head).transductive:
            raise InputError(
                f"{head.title} is transductive: it needs all images at once, but {reason}."
            )

    def _check_names(self, names: list[Any]) -> None:
        if (self.unknown or self.max_distance is not None) and UNKNOWN in names:
            raise InputError(
                f"{UNKNOWN!r} is the answer for no class, and also a class. Rename it."
            )

    def _limit(self) -> float | None:
        settings.check(**self._settings())
        self._check_names(self._state.classes)
        if self.max_distance is None and self.unknown:
            return self.report_.max_distance
        return self.max_distance

    def _readable(self, images: Any) -> Iterator[Prediction]:
        sources = inputs.as_sources(images)
        for position, (prediction, _) in enumerate(predictions(self, sources)):
            if prediction.error:
                source = sources[position] if isinstance(sources, list | tuple) else None
                raise InputError(
                    f"Cannot read {inputs.describe(source, position)}: {prediction.error}. "
                    "`stream` goes on past such images."
                )
            yield prediction


def _matches(known: support.Support, wanted: Sequence[support.Example]) -> list[list[int]]:
    """For each wanted image, the positions of the examples that are the same."""
    positions = collections.defaultdict(list)
    for position, example in enumerate(known.examples):
        positions["content", example.digest].append(position)
        positions["path", example.path and os.path.abspath(example.path)].append(position)
    found = []
    for each in wanted:
        if each.digest:
            found.append(positions["content", each.digest])
        else:
            found.append(positions["path", os.path.abspath(each.path)] if each.path else [])
    return found


# The functions below are for this package's commands, and so are no methods.


def state_of(classifier: FewShotClassifier) -> fitted.Fitted:
    return classifier._state


def from_state(state: fitted.Fitted, **parameters: Any) -> FewShotClassifier:
    classifier = FewShotClassifier(**parameters)
    classifier._fitted = state
    return classifier


def extractor_of(classifier: FewShotClassifier) -> Extractor:
    state, store = classifier._state, cache.opened(classifier.cache)
    return Extractor(state.featurizer, state.reader, state.support.encoder, store)


def job_of(classifier: FewShotClassifier, of_no_class: Sequence[Path]) -> Job:
    state, rejects = classifier._state, classifier._limit() is not None
    others = support.identified(state.reader, of_no_class, cache.opened(classifier.cache))
    predict = functools.partial(predictions, classifier)
    return Job(state.report, state.support.examples, state.reader.reading, rejects, predict, others)


def predictions(
    classifier: FewShotClassifier, images: Any, top_k: int = 1
) -> Iterator[tuple[Prediction, str | None]]:
    """Each image's result and its file's digest, in order.

    A transductive head sees all images before the first result.
    """
    state, limit = classifier._state, classifier._limit()
    classes, groups = state.classes, extractor_of(classifier).each(inputs.as_sources(images))
    if state.decision.head.transductive:
        groups = iter([[each for group in groups for each in group]])
    for group in groups:
        if features := [each.features for each in group if each.features is not None]:
            outputs = state.decision(np.stack(features))
            results = zip(*(output.numpy() for output in outputs), strict=True)
        for each in group:
            if each.features is None:
                yield Prediction(error=each.error), each.digest
            else:
                probabilities, distance = next(results)
                yield decided(classes, probabilities, distance, limit, top_k), each.digest
