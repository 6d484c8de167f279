"""Datasets that TFDS generates here, from builders that download nothing."""

import numpy as np
import pytest

from tests.data.helpers import decoded, noise
from tests.data_prep import toy_birds  # noqa: F401
from tests.data_prep.helpers import Converted, attempt
from tests.miniatures import assert_refused

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    root = tmp_path_factory.mktemp("tfds")
    Converted("tfds", root / "data", root, "--tfds_name=toy_birds", "--download")
    return root / "data"


def test_splits_are_pooled_without_repeats_or_unlabelled_images(data_dir, tmp_path):
    made = Converted("tfds", data_dir, tmp_path, "--tfds_name=toy_birds:1.0.0")
    assert made.names("test") == ["owl", "wren"]
    for name, seeds in (("wren", [0, 2]), ("owl", [1, 3])):
        found = sorted(decoded(image).tolist() for image in made.images[name])
        np.testing.assert_array_equal(found, sorted(noise(seed).tolist() for seed in seeds))
    assert "1 images without a label" in made.err and "1 exact repeats" in made.err
    assert made.out.startswith("source")


def test_another_feature_can_be_the_label(data_dir, tmp_path):
    made = Converted("tfds", data_dir, tmp_path, "--tfds_name=toy_birds", "--label_column=size")
    assert {name: len(images) for name, images in made.images.items()} == {"0": 4, "1": 1}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "--tfds_name is required"),
        (["--tfds_name=beens"], "Did you mean 'beans'"),
        (["--tfds_name=beans"], "not prepared"),
        (["--tfds_name=cifar100"], "not prepared"),
        (["--tfds_name=imdb_reviews"], "image classification dataset"),
        (["--tfds_name=toy_birds", "--label_column=colour"], "are size, species"),
        (["--tfds_name=toy_birds:9.0.0"], "could not open"),
    ],
)
def test_unusable_datasets_are_refused(data_dir, tmp_path, flags, cause):
    assert_refused(attempt("tfds", data_dir, tmp_path, *flags), cause)
