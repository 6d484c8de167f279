"""Encodes people's own images, under the settings that `predict` reads them with."""

import io
from collections.abc import Iterable
from typing import Any

from PIL import Image, ImageOps, ImageStat

from scone_tf.core.box import Box
from scone_tf.core.reading import WHOLE_FRAMINGS, Reading
from scone_tf.images import intake, survey
from scone_tf.images.intake import Prepared

from .plan import Options

_LONGEST_PADDED = 2048  # A thin strip's square would otherwise grow without bound.


def settled(options: Options, sources: Iterable[Any]) -> Reading:
    """The user's settings with the task's windows, which a second run takes from the first."""
    reading = options.earlier_reading or survey.with_task_windows(options.reading, sources)
    survey.tell(reading)
    return reading


def encode(reading: Reading, shorter_side: int, data: bytes, box: Box | None = None) -> Prepared:
    """`predict` inverts and frames a model's input. Records hold the result, for any model."""
    prepared = intake.read(data, reading, shorter_side, box)
    if not reading.invert and reading.framing not in WHOLE_FRAMINGS:
        return prepared
    image = Image.open(io.BytesIO(prepared.data)).convert("RGB")
    if reading.invert:
        image = ImageOps.invert(image)
    if reading.framing == "squash":
        image = image.resize((min(image.size),) * 2, Image.Resampling.LANCZOS)
    elif reading.framing == "pad":
        side = min(max(image.size), shorter_side or max(_LONGEST_PADDED, min(image.size)))
        square = Image.new("RGB", (side, side), tuple(map(round, ImageStat.Stat(image).mean)))
        image.thumbnail(square.size, Image.Resampling.LANCZOS)
        square.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
        image = square
    return Prepared(intake.encode(image), image.size, prepared.notes)
