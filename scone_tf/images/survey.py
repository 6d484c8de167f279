"""Finds one intensity window for a whole task, since brightness may be what tells classes apart."""

import collections
import concurrent.futures
import dataclasses
import functools
import io
import os
from collections.abc import Iterable
from typing import IO, Any

from PIL import Image

from scone_tf.core.reading import Reading
from scone_tf.images import in_memory, intake, mending, tiff, windows
from scone_tf.images.rasters import Samples
from scone_tf.system import console, runtime
from scone_tf.system.console import log

_MOST_MEASURED = 500
_HEAD_BYTES = 4096
_OTHER_DEEP_STARTS = (b"P2", b"P5", b"Pf", *mending.JPEG_2000_STARTS)


def with_task_windows(reading: Reading, sources: Iterable[Any]) -> Reading:
    """Fills in `task_windows` from the labelled images, unless there is a window already."""
    if reading.window is not None or reading.task_windows:
        return reading
    deep = [source for source in sources if _may_be_deep(source)]
    if len(deep) > _MOST_MEASURED:
        deep = [deep[i * len(deep) // _MOST_MEASURED] for i in range(_MOST_MEASURED)]
    spreads = collections.defaultdict(list)
    # Two threads must not read one PIL image's file.
    threads = 1 if any(isinstance(each, Image.Image) for each in deep) else min(runtime.cores(), 8)
    pool = concurrent.futures.ThreadPoolExecutor(threads)
    try:
        with console.progress("Measuring", len(deep), "image", leave=False, delay=2) as bar:
            for kind, spread in pool.map(functools.partial(_measure, reading), deep):
                if spread:
                    spreads[kind].append(spread)
                bar.update()
    finally:
        pool.shutdown(cancel_futures=True)
    found = tuple((kind, *windows.fitting(kind, spreads[kind])) for kind in sorted(spreads))
    return dataclasses.replace(reading, task_windows=found)


def tell(reading: Reading) -> None:
    """Logs the windows that images will be read through."""
    if isinstance(reading.window, tuple):
        log.info(
            "The intensity window of deep, signed and float images is %s.",
            windows.describe(reading.window),
        )
    for kind, low, high in reading.task_windows if reading.window is None else ():
        log.info(
            "The intensity window of all %s images is %s. --window sets another.",
            kind, windows.describe((low, high)),
        )  # fmt: skip


def _measure(reading: Reading, source: Any) -> tuple[str, windows.Spread | None]:
    try:
        with intake.decoded(source, reading) as raster:
            if isinstance(raster, Samples) and raster.is_deep:
                return raster.kind, windows.measure(raster)
    except intake.UnreadableImage:
        pass  # It is reported when it is read.
    return "", None


def _may_be_deep(source: Any) -> bool:
    """Looks only at headers, so that a folder of ordinary photos costs next to nothing."""
    if isinstance(source, Image.Image):
        source = in_memory.unread_file(source) or source
    if isinstance(source, bytes):
        return _starts_deep(io.BytesIO(source))
    if not isinstance(source, str | os.PathLike):
        return in_memory.may_be_deep(source)
    path = os.path.expanduser(source)
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return _starts_deep(file)
    except OSError:
        return False


def _starts_deep(file: IO[bytes]) -> bool:
    head = file.read(_HEAD_BYTES)
    if head.startswith(tiff.STARTS):
        file.seek(0)
        return tiff.is_deep(file)
    if frame := mending.jpeg_frame(head):
        return frame.bits > 8
    is_deep = mending.png_depth(head) == 16 or mending.colour_depth(head) > 8
    return is_deep or head.startswith(_OTHER_DEEP_STARTS)
