import types

import numpy as np
import pytest

from scone_tf.heads import WhitenedHead
from scone_tf.heads.view_ridge import ViewRidgeHead
from scone_tf.labelling import fitting, validation
from scone_tf.labelling.refitting import Refitter
from scone_tf.labelling.scorer import Scorer, comparable

SIZE = 192


def refitter_of(head, read, size):
    encoder = types.SimpleNamespace(
        feature_size=size, learner=types.SimpleNamespace(adapts_to=None)
    )
    return Refitter(None, encoder, head, read)


@pytest.mark.parametrize("head", [ViewRidgeHead(views=4), WhitenedHead()])
def test_refitting_gives_what_a_fit_from_nothing_gives(head):
    rng = np.random.default_rng(0)
    truth = rng.integers(1, 8, 400)
    features = 5 + rng.normal(size=(8, SIZE))[truth] + 2 * rng.normal(size=(400, SIZE))
    features = (features * np.repeat([1, 0.1, 3, 1], SIZE // 4)).astype(np.float32)
    head.create_weights(SIZE, rng)
    refitter, own = refitter_of(head, features.__getitem__, SIZE), np.zeros(400, int)
    for count in (30, 300, 1, 20, 200, 5):
        some = rng.choice(400, count, replace=False)
        own[some] = np.where(rng.random(count) < 0.7, truth[some], rng.integers(0, 8, count))
        own[own == rng.integers(1, 8)] = 0
        rows = np.flatnonzero(own)
        classes = rng.permutation(np.unique(own[rows]))
        labels = (own[rows, None] == classes).argmax(1).astype(np.int32)
        found = refitter.fit(rows, own[rows], classes, comparable(head, features[rows])).scores(
            features
        )
        expected = Scorer.fit(head, features[rows], labels).scores(features)
        np.testing.assert_allclose(found.logits, expected.logits, atol=2e-3)
        np.testing.assert_allclose(found.distance, expected.distance, atol=1e-5)


def test_one_more_example_reads_only_itself_and_the_evidence():
    features = np.random.default_rng(0).normal(size=(3000, 16)).astype(np.float32)
    head, read = ViewRidgeHead(views=2), []
    head.create_weights(16, np.random.default_rng(0))
    refitter = refitter_of(head, lambda rows: read.append(len(rows)) or features[rows], 16)
    for count in (2999, 3000):
        read.clear()
        refitter.fit(np.arange(count), np.arange(count) % 2, np.arange(2), features[:count])
    assert read == [1, 512]


def test_folds_by_updates_are_those_of_fits_from_nothing():
    rng, head = np.random.default_rng(0), ViewRidgeHead(views=2)
    head.create_weights(16, rng)
    features, rows = rng.normal(size=(90, 16)).astype(np.float32), rng.permutation(90)[:60]
    labels, classes = np.arange(60, dtype=np.int32) % 3, np.array([7, 2, 4])
    refitter = refitter_of(head, features.__getitem__, 16)
    quick = refitter.judge(rows, classes[labels], classes, comparable(head, features[rows]))
    plain = fitting.by_refitting(head, features[rows], labels)
    found, expected = (validation.out_of_fold(labels, judge, 4) for judge in (quick, plain))
    np.testing.assert_allclose(found.logits, expected.logits, atol=2e-3)
    np.testing.assert_allclose(found.all_distances, expected.all_distances, atol=1e-5)
