"""Tunes a model on a user's examples within a time budget, if held-out examples favour that."""

import dataclasses
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import psutil
import tensorflow as tf
from scipy import special

from scone_tf.backbones.resnet import ResNet
from scone_tf.backbones.vit import ViT
from scone_tf.core import parts
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import InputError
from scone_tf.encoding.encoder import Encoder
from scone_tf.encoding.pixels import Encoded
from scone_tf.heads.base import Head
from scone_tf.items.item import Item
from scone_tf.labelling import fitting, report
from scone_tf.labelling.examples import numbered, pixels_of, with_features
from scone_tf.labelling.options import Options
from scone_tf.labelling.scorer import comparable
from scone_tf.labelling.validation import OutOfFold
from scone_tf.layers import module
from scone_tf.learners import Dipa, LnTune, MetricLearner, Pmf, Tsa, Url, transfer, tuning
from scone_tf.learners.episodic import EpisodicLearner
from scone_tf.learners.tuning import TuningLearner
from scone_tf.system import console
from scone_tf.system.console import log

FOLDS = 3
_RUNS = FOLDS + 1  # The last is on all examples.
_LEAST_STEPS = 5
_STEPS = ((1, 0), (5, 30), (20, 60))
_TUNERS: dict[str, tuple[type[TuningLearner], dict[str, Any]]] = {
    "dipa": (Dipa, {"blocks": 4, "fused_blocks": 0, "examples_per_step": 16}),
    "tsa": (Tsa, {}),
    "url": (Url, {}),
    "ln_tune": (LnTune, {}),
    "pmf": (Pmf, {"rate": 1e-5}),
}
_PASSES_PER_GRADIENT = 5  # An image's gradient, in the time of its features.
_BYTES_PER_PIXEL = 24  # Of an example: its pixels and its cached tokens, each twice.
_BYTES_OF_ACTIVATIONS = 1 << 30


def around(model: EpisodicLearner, head: Head, name: str | bool) -> TuningLearner:
    """A tuner on a copy of the model and the head. True takes the one that suits the backbone."""
    if type(model) is not MetricLearner or model.statistics not in TuningLearner._modes:
        raise InputError(
            f"{model.origin.name} adapts to the examples in a way of its own. Leave --tune out."
        )
    if not isinstance(name, str):
        suited = {ViT: "dipa", ResNet: "tsa"}
        name = suited.get(type(model.backbone), "ln_tune" if model.backbone.films() else "url")
    method, settings = _TUNERS[name]
    tuner = method(
        steps=_STEPS,
        head=parts.copy(head),
        conditioning=parts.copy(model.conditioning),
        statistics=model.statistics.value,
        **settings,
    )
    transfer.transfer(model, tuner)
    weights = module.snapshot(module.named_weights(head))
    module.assign(module.named_weights(tuner.head), weights, "`head`")
    return tuner


def check_memory(tuner: TuningLearner, examples: int) -> None:
    needed = _BYTES_OF_ACTIVATIONS + examples * _BYTES_PER_PIXEL * tuner.preprocessing.image_size**2
    if isinstance(tuner, Pmf):  # The weights, their gradients and Adam's two averages, each twice.
        needed += 32 * sum(int(np.prod(weight.shape)) for weight in tuner.backbone.weights)
    if needed > (free := psutil.virtual_memory().available):
        raise InputError(
            f"Tuning on {examples:,} examples needs about {needed / 2**30:.1f} GiB of memory, "
            f"but {free / 2**30:.1f} are free. Close other programs, use fewer examples or "
            "--model=fast, or leave --tune out."
        )


class _Runs:
    """Tunes again and again. If time is short, the first run settles on fewer steps for all.

    The later runs never stop early, or the tested models would not be like the one that is kept.

    Args:
        pass_seconds: The time to embed all examples, which follows each run.
    """

    def __init__(
        self,
        encoder: Encoder,
        support: tuning.Support,
        steps: int,
        deadline: float,
        pass_seconds: float,
    ) -> None:
        self._encoder, self._support, self.steps = encoder, support, steps
        self._deadline, self._pass_seconds, self._is_first = deadline, pass_seconds, True
        self.bar = console.progress("Tuning", _RUNS * steps, "step", leave=False)

    def __call__(self, positions: np.ndarray) -> Encoder:
        """The encoder after tuning on the examples at these positions."""
        support = self._support._replace(
            inputs=tf.gather(self._support.inputs, positions),
            labels=tf.gather(self._support.labels, positions),
        )
        with self._encoder.execution.scope():
            for taken, state in enumerate(tuning.each_step(self._encoder.learner, support), 1):
                self.bar.update()
                if taken == 1:  # The first step may have traced.
                    now = time.monotonic()
                    end = now + (self._deadline - now) / _RUNS - self._pass_seconds
                if taken == self.steps or (self._is_first and time.monotonic() > end):
                    self._is_first, self.steps, self.bar.total = False, taken, _RUNS * taken
                    return self._encoder.with_state(state())
        raise AssertionError("The steps have no end.")


