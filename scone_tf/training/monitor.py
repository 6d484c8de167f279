"""What a stage shows while it runs: the progress bar and TensorBoard."""

import contextlib
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from scone_tf.backbones.base import Backbone
from scone_tf.core.episode import Episode
from scone_tf.system import console
from scone_tf.training.step import Outcome

_SHOWN_ROWS = (1, 2, 3, 5, 10, 20, 40, 100, 200)


class Monitor:
    """Collects outcomes without reading them, so that the host waits for a device only in `flush`.

    Args:
        probe: Gives further scalars at each flush.
        profile: Capture TensorBoard's profile for this many steps, after the first ten.
        listener: Gets the step and the scalars whenever TensorBoard does.
    """

    def __init__(
        self,
        folder: Path,
        writes: bool,
        probe: Callable[[], Mapping[str, float]] = dict,
        profile: int = 0,
        listener: Callable[[int, dict[str, float]], None] | None = None,
    ) -> None:
        self._folder, self._probe = folder, probe
        self._listener = listener if writes else None
        self._profiled = range(10, 10 + profile if writes else 0)
        self._writer = tf.summary.create_noop_writer()
        if writes:
            folder.mkdir(parents=True, exist_ok=True)
            self._writer = tf.summary.create_file_writer(str(folder))
        self._outcomes: list[Outcome] = []
        self._busy = self._waited = 0.0
        self._steps_taken = 0

    @contextlib.contextmanager
    def running(self, title: str, step: int, steps: int) -> Iterator[None]:
        with console.progress(title, steps, "step", initial=step) as self._bar:
            try:
                yield
            finally:
                if self._steps_taken - 1 in self._profiled[:-1]:
                    tf.profiler.experimental.stop()
                self._writer.flush()

    @contextlib.contextmanager
    def stepping(self) -> Iterator[None]:
        """Surrounds one update."""
        if self._steps_taken in self._profiled[:1]:
            tf.profiler.experimental.start(str(self._folder))
        start = time.perf_counter()
        with tf.profiler.experimental.Trace("train", step_num=self._steps_taken, _r=1):
            yield
        self._busy += time.perf_counter() - start
        if self._steps_taken in self._profiled[-1:]:
            tf.profiler.experimental.stop()
        self._steps_taken += 1
        self._bar.update()

    def timed_next(self, elements: Iterator[object]) -> object:
        start = time.perf_counter()
        element = next(elements)
        self._waited += time.perf_counter() - start
        return element

    def record(self, outcome: Outcome) -> None:
        self._outcomes.append(outcome)

    def flush(self, step: int, **scalars: float) -> None:
        """Writes the averages since the last flush."""
        if not self._outcomes:
            return
        start = time.perf_counter()
        values = np.array([[float(x) for x in row[:4]] for row in self._outcomes])
        losses, accuracies, images, sample_sizes = values.T
        if weighed := [record for outcome in self._outcomes for record in outcome.weighed]:
            difficulties, weights = np.concatenate(weighed, axis=1)
            self._weighting(step, difficulties, weights, sample_sizes)
        busy = self._busy + time.perf_counter() - start
        finite = np.isfinite(losses)
        loss, accuracy = losses[finite].mean() if finite.any() else np.nan, 100 * accuracies.mean()
        speed = images.sum() / busy
        self._bar.set_postfix_str(f"loss {loss:.3f}, {accuracy:.0f}%, {speed:.0f} images/s", False)
        self.scalars(
            step,
            {
                "train/loss": loss,
                "train/accuracy": accuracy,
                **{f"train/{name}": value for name, value in scalars.items()},
                "speed/images_per_second": speed,
                "speed/input_wait_percent": 100 * self._waited / busy,
                **self._probe(),
            },
        )
        self._outcomes, self._busy, self._waited = [], 0.0, 0.0

    def _weighting(
        self, step: int, difficulties: np.ndarray, weights: np.ndarray, sample_sizes: np.ndarray
    ) -> None:
        with self._writer.as_default(step):
            tf.summary.histogram("difficulty/episodes", difficulties[np.isfinite(difficulties)])
            tf.summary.histogram("difficulty/weights", weights)
            tf.summary.scalar("difficulty/mean_weight", weights.mean())
            tf.summary.scalar("difficulty/effective_sample_size", sample_sizes.mean())

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        with self._writer.as_default(step):
            for tag, value in values.items():
                tf.summary.scalar(console.printable(tag), value)
        self._writer.flush()
        if self._listener:
            self._listener(step, {tag: float(value) for tag, value in values.items()})

    def configuration(self, text: str) -> None:
        with self._writer.as_default(0):
            # Indented as a code block, or TensorBoard would read it as Markdown.
            tf.summary.text("configuration", textwrap.indent(text, "    "))

    def episode(self, episode: Episode) -> None:
        with self._writer.as_default(0):
            tf.summary.image("episode", episode_picture(episode)[None])


def episode_picture(
    episode: Episode, classes: int = 10, support: int = 10, query: int = 5
) -> np.ndarray:
    """uint8 [height, width, 3]: a row per class, with support images, a gap, then queries."""
    cell = episode.support_images.shape[1] + 2
    rows = min(classes, len(episode.class_ids))
    picture = np.full((rows * cell, (support + 1 + query) * cell, 3), 255, np.uint8)
    for images, labels, first, most in (
        (np.asarray(episode.support_images), np.asarray(episode.support_labels), 0, support),
        (np.asarray(episode.query_images), np.asarray(episode.query_labels), support + 1, query),
    ):
        for row in range(rows):
            for column, image in enumerate(images[labels == row][:most], first):
                top, left = row * cell + 1, column * cell + 1
                picture[top : top + cell - 2, left : left + cell - 2] = image
    return picture


def film_drift(backbone: Backbone) -> Callable[[], dict[str, float]]:
    """A probe of how far the FiLM rows are from where they are now, over all layers."""
    if not backbone.films():
        return dict

    def rows() -> np.ndarray:
        return np.concatenate([table.numpy() for table in backbone.film_tables()], axis=1)

    start = rows()

    def probe() -> dict[str, float]:
        distances = np.linalg.norm((rows() - start).astype(np.float64), axis=1)
        shown = {row for row in (*_SHOWN_ROWS, len(start)) if row <= len(start) > 1}
        by_row = {f"film/distance_row_{row:03}": distances[row - 1] for row in sorted(shown)}
        return {"film/distance": distances.mean(), **by_row}

    return probe
