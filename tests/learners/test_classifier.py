import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import log_softmax

from scone_tf.backbones.conv4 import Conv4
from scone_tf.backbones.embedding import Execution
from scone_tf.core.episode import Batch
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.learners.classifier import Classifier
from tests import oracles
from tests.miniatures import SIZE, make_episode, scramble


@pytest.mark.parametrize(("pad", "cosine_scale"), [(False, None), (True, None), (False, 7.0)])
def test_loss_and_running_statistics_match_the_plain_computation(pad, cosine_scale):
    classifier = Classifier(momentum=0.75, cosine_scale=cosine_scale)
    classifier.attach(Conv4(8), Preprocessing(SIZE))
    classifier.create_heads([3, 2])
    images = make_episode((2, 3)).support_images
    labels, sources = np.int32([2, 0, 1, 0, 1]), np.int32([0, 0, 1, 1, 0])
    with Execution(chunk_size=8, pad=pad).scope():
        objective = scramble(classifier).objective(Batch(images, labels, labels, labels, sources))

    weights = oracles.weights_of(classifier)
    network = oracles.Network(weights, np.ones(1))
    features, kernel = np.asarray(network(images)), np.asarray(weights["heads/kernel"])
    if cosine_scale:
        logits = cosine_scale * (1 - cdist(features, kernel.T, "cosine"))
    else:
        logits = features @ kernel + np.asarray(weights["heads/bias"])
    own = [row[3:] if source else row[:3] for row, source in zip(logits, sources, strict=True)]
    loss = -np.mean([log_softmax(row)[label] for row, label in zip(own, labels, strict=True)])
    assert float(objective.loss) == pytest.approx(loss, rel=1e-5)
    old = np.concatenate(list(oracles.running_moments(weights).values()))
    new = np.concatenate(list(network.measured.values()))
    np.testing.assert_allclose(objective.running_values, 0.75 * old + 0.25 * new, atol=1e-5)
