"""How large an image may be, and the memory that all decoding threads share."""

import contextlib
import threading
from collections.abc import Callable, Iterator

Reserve = Callable[[int], None]  # Waits until that many bytes may be decoded.
MAX_PIXELS = 150_000_000
MAX_FILE_BYTES = 1 << 30
MAX_SAMPLE_BYTES = 1 << 30
MAX_SIDE = 65_500  # After shrinking. It is JPEG's own limit.
MAX_PAGES = 10_000
MAX_BANDS = 1_000
MAX_METADATA_BYTES = 16 << 20
TOO_MANY_PIXELS = f"it has more than {MAX_PIXELS:,} pixels; make it smaller"


class UnreadableImage(ValueError):
    """A file that gives no picture. Its message is the reason."""


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableImage(TOO_MANY_PIXELS)


def check_pages(count: int) -> None:
    if count > MAX_PAGES:
        raise UnreadableImage(
            f"it has more than {MAX_PAGES:,} pages; save the ones you need by themselves"
        )


def check_sample_bytes(size: int) -> None:
    if size > MAX_SAMPLE_BYTES:
        raise UnreadableImage(
            f"its samples take more than {MAX_SAMPLE_BYTES >> 20:,} MiB; make it smaller, or save "
            "fewer bands"
        )


class Budget:
    """Bytes that threads may hold together. A need above the total waits until it is alone."""

    def __init__(self, total: int) -> None:
        self._total, self._held, self._changed = total, 0, threading.Condition()

    @contextlib.contextmanager
    def holding(self, size: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._held or self._held + size <= self._total)
            self._held += size
        try:
            yield
        finally:
            with self._changed:
                self._held -= size
                self._changed.notify_all()


# A thread takes its share of the first before the second, so no two can wait for each other.
FILE_BUDGET = Budget(256 << 20)
PIXEL_BUDGET = Budget(512 << 20)
