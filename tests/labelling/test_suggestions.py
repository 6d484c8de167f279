import numpy as np
import pytest

from scone_tf.labelling import suggestions

NOTHING = np.zeros(0, int)


def clusters(sizes, spread=0.05, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    vectors = rng.normal(size=(len(sizes), 32))[labels] / 6
    vectors += rng.normal(0, spread, vectors.shape)
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32), labels


def test_each_choice_leaves_the_least_weighted_variance():
    rng = np.random.default_rng(0)
    factor, weights = rng.normal(size=(30, 12)), rng.uniform(0.1, 1, 30)
    covariance, expected = factor @ factor.T, []

    def variance_given(known):
        noisy = covariance[np.ix_(known, known)] + suggestions._NOISE * np.eye(len(known))
        explained = covariance[:, known] @ np.linalg.inv(noisy) @ covariance[known]
        return weights @ np.diag(covariance - explained)

    for _ in range(10):
        rest = set(range(30)) - set(expected)
        expected.append(min(rest, key=lambda row: variance_given([*expected, row])))
    assert suggestions._choose(covariance, weights, np.ones(30), 10) == expected


@pytest.mark.parametrize("scale", [1, 15])
def test_without_labels_every_cluster_comes_early(scale):
    vectors, labels = clusters(scale * np.array([80, 40, 20, 20, 10]))
    chosen = suggestions.to_label(vectors, np.arange(len(labels)), NOTHING, None, 7)
    assert set(labels[chosen]) == {0, 1, 2, 3, 4}  # At random, once in sixteen times.


def test_a_cluster_without_labels_and_doubtful_images_are_preferred():
    vectors, labels = clusters([30, 30, 30])
    labelled = np.array([0, 1, 30, 31])
    rest = np.setdiff1d(np.arange(90), labelled)
    assert labels[suggestions.to_label(vectors, rest, labelled, None, 1)] == [2]
    for doubtful in (0, 1):
        chosen = suggestions.to_label(vectors, rest, labelled, np.float32(labels != doubtful), 10)
        assert np.bincount(labels[chosen]).argmax() == doubtful


@pytest.mark.parametrize("count", [0, 1, 2, 7])
def test_few_and_equal_images_are_no_trouble(count):
    vectors = np.full((count, 4), 0.5, np.float32)
    assert sorted(suggestions.to_label(vectors, np.arange(count), NOTHING, None, 9)) == [
        *range(count)
    ]
    assert sum(map(len, suggestions.groups(vectors))) == count


def test_groups_are_pure_and_hold_every_image_once():
    vectors, labels = clusters([90, 50, 30, 10])
    found = suggestions.groups(vectors)
    assert sorted(np.concatenate(found)) == list(range(180))
    assert all(len(set(labels[group])) == 1 for group in found)


@pytest.mark.parametrize("spread", [0.05, 0.005])
def test_copies_stand_out_also_among_images_that_are_all_alike(spread):
    vectors, _ = clusters([400, 300], spread)
    vectors[650] = vectors[3] + (vectors[4] - vectors[3]) / 20
    vectors[650] /= np.linalg.norm(vectors[650])
    assert suggestions.near_copies(vectors) == [(650, 3)]
