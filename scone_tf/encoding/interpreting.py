"""Runs LiteRT graphs. It needs no TensorFlow."""

import concurrent.futures
import queue
from collections.abc import Callable, Sequence

import numpy as np

from scone_tf.system import runtime

_MOST_THREADS = 4  # Of one graph. One image's products are too small for more.
_MOST_WORKERS = 4  # Each has a copy of the weights.

Runner = Callable[..., dict[str, np.ndarray]]


def runner(graph: bytes, threads: int | None = None) -> Runner:
    """Maps the graph's inputs to its outputs, both by name. Only one thread may call it at once."""
    from ai_edge_litert.interpreter import Interpreter

    threads = min(threads or runtime.cores(), _MOST_THREADS)
    with runtime.without_native_logs():
        interpreter = Interpreter(model_content=graph, num_threads=threads)
        interpreter.allocate_tensors()
    return interpreter.get_signature_runner()


class Workers:
    """Runs a graph from one image's `pixels` to its `features` on several images side by side."""

    def __init__(self, graph: bytes) -> None:
        self._count = min(runtime.cores(), _MOST_WORKERS)
        self._idle: queue.SimpleQueue[Runner] = queue.SimpleQueue()
        for _ in range(self._count):
            self._idle.put(runner(graph, runtime.cores() // self._count))

    def __call__(self, pixels: np.ndarray | Sequence[np.ndarray]) -> np.ndarray:
        """Maps uint8 [count, size, size, 3] to float32 [count, features]."""
        with concurrent.futures.ThreadPoolExecutor(self._count) as pool:
            return np.concatenate(list(pool.map(self._one, pixels)))

    def _one(self, pixels: np.ndarray) -> np.ndarray:
        run = self._idle.get()
        try:
            return run(pixels=pixels[None])["features"]
        finally:
            self._idle.put(run)
