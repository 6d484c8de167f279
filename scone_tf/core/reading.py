"""How a user's files become pictures. Records, classifiers and exports store this."""

import dataclasses
import functools
import math
import numbers
import re
from typing import Any

from absl import flags

from scone_tf.core.errors import BadSetting, check_choice, check_integer

WHOLE_FRAMINGS = ("pad", "squash")
FRAMINGS = (*WHOLE_FRAMINGS, "crop")
BACKGROUNDS = ("white", "black")
FLAGS = ("invert", "window", "bands", "page", "framing", "background", "profiles")
PAPER = "paper"
_WINDOW_RULES = ("image", "full")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading:
    """What happens to a file's pixels before a model's own preprocessing.

        classifier = FewShotClassifier(reading=Reading(window=(0, 4095), framing="pad"))

    Attributes:
        invert: Swap dark and light. 'paper' does so if the examples are dark strokes on light
            paper. By default the model decides: one that was trained on Omniglot says 'paper'.
        window: The values (low, high) that become black and white in a deep, signed or float
            image. By default the examples give one window for the whole task. 'image' stretches
            each image by itself, and 'full' takes the declared range, or 0 to 1 for floats.
        bands: One band to show as grey, or three as red, green and blue, counted from 1. By
            default they are the first three.
        page: Which page, slice or frame, counted from 1. By default it is the first.
        framing: 'pad' or 'squash' fits the whole picture into the model's square, and 'crop'
            leaves it to the model's own preprocessing. By default public weights that would crop
            get 'pad', and a model that was trained here sees what it saw in training.
        background: 'white' or 'black', behind transparent parts. By default it is white, unless
            that would hide the picture.
        profiles: Convert RGB and grey images from their colour profiles to sRGB.
        task_windows: (type of sample, low, high) for each type among the examples. Fitting and
            conversion fill this in when `window` is None.
    """

    invert: bool | str | None = None
    window: tuple[float, float] | str | None = None
    bands: tuple[int, ...] | None = None
    page: int | None = None
    framing: str | None = None
    background: str | None = None
    profiles: bool = True
    task_windows: tuple[tuple[str, float, float], ...] = ()

    def __post_init__(self) -> None:
        check_choice("invert", self.invert, (None, True, False, PAPER))
        check_choice("framing", self.framing, (None, *FRAMINGS))
        check_choice("background", self.background, (None, *BACKGROUNDS))
        check_choice("profiles", self.profiles, (True, False))
        if self.page is not None:
            check_integer("page", self.page)
        # JSON gives lists, which could be neither hashed nor compared with tuples.
        keep = functools.partial(object.__setattr__, self)
        if self.window is not None and not (
            isinstance(self.window, str) and self.window in _WINDOW_RULES
        ):
            keep("window", _checked_window(self.window))
        if self.bands is not None:
            keep("bands", _checked_bands(self.bands))
        windows = ((str(kind), *_checked_window(ends)) for kind, *ends in self.task_windows)
        keep("task_windows", tuple(windows))

    @classmethod
    def upgrade(cls, content: dict[str, Any]) -> "Reading":
        """The inverse of `dataclasses.asdict`. A field that the file lacks works as it did then."""
        if content.get("window") == "legacy":  # From before there were windows.
            content = content | {"window": "full"}
        earlier = cls(invert=False, window="full", background="white", profiles=False)
        return dataclasses.replace(earlier, **content)


def _checked_window(window: Any) -> tuple[float, float]:
    ends = list(window) if hasattr(window, "__iter__") else []
    if len(ends) == 2 and all(isinstance(end, numbers.Real) for end in ends):
        low, high = map(float, ends)
        if low < high and math.isfinite(high - low):
            return low, high
    raise BadSetting(
        f"`window` is {window!r}. Give a low and a high value, as in 0,4095, or image or full."
    )


def _checked_bands(bands: Any) -> tuple[int, ...]:
    listed = list(bands) if hasattr(bands, "__iter__") else [bands]
    if len(listed) in (1, 3) and all(
        isinstance(n, numbers.Integral) and int(n) >= 1 for n in listed
    ):
        return tuple(map(int, listed))
    raise BadSetting(f"`bands` is {bands!r}. Give one or three numbers from 1 on, such as 4,3,2.")


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"default": None, "flag_values": values}
    flags.DEFINE_bool(
        "invert",
        help="Swap dark and light. The default follows the model's training images.",
        **own,
    )
    flags.DEFINE_string(
        "window",
        help="LOW,HIGH: the values that become black and white in deep, signed and float images. "
        "`image` stretches each by itself, and `full` takes the declared range. The default is one "
        "window that fits the labelled images.",
        **own,
    )
    flags.DEFINE_string(
        "bands", help="One band as grey, or three as red, green and blue, such as 4,3,2.", **own
    )
    flags.DEFINE_integer("page", help="Which page, slice or frame to read, from 1 on.", **own)
    flags.DEFINE_enum(
        "framing",
        enum_values=FRAMINGS,
        help="pad or squash keeps all of a picture in view, and crop takes its centre. When "
        "labelling with public weights, the default is pad.",
        **own,
    )
    flags.DEFINE_enum(
        "background",
        enum_values=BACKGROUNDS,
        help="white or black, behind transparent parts. The default is white, unless that hides "
        "the picture.",
        **own,
    )
    flags.DEFINE_bool("profiles", help="--noprofiles ignores RGB and grey colour profiles.", **own)


def from_flags(values: flags.FlagValues) -> Reading | None:
    """Returns None if the user gave none of these flags."""
    given: dict[str, Any] = {name: values[name].value for name in FLAGS}
    given = {name: value for name, value in given.items() if value is not None}
    for name, kind in (("window", float), ("bands", int)):
        if name in given:
            given[name] = _numbers(given[name], kind)
    return Reading(**given) if given else None


def _numbers(text: str, kind: type) -> tuple | str:
    """The numbers in a flag's value, or else the value, for `Reading` to accept or refuse."""
    try:
        return tuple(map(kind, re.split(r"\s*[,:]\s*|\s+", text.strip(" ()[]"))))
    except ValueError:
        return text
