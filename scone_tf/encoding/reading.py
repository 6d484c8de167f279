"""Settles how a task's files are read: by the user, else by the model's records, else by a look."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.core.origin import Origin
from scone_tf.core.reading import PAPER, Reading
from scone_tf.images import intake, survey
from scone_tf.images.image_limits import UnreadableImage
from scone_tf.items.item import Item
from scone_tf.learners.episodic import EpisodicLearner
from scone_tf.system import console
from scone_tf.system.console import log

# The other settings touch only unusual files, so a source that leaves them open agrees with any.
_OF_EVERY_IMAGE = ("invert", "framing", "bands", "page")
_SAMPLED_EXAMPLES = 16
_PAPER_BRIGHTNESS = 160  # The median pixel of a drawing on paper, from 0 to 255, is above this.


def settled(given: Reading | None, items: Sequence[Item], learner: EpisodicLearner) -> Reading:
    """Fills in what the user has left open."""
    sources, origin = [item.source for item in items], learner.origin
    reading = survey.with_task_windows(_inherited(given or Reading(), origin), sources)
    survey.tell(reading)
    # A subject may be anywhere. Only a model that was trained here is known to want its own crop.
    if reading.framing is None and origin.is_public and learner.preprocessing.crops:
        reading = dataclasses.replace(reading, framing="pad")
    if reading.invert in (True, False):
        return reading
    drawn = [name for name, each in origin.readings.items() if each.invert == PAPER]
    if not (drawn or reading.invert == PAPER) or not _show_paper(sources, reading):
        return dataclasses.replace(reading, invert=False)
    if reading.invert == PAPER:
        log.info("Your images are drawings on paper, so they are inverted. --noinvert keeps them.")
    else:
        log.warning(
            "%s has seen %s as light strokes on black. If your images are dark strokes on paper, "
            "pass --invert.", origin.name, ", ".join(drawn),
        )  # fmt: skip
    return dataclasses.replace(reading, invert=reading.invert == PAPER)


def _inherited(given: Reading, origin: Origin) -> Reading:
    """Takes each setting that the user has not given from the records that the model trained on."""
    default = dataclasses.asdict(Reading())
    inherited: dict[str, Any] = {}
    for name, unset in default.items():
        if getattr(given, name) != unset or (name == "task_windows" and given.window):
            continue
        ways = {source: getattr(reading, name) for source, reading in origin.readings.items()}
        values = set(ways.values())
        if name == "invert" and len(values) > 1 and True not in values:
            continue  # Only some sources are drawings, and `settled` looks at the images.
        if name not in _OF_EVERY_IMAGE:
            values.discard(unset)
        if len(values) > 1:
            flag = name.replace("task_windows", "window")
            listed = console.some([f"{source}: {way}" for source, way in ways.items()])
            raise InputError(
                f"The sources that {origin.name} trained on differ in their {flag} ({listed}). "
                f"Give --{flag} to say how your images are to be read."
            )
        if values:
            inherited[name] = values.pop()
    return dataclasses.replace(given, **inherited)


def _show_paper(sources: Sequence[Any], reading: Reading) -> bool:
    """Whether most of a sample of the images are mostly light."""
    light = []
    for source in sources[:: max(len(sources) // _SAMPLED_EXAMPLES, 1)]:
        with contextlib.suppress(UnreadableImage):
            image = intake.thumbnail(source, intake.SHORTER_SIDE, reading)
            light.append(np.median(np.asarray(image.convert("L"))) > _PAPER_BRIGHTNESS)
    return sum(light) > len(light) / 2
