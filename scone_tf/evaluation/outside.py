"""Scores a model that is not ours, given as a function, on the same episodes as ours."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.data import pipeline
from scone_tf.data.examples import iterate
from scone_tf.evaluation.scoring import Scores, score_episode
from scone_tf.evaluation.task import Task
from scone_tf.system import console


def _as_logits(output: Any, shape: tuple[int, int]) -> np.ndarray:
    if hasattr(output, "detach"):  # PyTorch's tensors refuse NumPy on a GPU, or with a gradient.
        output = output.detach().cpu().float()
    logits = np.asarray(output)
    if logits.shape != shape or logits.dtype.kind in "OSU":
        raise InputError(
            f"The function returned {logits.dtype} of shape {logits.shape}, but this episode needs "
            f"{shape}: a score for each query and class."
        )
    # Minus infinity is the usual way to rule a class out.
    logits = np.maximum(logits.astype(np.float64), -1e30)
    if not np.isfinite(logits).all():
        raise InputError("The function returned NaN or infinity. Return finite scores.")
    return logits


def function_scores(function: Callable[..., Any], reader: pipeline.Reader, task: Task) -> Scores:
    """`function` maps support images, support labels and query images to logits [query, way].

    If it has an argument `class_names`, that gets the name of each label's class.
    """
    takes_names = (
        "class_names" in inspect.signature(getattr(function, "forward", function)).parameters
    )
    dataset = reader.episodes([task.store], [task.sampler], pipeline.counter(0, task.episodes))
    shown = console.progress(
        task.title, task.episodes, "episode", iterable=iterate(dataset), leave=False
    )
    scores = []
    for episode in shown:
        support, labels, query, query_labels = (tensor.numpy() for tensor in episode[:4])
        names = [task.class_names[number] for number in episode.class_ids.numpy().tolist()]
        output = function(support, labels, query, **({"class_names": names} if takes_names else {}))
        logits = _as_logits(output, (len(query), len(names)))
        scores.append(score_episode(logits, query_labels))
    return Scores(*np.transpose(scores))
