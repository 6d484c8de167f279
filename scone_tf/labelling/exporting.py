"""Writes a fitted classifier as a SavedModel or a LiteRT file, which run without this package."""

import contextlib
import dataclasses
import io
import json
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.python.convert_phase import ConverterError  # Neither is public.

from scone_tf.backbones.embedding import Execution
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import InputError
from scone_tf.data import resizing
from scone_tf.images import windows
from scone_tf.labelling import serving
from scone_tf.labelling.fitted import Fitted
from scone_tf.labelling.pixels import model_pixels
from scone_tf.labelling.prediction import UNKNOWN
from scone_tf.system import files, interrupts, runtime
from scone_tf.system.console import log


def _keep_variables(root: tf.Module, function: Any) -> None:
    """A `tf.Module` does not see Keras's variables. It gets only those that the function reads."""
    root.weights = list(function.get_concrete_function().variables)


def _with_stated_side(content: bytes, side: int) -> bytearray:
    """Gives the input the shape [1, side, side, 3], and leaves it free to take any other.

    The converter states 1 for a free side, and apps resize their images to the stated shape.
    """
    edited = bytearray(content)
    graph = schema.Model.GetRootAs(edited).Subgraphs(0)
    graph.Tensors(graph.Inputs(0)).ShapeAsNumpy()[1:3] = side  # A view into `edited`.
    return edited


class Exporter:
    """Traces `embed` and the head. Images beyond `max_distance` get the label 'unknown'."""

    def __init__(self, fitted: Fitted, max_distance: float | None) -> None:
        self._learner, self._encoder = fitted.featurizer.learner, fitted.support.encoder
        self._decision, self._max_distance = fitted.decision, max_distance
        self._names = [str(name).encode("utf-8", "backslashreplace") for name in fitted.classes]
        self._preprocessing, self._reading = self._learner.preprocessing, fitted.reader.reading

    def write_saved_model(self, path: Path) -> None:
        settings, size = self._preprocessing, self._preprocessing.image_size

        def signature(name: str, spec: tf.TensorSpec, resize: Callable[[Tensor], Tensor]) -> object:
            def one(image: Tensor) -> Tensor:
                return model_pixels(resize(image), settings, self._reading)

            def serve(batch: Tensor) -> dict[str, Tensor]:
                each = tf.TensorSpec([size, size, 3], tf.uint8)
                return self._outputs(tf.map_fn(one, batch, fn_output_signature=each))

            return tf.function(
                serve, [tf.TensorSpec(spec.shape, spec.dtype, name)], autograph=False
            )

        def resize(image: Tensor) -> Tensor:
            return resizing.resize(image[None], settings, framing=self._reading.framing)

        root, dct_method = tf.Module(), resizing.dct_method(settings)
        root.files = signature(
            "files", tf.TensorSpec([None], tf.string),
            lambda encoded: resize(serving.decode(encoded, self._reading, dct_method)),
        )  # fmt: skip
        root.pixels = signature("pixels", tf.TensorSpec([None, None, None, 3], tf.uint8), resize)
        root.class_names = tf.function(
            lambda: {"class_names": tf.constant(self._names)}, [], autograph=False
        )
        root.reading = tf.function(self._described_reading, [], autograph=False)
        # TensorFlow Serving's REST API cannot call a signature that has no input.
        root.names = tf.function(
            lambda index: {"name": tf.gather(tf.constant(self._names), index)},
            [tf.TensorSpec([None], tf.int32, "index")],
            autograph=False,
        )
        offered = ("pixels", "names", "class_names", "reading")
        signatures = {name: getattr(root, name) for name in offered}
        if window := serving.only_window(self._reading):
            root.samples = signatures["samples"] = signature(
                "samples", tf.TensorSpec([None, None, None, 3], tf.float32),
                lambda samples: resize(serving.to_levels(samples, *window)),
            )  # fmt: skip
        _keep_variables(root, root.files)
        self._tell_callers_part("`pixels`")
        with (
            runtime.writing_to(path),
            tempfile.TemporaryDirectory(dir=path.parent, prefix=".export") as scratch,
        ):
            options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
            tf.saved_model.save(
                root, f"{scratch}/new", {"serving_default": root.files, **signatures}, options
            )
            with interrupts.deferred():
                if path.exists():
                    path.rename(f"{scratch}/old")
                os.rename(f"{scratch}/new", path)

    def write_litert(self, path: Path) -> None:
        def serve(pixels: Tensor) -> dict[str, Tensor]:
            settings = self._preprocessing
            image, framing = tf.cast(pixels, tf.float32), self._reading.framing
            resized = resizing.resize(image, settings, resizing.resample_by_products, framing)
            outputs = self._outputs(model_pixels(resized, settings, self._reading)[None])
            if self._callers_part():  # Only then, since some apps take the outputs by position.
                outputs |= self._described_reading()
            return outputs | {"class_names": tf.constant(self._names)}

        root = tf.Module()
        spec = tf.TensorSpec([1, None, None, 3], tf.uint8, "pixels")
        root.serve = tf.function(serve, [spec], autograph=False)
        _keep_variables(root, root.serve)
        converter = tf.lite.TFLiteConverter.from_concrete_functions(
            [root.serve.get_concrete_function()], root
        )
        with contextlib.redirect_stdout(io.StringIO()):
            try:
                content = converter.convert()
            except ConverterError as error:
                lacking = re.search(r"'tf\.(\w+)' op is neither", str(error))
                cause = f"it has no {lacking[1]}" if lacking else str(error).partition("\n")[0]
                raise InputError(
                    f"LiteRT cannot run this classifier: {cause}. Export a SavedModel, or choose "
                    "another head, such as 'means'."
                ) from None
        side = (
            self._preprocessing.image_size
            if self._reading.framing
            else self._preprocessing.resized_size
        )
        with files.atomic_write(path) as file:
            file.write(_with_stated_side(content, side))
        self._tell_callers_part("The LiteRT file")

    def _described_reading(self) -> dict[str, Tensor]:
        return {"reading": tf.constant([json.dumps(dataclasses.asdict(self._reading))])}

    def _callers_part(self) -> list[str]:
        """The steps of the classifier's `Reading` that come before 8-bit RGB pixels."""
        reading, steps = self._reading, []
        if reading.page:
            steps.append(f"take page {reading.page}")
        if reading.bands:
            steps.append(f"take the bands {','.join(map(str, reading.bands))}")
        if window := serving.only_window(reading):
            steps.append(f"map the values from {windows.describe(window)} onto 0 to 255")
        elif reading.task_windows or reading.window in ("image", "full"):
            steps.append("apply the window that the output `reading` describes")
        return steps

    def _tell_callers_part(self, subject: str) -> None:
        if steps := self._callers_part():
            log.info(
                "%s takes 8-bit RGB, so its caller must first %s.", subject, ", then ".join(steps)
            )

    def _outputs(self, pixels: Tensor) -> dict[str, Tensor]:
        execution = self._learner.embedder.execution
        self._learner.set_execution(Execution())  # Plain ops, whatever suits this machine.
        try:
            features = self._learner.embed(self._encoder, pixels)
        finally:
            self._learner.set_execution(execution)
        probabilities, distance = self._decision(features)
        best = tf.argmax(probabilities, 1, tf.int32)
        if self._max_distance is not None:
            best = tf.where(distance > self._max_distance, len(self._names), best)
        return {
            "label": tf.gather(tf.constant([*self._names, UNKNOWN.encode()]), best),
            "score": tf.reduce_max(probabilities, 1),
            "distance": distance,
            "probabilities": probabilities,
        }
