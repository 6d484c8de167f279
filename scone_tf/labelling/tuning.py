"""Tunes a model on a user's examples within a time budget, if held-out examples favour that."""

import dataclasses
import math
import time
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import InputError
from scone_tf.labelling import fitted, held_out, trust, tuners
from scone_tf.labelling.examples import Example
from scone_tf.labelling.features import Featurizer
from scone_tf.labelling.held_out import HeldOut
from scone_tf.labelling.pixels import PixelReader
from scone_tf.labelling.support import Support, numbered
from scone_tf.layers.context import EncoderState
from scone_tf.learners import tuning
from scone_tf.learners.episodic import Adapted
from scone_tf.system import console
from scone_tf.system.console import log

FOLDS = 3
_RUNS = FOLDS + 1  # The last is on all examples.
_LEAST_STEPS = 5


class _Runs:
    """Tunes again and again. If time is short, the first run settles on fewer steps for all.

    Args:
        pass_seconds: The time to embed all examples, which follows each run.
    """

    def __init__(
        self, tuner: tuning.TuningLearner, support: tuning.Support, steps: int, deadline: float,
        pass_seconds: float,
    ) -> None:  # fmt: skip
        self._tuner, self._support, self.steps = tuner, support, steps
        self._deadline, self._pass_seconds, self._left = deadline, pass_seconds, _RUNS
        self.bar = console.progress("Tuning", _RUNS * steps, "step", leave=False)

    def __call__(self, positions: np.ndarray) -> EncoderState:
        support = self._support._replace(
            inputs=tf.gather(self._support.inputs, positions),
            labels=tf.gather(self._support.labels, positions),
        )
        for taken, state in enumerate(tuning.each_step(self._tuner, support), 1):
            self.bar.update()
            if taken == 1:  # The first step may have traced.
                now = time.monotonic()
                end = now + (self._deadline - now) / self._left - self._pass_seconds
            if taken == self.steps or time.monotonic() > end:
                self._left, self.steps = self._left - 1, taken
                self.bar.total = self.bar.n + self._left * taken
                return state()
        raise AssertionError("The steps have no end.")


def fit(
    featurizer: Featurizer,
    reader: PixelReader,
    examples: list[Example],
    pixels: list[np.ndarray],
    minutes: float,
) -> fitted.Fitted:
    """For a featurizer whose learner is a tuner, under that tuner's head."""
    deadline, tuner = time.monotonic() + 60 * minutes, featurizer.learner
    assert isinstance(tuner, tuning.TuningLearner)
    labels, head = numbered([each.name for each in examples])[1], tuner.head
    images, validator = np.stack(pixels), held_out.CrossValidator(head, tuner.feature_size)
    untuned = tuning.untuned(tuner, images, labels)

    def finish(encoder: EncoderState, features: np.ndarray, held: HeldOut) -> fitted.Fitted:
        support = Support(examples, features, Adapted(encoder, None), pixels)
        return fitted.fit(featurizer, reader, support, head, held=held)

    shots = np.bincount(labels)
    steps = int(tuning.steps_for(tuner.steps, shots))
    if not steps or shots[shots > 1].sum() < trust.LEAST_FOR_CALIBRATION:
        log.info(
            "Not tuned: too few examples could be held out to check it. Add more of each class."
        )
        features = featurizer.embed_examples(pixels, untuned)
        return finish(untuned, features, validator(features, labels))

    pass_seconds = _check_time(featurizer, pixels, untuned, minutes)
    features = featurizer.embed_examples(pixels, untuned)
    usual = validator(features, labels)
    before = held_out.leave_out(
        labels,
        FOLDS,
        lambda kept, out: validator.judge(features[kept], labels[kept], features[out]),
    )
    support = tuning.support_for(tuner, untuned, images, labels)
    runs = _Runs(tuner, support, steps, deadline, pass_seconds)

    def judge(kept: np.ndarray, out: np.ndarray) -> tuple[Tensor, Tensor]:
        tuned = featurizer.embed_examples(pixels, runs(kept))
        return validator.judge(tuned[kept], labels[kept], tuned[out])

    with runs.bar:
        after = held_out.leave_out(labels, FOLDS, judge)
        encoder = runs(np.arange(len(labels))) if _favours(after, before) else None
    log.info(
        "%s: with %d steps of %s, %d of %d held-out examples were right, and without them %d.%s",
        "Tuned" if encoder else "Kept the untuned model", runs.steps, tuner.title,
        _right(after), len(after.labels), _right(before),
        f" More --tune_minutes would allow {steps} steps." if runs.steps < steps else "",
    )  # fmt: skip
    if encoder is None:
        return finish(untuned, features, usual)
    tuned = featurizer.embed_examples(pixels, encoder)
    return finish(encoder, tuned, _without_the_choice(after, before))


def _check_time(
    featurizer: Featurizer, pixels: Sequence[np.ndarray], encoder: EncoderState, minutes: float
) -> float:
    """Returns the seconds that embedding all examples takes."""
    some, count = pixels[: featurizer.batch_size], len(pixels)
    featurizer.embed(some, encoder)  # It traces.
    start = time.monotonic()
    featurizer.embed(some, encoder)
    per_image = (time.monotonic() - start) / len(some)
    per_run = count + _LEAST_STEPS * tuners.passes_per_step(featurizer.learner, count)
    if (needed := per_image * (2 * count + _RUNS * per_run) / 60) > minutes:
        raise InputError(
            f"{featurizer.learner.title} on {count:,} examples needs more than the {minutes:g} "
            f"minutes of --tune_minutes here. Give it at least {math.ceil(needed)}, use "
            "--model=fast, or leave --tune out."
        )
    return per_image * count


def _right(held: HeldOut) -> int:
    return int(np.sum(held.logits.argmax(1) == held.labels))


def _loss(held: HeldOut) -> float:
    logs = tf.nn.log_softmax(trust.calibration_factor(held) * held.logits).numpy()
    return -float(logs[np.arange(len(logs)), held.labels].sum())


def _favours(after: HeldOut, before: HeldOut) -> bool:
    """A count of a few examples is noisy, so the calibrated likelihood has to agree."""
    return _right(after) > _right(before) and _loss(after) < _loss(before)


def _without_the_choice(after: HeldOut, before: HeldOut) -> HeldOut:
    """Gives each fold the model that the other folds favour, so no example is its own judge."""
    folds = np.arange(len(after.labels)) % after.rounds
    tuned = np.array(
        [_favours(after.of(folds != f), before.of(folds != f)) for f in range(after.rounds)]
    )
    chosen = tuned[folds][:, None]
    return dataclasses.replace(
        after,
        logits=np.where(chosen, after.logits, before.logits),
        all_distances=np.where(chosen, after.all_distances, before.all_distances),
    )
