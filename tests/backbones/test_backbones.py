import numpy as np
import pytest

from scone_tf.backbones.conv4 import Conv4
from scone_tf.backbones.resnet import ResNet
from scone_tf.core.errors import InputError
from tests import oracles
from tests.miniatures import arrays, distance, features, make_episode, make_learner


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "norms", "channels", "parameters"),
    [("meta_dataset", 21, 4864, 11_180_736), ("torchvision", 20, 4800, 11_176_512)],
)
def test_resnet18_has_the_published_sizes(layout, norms, channels, parameters):
    backbone = ResNet(18, layout)
    backbone.create_weights(1, np.random.default_rng(0))
    assert len(backbone.films()) == norms
    assert sum(film.channels for film in backbone.films()) == channels
    assert sum(np.prod(weight.shape) for weight in backbone.trainable_weights) == parameters


def test_conv4_gives_1600_features_at_84_px():
    assert Conv4().feature_size(84) == 1600
    with pytest.raises(InputError, match="image_size"):
        Conv4().feature_size(15)


@pytest.mark.slow
@pytest.mark.parametrize("size", [37, 40])
@pytest.mark.parametrize("layout", ["conv4", "torchvision", "meta_dataset"])
def test_features_match_the_plain_network(layout, size):
    learner = make_learner(Conv4(8) if layout == "conv4" else ResNet(18, layout, 4), size)
    images, weights = make_episode((2, 2), size=size).support_images, oracles.weights_of(learner)
    plain = oracles.Network(
        weights, oracles.algorithm_1([2], 6, 0.5), oracles.running_moments(weights)
    )
    assert distance([features(learner, images, np.array([2]))], [plain(images)]) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("statistics", ["frozen", "support", "batch"])
def test_conditioned_network_starts_as_the_pretrained_one(statistics):
    pretrained = make_learner(max_shot=1, statistics=statistics)
    conditioned = make_learner(max_shot=40, statistics=statistics)
    conditioned.backbone.start_from(arrays(pretrained.backbone), "a test")
    for shots in [(1, 1), (5, 5, 5), (1, 9, 3), (2, 45)]:
        episode = make_episode(shots)
        np.testing.assert_allclose(conditioned(episode), pretrained(episode), atol=2e-5)


def test_weights_of_another_architecture_are_refused_whole():
    learner = make_learner()
    before = arrays(learner)
    with pytest.raises(InputError, match="weights of elsewhere do not fit"):
        learner.backbone.start_from(arrays(make_learner(Conv4(4)).backbone), "elsewhere")
    np.testing.assert_equal(arrays(learner), before)
