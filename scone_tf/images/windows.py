"""Chooses the values that become black and white in deep, signed and float images."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from scone_tf.core.reading import Reading
from scone_tf.images.notes import Note
from scone_tf.images.rasters import DEPTHS, Samples, Window, declared_range

MEASURED_PIXELS = 1 << 20
STRAY_SHARE = 1e-4  # Of the pixels at each end, which may be hot or dead.
_CLIPPED_SHARE = 0.02  # More than specular highlights and hot pixels take.
LEAST_FILL = 0.25  # Of a usual range, for that range to be the window.
_USUAL_NO_DATA = (-9999, -32768, -32767, -99999, -(2**31))


class Spread(NamedTuple):
    """The lowest and highest values that matter, and whether all are whole numbers."""

    low: float
    high: float
    is_whole: bool

    def __str__(self) -> str:
        return describe((self.low, self.high))


def describe(window: Window) -> str:
    return " to ".join(
        f"{end:.0f}" if end % 1 == 0 and abs(end) < 1e12 else f"{end:.6g}" for end in window
    )


def _values(samples: Samples) -> np.ndarray:
    """An even sample of the visible values, without the missing ones."""
    width, height = samples.size
    step = int((width * height / MEASURED_PIXELS) ** 0.5) + 1
    values = np.stack([band[::step, ::step] for band in samples.bands], -1)
    if samples.alpha is not None and (visible := samples.alpha[::step, ::step] > 0).any():
        values = values[visible]
    with np.errstate(over="ignore"):
        values = values.ravel() if samples.no_data is None else values[values != samples.no_data]
    if values.dtype.kind != "u":
        values = values.astype(np.float64)
        values = values[np.abs(values) < 1e30]  # Not NaN, nor the extremes that stand for it.
        # Such a value is a mark, not a measurement, if the others keep well away from it.
        rest = values[~np.isin(values, _USUAL_NO_DATA)]
        if 0 < rest.size < values.size and rest.min() - values.min() > np.ptp(rest):
            values = rest
    return values


def measure(samples: Samples) -> Spread | None:
    """Leaves out missing values and a few stray pixels. Gives None if nothing is left."""
    values = _values(samples)
    if not values.size:
        return None
    strays = min(len(samples.bands) * 2 + int(values.size * STRAY_SHARE), values.size // 100)
    places = [0, strays, values.size - 1 - strays, values.size - 1]
    lowest, low, high, highest = map(float, np.partition(values, places)[places])
    reach = (high - low) / 4 if low < high else np.inf  # Nearer extremes are no strays.
    start = lowest if low - lowest <= reach else low
    end = highest if highest - high <= reach else high
    return Spread(start, end, values.dtype.kind == "u" or bool((values % 1 == 0).all()))


def usual_ranges(kind: str, is_whole: bool) -> list[Window]:
    """The ranges that cameras and programs fill with a type of sample, the narrowest first."""
    declared = declared_range(kind)
    usual = [declared] if kind == "float" else []
    if is_whole:
        tops = (2**depth - 1 for depth in DEPTHS)
        usual += [(0, top) for top in tops if kind == "float" or top < declared[1]]
        usual += [(0, declared[1]), declared]
    return usual


def fitting(kind: str, spreads: Iterable[Spread]) -> Window:
    """One window for images of a type: a usual range that they fill well, else their own."""
    lows, highs, wholes = zip(*spreads, strict=True)
    low, high, declared = min(lows), max(highs), declared_range(kind)
    usual = usual_ranges(kind, all(wholes))
    if not all(wholes) and high > 224:
        usual.append((0, 255))  # A photo that was only converted to floats.
    for start, end in usual:
        if start <= low and high <= end and high - low > LEAST_FILL * (end - start):
            return float(start), float(end)
    if low < high:
        return low, high
    return declared if declared[0] <= low <= declared[1] else (low, low + max(1, abs(low)))


def fixed(kind: str, reading: Reading) -> Window | None:
    """The window for all images with a type of sample, or None if each gets its own."""
    if reading.window == "full":
        return declared_range(kind)
    if isinstance(reading.window, tuple):
        return reading.window
    task_windows = {each: (low, high) for each, low, high in reading.task_windows}
    return task_windows.get(kind) if reading.window is None else None


def choose(samples: Samples, reading: Reading) -> tuple[Window, list[Note]]:
    """An image's window, and a note if that is its own or clips it."""
    if not samples.is_deep:
        return samples.declared, []
    if window := fixed(samples.kind, reading):
        return window, [] if window == reading.window else _clipping(samples, window)
    if (spread := measure(samples)) is None:
        return samples.declared, []
    if reading.window == "image" and spread.low < spread.high:
        return (spread.low, spread.high), []
    window = fitting(samples.kind, [spread])
    if window == samples.declared:
        return window, []
    text = (
        f"its {samples.kind} values are shown from {describe(window)}, a window of its own, since "
        "the examples gave none for that type; set --window=LOW,HIGH to treat all images alike"
    )
    return window, [Note("window", text)]


def _clipping(samples: Samples, window: Window) -> list[Note]:
    """A note if the window, which nobody chose for this image, hides part of its values."""
    values = _values(samples)
    share = np.mean((values < window[0]) | (values > window[1])) if values.size else 0
    if share <= _CLIPPED_SHARE:
        return []
    text = (
        f"{share:.0%} of its values lie outside the window from {describe(window)}, and are "
        "clipped; fit again with such images among the examples, or with --window=LOW,HIGH"
    )
    return [Note("clipping", text)]