def fit(
    options: Options,
    encoder: Encoder,
    head: Head,
    examples: Sequence[Encoded],
    of_no_class: Sequence[Item],
) -> fitting.Fitted:
    """For an encoder whose learner is a tuner, and examples that have their pixels."""
    deadline, tuner = time.monotonic() + 60 * options.tune_minutes, encoder.learner
    pixels, labels = pixels_of(examples), numbered(examples)[1]
    with encoder.execution.scope():
        untuned = encoder.with_state(tuning.untuned(tuner, np.stack(pixels), labels))

    def finish(encoder: Encoder, features: np.ndarray, held: OutOfFold | None) -> fitting.Fitted:
        judge = None if held else fitting.by_refitting(head, features, labels)
        embedded = with_features(examples, features)
        return fitting.fit(options, encoder, head, embedded, of_no_class, judge=judge, held=held)

    steps = int(tuning.steps_for(tuner.steps, np.bincount(labels)))
    pass_seconds = _check_time(untuned, pixels, options.tune_minutes) if steps else 0.0
    features = untuned.embed_all(pixels)
    _, copies = fitting.copies_among(examples, comparable(head, features))
    before = fitting.cross_validate(
        examples, copies, fitting.by_refitting(head, features, labels), FOLDS
    )
    if not steps or before.independent < report.LEAST_FOR_TEMPERATURE:
        log.info(
            "Not tuned: too few examples could be held out to check it. Add more of each class."
        )
        return finish(untuned, features, None)

    with encoder.execution.scope():
        support = tuning.support_for(tuner, untuned.state, np.stack(pixels), labels)
    runs = _Runs(untuned, support, steps, deadline, pass_seconds)

    def judge(kept: np.ndarray, out: np.ndarray) -> tuple[Tensor, Tensor]:
        return fitting.by_refitting(head, runs(kept).embed_all(pixels), labels)(kept, out)

    with runs.bar:
        after = fitting.cross_validate(examples, copies, judge, FOLDS)
        tuned = runs(np.arange(len(labels))) if _favours(after, before) else None
    log.info(
        "%s: with %d steps of %s, %d of %d held-out examples were right, and without them %d.%s",
        "Tuned" if tuned else "Kept the untuned model", runs.steps, tuner.title,
        after.is_right.sum(), len(after.labels), before.is_right.sum(),
        f" More --tune_minutes would allow {steps} steps." if runs.steps < steps else "",
    )  # fmt: skip
    if tuned is None:
        return finish(untuned, features, None)
    return finish(tuned, tuned.embed_all(pixels), _without_the_choice(after, before))


def _passes_per_step(tuner: TuningLearner, examples: int) -> float:
    """About how many images could be embedded in the time of one step."""
    if isinstance(tuner, Url):
        return 0
    if isinstance(tuner, Dipa):
        share = min(tuner.blocks / tuner.backbone.depth, 1)
        return _PASSES_PER_GRADIENT * share * min(tuner.examples_per_step or examples, examples)
    return _PASSES_PER_GRADIENT * examples * (1 if isinstance(tuner, Tsa) else 2)


def _check_time(encoder: Encoder, pixels: Sequence[np.ndarray], minutes: float) -> float:
    """Returns the seconds that embedding all examples takes."""
    some, count = pixels[: encoder.execution.chunk_size], len(pixels)
    encoder.embed(some)  # It traces.
    start = time.monotonic()
    encoder.embed(some)
    per_image = (time.monotonic() - start) / len(some)
    per_run = count + _LEAST_STEPS * _passes_per_step(encoder.learner, count)
    if (needed := per_image * (2 * count + _RUNS * per_run) / 60) > minutes:
        raise InputError(
            f"{encoder.learner.title} on {count:,} examples needs more than the {minutes:g} "
            f"minutes of --tune_minutes here. Give it at least {math.ceil(needed)}, use "
            "--model=fast, or leave --tune out."
        )
    return per_image * count


def _loss(held: OutOfFold) -> float:
    logs = special.log_softmax(report.logit_factor(held) * held.logits, axis=1)
    return -float(held.weights @ logs[np.arange(len(logs)), held.labels])


def _favours(after: OutOfFold, before: OutOfFold) -> bool:
    """A count of a few examples is noisy, so the likelihood has to agree."""
    is_right_more_often = after.weights @ after.is_right > before.weights @ before.is_right
    return bool(is_right_more_often and _loss(after) < _loss(before))


def _without_the_choice(after: OutOfFold, before: OutOfFold) -> OutOfFold:
    """Gives each fold the model that the other folds favour, so no example is its own judge."""
    folds = after.folds
    is_tuned = np.array(
        [_favours(after.of(folds != f), before.of(folds != f)) for f in range(FOLDS)]
    )
    chosen = is_tuned[folds][:, None]
    return dataclasses.replace(
        after,
        logits=np.where(chosen, after.logits, before.logits),
        all_distances=np.where(chosen, after.all_distances, before.all_distances),
    )
