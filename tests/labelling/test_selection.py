import numpy as np
import pytest

from scone_tf.labelling import selection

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
        noisy = covariance[np.ix_(known, known)] + selection._NOISE * np.eye(len(known))
        explained = covariance[:, known] @ np.linalg.inv(noisy) @ covariance[known]
        return weights @ np.diag(covariance - explained)

    for _ in range(10):
        rest = set(range(30)) - set(expected)
        expected.append(min(rest, key=lambda row: variance_given([*expected, row])))
    assert selection._choose(covariance, weights, np.ones(30), 10, np.arange(30)) == expected


@pytest.mark.parametrize("scale", [1, 15])
def test_without_labels_every_cluster_comes_early(scale):
    vectors, labels = clusters(scale * np.array([80, 40, 20, 20, 10]))
    chosen = selection.to_label(vectors, np.arange(len(labels)), NOTHING, None, 7)
    assert set(labels[chosen]) == {0, 1, 2, 3, 4}  # At random, once in sixteen times.


def test_a_cluster_without_labels_and_doubtful_images_are_preferred():
    vectors, labels = clusters([30, 30, 30])
    labelled = np.array([0, 1, 30, 31])
    rest = np.setdiff1d(np.arange(90), labelled)
    assert labels[selection.to_label(vectors, rest, labelled, None, 1)] == [2]
    for doubtful in (0, 1):
        chosen = selection.to_label(vectors, rest, labelled, np.float32(labels != doubtful), 10)
        assert np.bincount(labels[chosen]).argmax() == doubtful


@pytest.mark.parametrize("count", [0, 1, 2, 7])
def test_few_and_equal_images_are_no_trouble(count):
    vectors = np.full((count, 4), 0.5, np.float32)
    assert sorted(selection.to_label(vectors, np.arange(count), NOTHING, None, 9)) == [
        *range(count)
    ]
    assert sum(map(len, selection.clusters(vectors))) == count


def test_clusters_are_pure_and_hold_every_image_once():
    vectors, labels = clusters([90, 50, 30, 10])
    found = selection.clusters(vectors)
    assert sorted(np.concatenate(found)) == list(range(180))
    assert all(len(set(labels[group])) == 1 for group in found)


def test_no_two_choices_are_of_one_group():
    vectors, labels = clusters([30, 20, 2])
    chosen = selection.to_label(vectors, np.arange(52), NOTHING, None, 9, groups=labels)
    assert sorted(labels[chosen]) == [0, 1, 2]
