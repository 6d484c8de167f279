"""The classifier that `predict` and `export` use, in scikit-learn's style."""

import inspect
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from scone_tf.core.errors import InputError, check_choice, check_integer
from scone_tf.data.intake import UnreadableImage
from scone_tf.inference import exporting, fitted, inputs, settings, support
from scone_tf.inference.features import Featurizer, batches
from scone_tf.inference.prediction import UNKNOWN, Prediction
from scone_tf.inference.trust import Report
from scone_tf.system import files


class NotFittedError(InputError, AttributeError):
    """The classifier has no examples yet."""


class FewShotClassifier:
    """Labels images from a few examples of each class.

    An image is a path, a file's bytes, a PIL image, or an RGB array [height, width, channels] of
    integers from 0 to 255 or floats from 0 to 1. `images` is one, an iterable of them, or a folder.

    Args:
        model: hf://owner/model, a folder of such files, a run folder, or a checkpoint.
        head: 'means' (whitened class means), 'logistic', or the 'model's own. 'auto' takes class
            means for public weights, and the model's own for one that was trained here.
        pooling: 'auto' adds the central patches to a public ViT's class token. 'model' does not.
        unknown: Answer 'unknown' for an image that is far from every class.
        max_distance: How far that is; by default what the examples suggest. Implies `unknown`.
    """

    def __init__(
        self,
        model: str | os.PathLike = settings.DEFAULT_MODEL,
        *,
        head: str = "auto",
        pooling: str = "auto",
        unknown: bool = False,
        max_distance: float | None = None,
    ) -> None:
        self.model, self.head, self.pooling = model, head, pooling
        self.unknown, self.max_distance = unknown, max_distance
        self._fitted: fitted.Fitted | None = None
        self._opened: dict[tuple[str, str], Featurizer] = {}

    def fit(self, images: Any, labels: Any = None) -> Self:
        """Learns from images and their labels, or from a folder that has a folder per class."""
        return self._learn(None, images, labels)

    def partial_fit(self, images: Any, labels: Any = None) -> Self:
        """Adds examples, of old or new classes. The result is that of one `fit` on all of them."""
        return self._learn(self._fitted, images, labels)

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
        state, limit, classes = self._state, self._limit(), self._state.classes
        featurizer, size = state.featurizer, state.featurizer.batch_size
        for batch in batches(featurizer.reader.each(inputs.as_sources(images), 2 * size), size):
            if pixels := [each for each in batch if not isinstance(each, UnreadableImage)]:
                outputs = state.decision(featurizer.embed(pixels, state.support.condition))
                results = zip(*(output.numpy() for output in outputs), strict=True)
            for each in batch:
                if isinstance(each, UnreadableImage):
                    yield Prediction(error=str(each))
                    continue
                probabilities, distance = next(results)
                order = np.argsort(-probabilities, kind="stable")[:top_k]
                top = tuple((classes[i], float(probabilities[i])) for i in order)
                label = UNKNOWN if limit is not None and distance > limit else top[0][0]
                yield Prediction(label, top[0][1], float(distance), top, probabilities)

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
        fitted.write(path, state, self.get_params() | {"model": os.fspath(self.model)})

    @classmethod
    def load(cls, path: str | os.PathLike) -> Self:
        path = Path(path).expanduser()
        state, parameters = fitted.read(path)
        with files.fields_of(path):
            settings.check(**parameters)
            classifier = cls(**parameters)
        classifier._fitted = state
        classifier._opened = {(parameters["model"], classifier.pooling): state.featurizer}
        return classifier

    def export(self, path: str | os.PathLike, format: str | None = None) -> None:
        """Writes a 'savedmodel' folder or a 'litert' file; by default the latter for *.tflite."""
        state, limit, path = self._state, self._limit(), Path(path).expanduser().resolve()
        is_litert = settings.export_format(path, format) == "litert"
        learner = state.featurizer.fixed(state.support.condition)
        exporter = exporting.Exporter(learner, state.decision, state.classes, limit)
        (exporter.write_litert if is_litert else exporter.write_saved_model)(path)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **parameters: Any) -> Self:
        """`unknown` and `max_distance` take effect at once, and the others at the next `fit`."""
        for name in parameters:
            check_choice("parameter", name, self.get_params())
        vars(self).update(parameters)
        return self

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self.get_params().items())
        return f"{type(self).__name__}({listed})"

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

    def _learn(self, old: fitted.Fitted | None, images: Any, labels: Any) -> Self:
        settings.check(**self.get_params())
        sources, names = inputs.listed(images, labels, old.support.names if old else ())
        self._check_names(names)
        key = (os.fspath(self.model), self.pooling)
        if not old and key not in self._opened:
            self._opened = {key: fitted.open_model(*key)}
        featurizer = old.featurizer if old else self._opened[key]
        pixels, names = support.read(featurizer, sources, names, lenient=labels is None)
        examples = support.extended(featurizer, old.support if old else None, pixels, names)
        head = old.decision.head if old else fitted.choose_head(featurizer, self.head)
        self._fitted = fitted.fit(featurizer, examples, head)
        return self

    def _check_names(self, names: list[Any]) -> None:
        if (self.unknown or self.max_distance is not None) and UNKNOWN in names:
            raise InputError(
                f"{UNKNOWN!r} is the answer for no class, and also a class. Rename it."
            )

    def _limit(self) -> float | None:
        settings.check(**self.get_params())
        self._check_names(self._state.classes)
        if self.max_distance is None and self.unknown:
            return self.report_.max_distance
        return self.max_distance

    def _readable(self, images: Any) -> Iterator[Prediction]:
        sources = inputs.as_sources(images)
        for position, prediction in enumerate(self.stream(sources)):
            if prediction.error:
                source = sources[position] if isinstance(sources, list | tuple) else None
                raise InputError(
                    f"Cannot read {inputs.describe(source, position)}: {prediction.error}. "
                    "`stream` goes on past such images."
                )
            yield prediction
