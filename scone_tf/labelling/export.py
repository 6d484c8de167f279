"""Writes a fitted classifier as a SavedModel or a LiteRT file, which run without this package."""

import dataclasses
import json
import math
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.reading import WHOLE_FRAMINGS
from scone_tf.data import resizing
from scone_tf.encoding.encoder import Encoder
from scone_tf.images import windows
from scone_tf.items.item import UNKNOWN
from scone_tf.labelling import output
from scone_tf.labelling.scorer import Scorer
from scone_tf.labelling.serving import litert_metadata, pictures
from scone_tf.system import interrupts, runtime
from scone_tf.system.console import log

_LITERT_OUTPUTS = {
    "probabilities": "Of each class. All are 0 for a blank picture, which gets no label.",
    "distance": "The cosine distance to the nearest class's mean.",
}


def write(encoder: Encoder, scorer: Scorer, path: Path, form: str, labels_blank: bool) -> None:
    """Writes a 'savedmodel' folder or a 'litert' file.

    Args:
        labels_blank: Whether a blank picture gets a label, since a class consists of such.
    """
    exporter = _Exporter(encoder, scorer, labels_blank)
    if form == "litert":
        exporter.write_litert(path)
    else:
        exporter.write_saved_model(path)


class _Exporter:
    """Traces the path from an image to its label, for either format."""

    def __init__(self, encoder: Encoder, scorer: Scorer, labels_blank: bool) -> None:
        self._encoder, self._scorer, self._labels_blank = encoder, scorer, labels_blank
        self._preprocessing, self._reading = encoder.learner.preprocessing, encoder.reading
        self._names = [str(name) for name in scorer.classes]
        self._window = pictures.only_window(self._reading)
        self._reading_json = json.dumps(dataclasses.asdict(self._reading))

    def write_saved_model(self, path: Path) -> None:
        root = self._module()
        offered = ["pixels", "names", "class_names", "reading"]
        if self._window:
            offered.append("samples")
        signatures = {name: getattr(root, name) for name in offered}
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

    def _module(self) -> tf.Module:
        """A function for each signature. All of them share one trace of the network."""
        reading, size = self._reading, self._preprocessing.image_size
        names = [name.encode("utf-8", "backslashreplace") for name in self._names]
        framed = tf.TensorSpec([size, size, 3], tf.uint8), tf.TensorSpec([], tf.bool)

        @tf.function(autograph=False)
        def label(pixels: Tensor, is_blank: Tensor) -> dict[str, Tensor]:
            probabilities, distance, is_unknown = self._decide(self._encoder, pixels, is_blank)
            best = tf.gather(names, tf.argmax(probabilities, 1))
            return {
                "label": tf.where(is_blank, b"", tf.where(is_unknown, UNKNOWN, best)),
                "score": tf.reduce_max(probabilities, 1),
                "distance": distance,
                "probabilities": probabilities,
            }

        def signature(spec: tf.TensorSpec, read: Callable[[Tensor], Tensor]) -> object:
            def frame(source: Tensor) -> tuple[Tensor, Tensor]:
                picture = read(source)
                resized = resizing.resize(picture[None], self._preprocessing, None, reading.framing)
                pixels = resizing.model_pixels(resized, self._preprocessing, bool(reading.invert))
                return pixels, self._gets_no_label(picture) | self._gets_no_label(pixels)

            def serve(batch: Tensor) -> dict[str, Tensor]:
                return label(*tf.map_fn(frame, batch, fn_output_signature=framed))

            return tf.function(serve, [spec], autograph=False)

        root, dct_method = tf.Module(), resizing.dct_method(self._preprocessing)
        root.files = signature(
            tf.TensorSpec([None], tf.string, "files"),
            lambda encoded: pictures.decode(encoded, reading, dct_method),
        )
        images = [None, None, None, 3]
        root.pixels = signature(tf.TensorSpec(images, tf.uint8, "pixels"), pictures.shrunk)
        if window := self._window:
            root.samples = signature(
                tf.TensorSpec(images, tf.float32, "samples"),
                lambda samples: pictures.shrunk(pictures.to_levels(samples, *window)),
            )
        root.class_names = tf.function(
            lambda: {"class_names": tf.constant(names)}, [], autograph=False
        )
        root.reading = tf.function(
            lambda: {"reading": tf.constant([self._reading_json])}, [], autograph=False
        )
        # TensorFlow Serving's REST API cannot call a signature that has no input.
        root.names = tf.function(
            lambda index: {"name": tf.gather(names, index)},
            [tf.TensorSpec([None], tf.int32, "index")],
            autograph=False,
        )
        # A `tf.Module` does not see Keras's variables.
        root.weights = list(root.pixels.get_concrete_function().variables)
        return root

    def write_litert(self, path: Path) -> None:
        preprocessing, window = self._preprocessing, self._window
        fit, side = self._fit()
        rejects = self._scorer.limit < math.inf

        def serve(encoder: Encoder, image: Tensor) -> dict[str, Tensor]:
            image = pictures.to_levels(image, *window) if window else tf.cast(image, tf.float32)
            pixels = resizing.model_pixels(image[0], preprocessing, bool(self._reading.invert))
            is_blank = self._gets_no_label(pixels)[None]
            probabilities, distance, is_unknown = self._decide(encoder, pixels[None], is_blank)
            if rejects:  # An app takes the highest column, so that must be the answer.
                unknown = tf.cast(is_unknown & ~is_blank, tf.float32)[:, None]
                probabilities = tf.concat([probabilities * (1 - unknown), unknown], 1)
            return {"probabilities": probabilities, "distance": distance[:, None]}

        # An app stretches a photo to the input's shape. Where that would be wrong, the input has
        # another name and is not declared an image, so that such an app fails.
        name = "samples" if window else "pixels"
        name = {"squash": name, "pad": f"padded_{name}", "crop": f"cropped_{name}"}[fit]
        spec = tf.TensorSpec([1, side, side, 3], tf.float32 if window else tf.uint8, name)
        instructions = f"{', '.join(self._callers_steps(fit, side))}."
        content = litert_metadata.with_metadata(
            self._encoder.to_litert(serve, spec),
            instructions,
            is_image=name == "pixels",
            outputs=_LITERT_OUTPUTS,
            labels=[*self._names, UNKNOWN] if rejects else self._names,
            reading=self._reading_json,
        )
        with output.whole_file(path) as partial:
            partial.write_bytes(content)
        log.info("The LiteRT file takes `%s`. %s", name, instructions)

    def _fit(self) -> tuple[str, int]:
        """The framing by which a caller makes a picture the LiteRT file's square, and its side."""
        framing, preprocessing = self._reading.framing, self._preprocessing
        if framing in WHOLE_FRAMINGS:
            return str(framing), preprocessing.image_size
        if preprocessing.resize == "shorter_side":
            return "crop", preprocessing.image_size
        return "squash", preprocessing.resized_size

    def _callers_steps(self, fit: str, side: int) -> list[str]:
        """How a file becomes the LiteRT file's input."""
        reading, preprocessing = self._reading, self._preprocessing
        steps = ["Turn the picture upright"]
        if reading.page:
            steps.append(f"take page {reading.page}")
        if reading.bands:
            steps.append(f"take the bands {','.join(map(str, reading.bands))}")
        if self._window:
            steps.append(f"keep its values (the window is {windows.describe(self._window)})")
        elif reading.task_windows or reading.window == "image":
            steps.append(f"apply the window that {litert_metadata.READING_FILE} describes")
        square = f"{side} x {side} RGB"
        how = {
            "squash": f"stretch all of it to {square}",
            "pad": f"fit it into the middle of {square} on its mean colour",
            "crop": f"resize its shorter side to {preprocessing.resized_size}, and cut out the "
            f"central {square}",
        }
        is_antialiased = reading.framing in WHOLE_FRAMINGS or not preprocessing.is_upstream
        smoothing = "with" if is_antialiased else "without"
        return [*steps, f"{how[fit]} ({preprocessing.interpolation}, {smoothing} antialiasing)"]

    def _gets_no_label(self, image: Tensor) -> Tensor:
        return tf.constant(False) if self._labels_blank else pictures.is_blank(image)

    def _decide(self, encoder: Encoder, pixels: Tensor, is_blank: Tensor) -> tuple[Tensor, ...]:
        """As `Scorer.decide`, for uint8 [count, size, size, 3]. Blank ones get no probability."""
        probabilities, distance, is_unknown = self._scorer.decide(encoder.features(pixels))
        return probabilities * tf.cast(~is_blank, tf.float32)[:, None], distance, is_unknown
