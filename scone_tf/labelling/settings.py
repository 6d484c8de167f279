"""A classifier's options and export formats. Commands check them before TensorFlow starts."""

import os
from pathlib import Path
from typing import Any

from scone_tf.core.errors import BadSetting, InputError, check_choice, check_number
from scone_tf.core.parts import Part
from scone_tf.core.reading import Reading
from scone_tf.system import files

DEFAULT_MODEL = "hf://facebook/dinov2-small"
# What each name stands for: public weights, and an image size in place of their own.
PRESETS = {"fast": (DEFAULT_MODEL, 140), "accurate": ("hf://facebook/dinov2-base", None)}
TUNERS = ("dipa", "tsa", "url", "ln_tune", "pmf")
TUNE_MINUTES = 5.0
PRECISIONS = ("auto", "float32", "bfloat16")
OF_FEATURES = ("model", "pooling", "head", "precision")  # The settings that decide them.
CLASSIFIER_FORMAT = 2
HEADS = ("auto", "means", "logistic", "model", "alpha_tim", "tim", "bd_cspn", "laplacian_shot")
POOLINGS = ("auto", "model")
EXPORT_FORMATS = ("savedmodel", "litert")
_SAVED_MODEL = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}


def check(
    model: Any,
    head: Any,
    pooling: Any,
    unknown: Any,
    max_distance: Any,
    reading: Any = None,
    precision: Any = "auto",
    tune: Any = False,
    tune_minutes: Any = TUNE_MINUTES,
) -> None:
    if not isinstance(model, str | os.PathLike | Part) or not model:
        raise BadSetting(
            f"`model` is {model!r}. Give a learner, a path, or an address like {DEFAULT_MODEL}."
        )
    if not isinstance(head, Part):
        check_choice("head", head, HEADS)
    if not isinstance(reading, Reading | None):
        raise BadSetting(f"`reading` is {reading!r}. Give a `scone_tf.data.Reading`.")
    check_choice("pooling", pooling, POOLINGS)
    check_choice("precision", precision, PRECISIONS)
    check_choice("tune", tune, (False, True, *TUNERS))
    check_number("tune_minutes", tune_minutes, 1e-6)
    check_choice("unknown", unknown, (False, True))
    if max_distance is not None:
        check_number("max_distance", max_distance, 0, 2)


def export_format(path: Path, chosen: str | None) -> str:
    """Settles the format, and makes sure that `path` can take it without any loss."""
    chosen = chosen or ("litert" if path.suffix.lower() in (".tflite", ".litert") else "savedmodel")
    check_choice("format", chosen, EXPORT_FORMATS)
    if chosen == "litert":
        files.check_output_file(path, "--output")
    elif path.exists() and not (path.is_dir() and set(os.listdir(path)) <= _SAVED_MODEL):
        raise InputError(
            f"{path} exists, and holds more than an earlier export. Give --output a new folder."
        )
    else:
        files.ensure_writable(path.parent, "--output")
    return chosen
