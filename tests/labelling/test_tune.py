"""`predict --tune`: the choice between the tuned and the untuned model, and the budget."""

import itertools
import logging
import types

import numpy as np
import pytest
import tensorflow as tf

from scone_tf import FewShotClassifier
from scone_tf.backbones.embedding import Execution
from scone_tf.core.errors import InputError
from scone_tf.labelling import tuning
from scone_tf.labelling.examples import features_of
from scone_tf.labelling.validation import OutOfFold
from scone_tf.learners import ProtoMaml
from tests.labelling import samples
from tests.miniatures import attached

EXAMPLES = samples.pictures(dict.fromkeys(samples.SHOTS, 4))
QUERIES, _ = samples.pictures(dict.fromkeys(samples.SHOTS, 2), seed=1)
pytestmark = pytest.mark.usefixtures("only_exact_copies")


def held(right):
    """Twelve examples of class 0 in three folds, of which those in `right` are classified so."""
    logits = np.float32([[1, 0] if i in right else [0, 1] for i in range(12)])
    return OutOfFold(
        np.arange(12), np.zeros(12, int), logits, logits, np.ones(12), np.arange(12) % 3
    )


def test_the_tuned_model_must_be_right_more_often():
    more, fewer = held(range(10)), held(range(8))
    assert tuning._favours(more, fewer)
    assert not tuning._favours(fewer, more) and not tuning._favours(more, more)


def test_a_fold_that_alone_favours_tuning_is_reported_untuned():
    before, after = held(set(range(12)) - {0, 3}), held(range(12))
    np.testing.assert_array_equal(tuning._without_the_choice(after, before).logits, before.logits)


def test_short_of_time_all_runs_take_the_steps_that_the_first_could(monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr(tuning, "time", types.SimpleNamespace(monotonic=lambda: next(clock)))
    steps = lambda *_: (lambda n=n: n for n in itertools.count(1))  # noqa: E731
    monkeypatch.setattr(tuning.tuning, "each_step", steps)
    encoder = types.SimpleNamespace(learner=None, execution=Execution(), with_state=lambda n: n)
    runs = tuning._Runs(encoder, tuning.tuning.Support(None, tf.zeros(2), tf.zeros(2)), 50, 48, 2)
    first = runs(np.arange(2))
    clock = itertools.count(100)  # The machine has become slower.
    assert [first, *(runs(np.arange(2)) for _ in range(3))] == [11] * 4


@pytest.fixture
def few_steps(monkeypatch):
    monkeypatch.setattr(tuning, "_STEPS", 3)


@pytest.mark.slow
def test_the_untuned_model_stays_unless_it_is_beaten(models, few_steps, caplog):
    plain = FewShotClassifier(models["public"]).fit(*EXAMPLES)
    assert plain.report_.accuracy == 100
    with caplog.at_level(logging.INFO, "scone_tf"):
        tuned = FewShotClassifier(models["public"], tune=True).fit(*EXAMPLES)
    assert "Kept the untuned model: with 3 steps of DIPA" in caplog.text
    np.testing.assert_allclose(
        tuned.predict_proba(QUERIES), plain.predict_proba(QUERIES), atol=1e-6
    )
    assert str(tuned.report_) == str(plain.report_)
    assert tuned._fitted.encoder.key == plain._fitted.encoder.key  # One cache.


@pytest.mark.slow
@pytest.mark.parametrize("model, tuner", [("public", True), ("scone", "url"), ("scone", True)])
def test_a_tuned_model_is_saved_and_learns_on(
    models, few_steps, monkeypatch, tmp_path, model, tuner
):
    monkeypatch.setattr(tuning, "_favours", lambda *_: True)
    seen, run = [], tuning._Runs.__call__
    monkeypatch.setattr(tuning._Runs, "__call__", lambda *x: seen.append(set(x[1])) or run(*x))
    tuned = FewShotClassifier(models[model], tune=tuner).fit(*EXAMPLES)
    assert sorted(i for kept in seen[:3] for i in seen[3] - kept) == list(range(12))
    plain = FewShotClassifier(models[model]).fit(*EXAMPLES)
    assert not np.allclose(
        features_of(tuned._fitted.examples), features_of(plain._fitted.examples), atol=1e-5
    )
    tuned.save(tmp_path / "saved")
    loaded = FewShotClassifier.load(tmp_path / "saved")
    np.testing.assert_allclose(
        loaded.predict_proba(QUERIES), tuned.predict_proba(QUERIES), atol=1e-6
    )
    if tuner == "url":
        assert loaded.partial_fit(QUERIES[:1], ["red"]).report_.tested == len(seen[-1]) == 13


@pytest.mark.slow
def test_one_shot_is_not_tuned(models, caplog):
    with caplog.at_level(logging.INFO, "scone_tf"):
        FewShotClassifier(models["public"], tune=True).fit(
            *samples.pictures(dict.fromkeys(samples.SHOTS, 1))
        )
    assert "Not tuned" in caplog.text


@pytest.mark.slow
def test_too_little_time_or_memory_is_refused_before_any_step(models, monkeypatch):
    monkeypatch.delattr(tuning, "_Runs")
    classifier = FewShotClassifier(models["public"], tune=True, tune_minutes=1e-5)
    with pytest.raises(InputError, match="Give it at least 1"):
        classifier.fit(*EXAMPLES)
    monkeypatch.setattr(tuning.psutil, "virtual_memory", lambda: types.SimpleNamespace(available=9))
    with pytest.raises(InputError, match=r"12 examples needs about 1\.0 GiB"):
        classifier.fit(*EXAMPLES)


def test_a_method_that_does_not_suit_the_model_is_refused(models):
    with pytest.raises(InputError, match=r"TSA adapts .* ViT"):
        FewShotClassifier(models["public"], tune="tsa").fit(*EXAMPLES)
    with pytest.raises(InputError, match="a way of its own"):
        FewShotClassifier(attached(ProtoMaml()), tune=True).fit(*EXAMPLES)
