"""The heads of the compared methods, each against its formula in float64."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import linalg, special
from scipy.spatial import distance

from scone_tf.heads.anil import AnilHead
from scone_tf.heads.centroid import EuclideanHead
from scone_tf.heads.cosine_prototypes import CosinePrototypeHead
from scone_tf.heads.est import EstHead
from scone_tf.heads.feat import FeatHead
from scone_tf.heads.generated import GeneratedHead
from scone_tf.heads.mahalanobis import MahalanobisHead
from scone_tf.heads.selection import SelectionHead
from tests.miniatures import arrays, make_episode
from tests.oracles import head_logits, mean_cross_entropy

RNG = np.random.default_rng(0)
LABELS, QUERY_LABELS = np.int32([1, 2, 0, 2, 1, 2, 2, 1, 2]), np.int32([0, 1, 2, 0, 1, 2])
SUPPORT, QUERY = (np.float32(RNG.normal(size=(n, 6)) + 0.5) for n in (9, 6))


def built(head):
    head.create_weights(6, np.random.default_rng(1))
    return head


def logits(head, support=SUPPORT):
    state = head.adapt(tf.constant(support), tf.constant(LABELS))
    return head.classify(state, tf.constant(QUERY)).numpy()


def means(features, labels=LABELS):
    return np.array([features[labels == label].mean(0) for label in range(3)], np.float64)


def test_cosine_prototypes_normalise_before_averaging_and_square_their_scale():
    centres = means(SUPPORT / np.linalg.norm(SUPPORT, axis=1, keepdims=True))
    expected = 9 * (1 - distance.cdist(QUERY, centres, "cosine"))
    np.testing.assert_allclose(logits(built(CosinePrototypeHead(3))), expected, atol=1e-5)


def test_anil_takes_the_steps_that_automatic_differentiation_would():
    head = built(AnilHead(3))
    fast = [tf.constant(arrays(head)[f"head.start/{name}"]) for name in ("kernel", "bias")]
    for _ in range(5):
        with tf.GradientTape() as tape:
            tape.watch(fast)
            loss = mean_cross_entropy(SUPPORT @ fast[0] + fast[1], LABELS)
        fast = [x - 0.1 * g for x, g in zip(fast, tape.gradient(loss, fast), strict=True)]
    np.testing.assert_allclose(logits(head), QUERY @ fast[0] + fast[1], atol=1e-5)


def test_mahalanobis_shrinks_each_covariance_towards_the_supports():
    expected = []
    for label, mean in enumerate(means(SUPPORT)):
        own = SUPPORT[label == LABELS]
        share = len(own) / (len(own) + 1)
        covariance = np.cov(own.T) if len(own) > 1 else 0
        inverse = np.linalg.inv(share * covariance + (1 - share) * np.cov(SUPPORT.T) + np.eye(6))
        expected.append([-(distance.mahalanobis(query, mean, inverse) ** 2) for query in QUERY])
    np.testing.assert_allclose(logits(MahalanobisHead()), np.transpose(expected), rtol=1e-4)


def test_the_generated_head_makes_a_linear_layer_from_the_means():
    head = built(GeneratedHead())
    weights = arrays(head)

    def block(name, x):
        for i in range(3):
            x = np.where(x > 0, x, np.expm1(x)) if i else x
            x = x @ weights[f"head.{name}{i}/kernel"] + weights[f"head.{name}{i}/bias"]
        return x

    centres = means(SUPPORT)
    expected = QUERY @ (centres + block("weights", centres)).T + block("bias", centres).T
    np.testing.assert_allclose(logits(head), expected, atol=1e-5)


def feat_transform(head, x):
    weights = arrays(head)
    to_query, to_key, to_value, output = weights["head/kernel"]
    attention = special.softmax(x @ to_query @ (x @ to_key).T / 6**0.5, axis=1)
    y = x + attention @ x @ to_value @ output + weights["head/bias"]
    y = (y - y.mean(1, keepdims=True)) / np.sqrt(y.var(1, keepdims=True) + 1e-5)
    return y * weights["head/norm_scale"] + weights["head/norm_offset"]


def feat_training(head, records=0):
    episode = make_episode()._replace(support_labels=LABELS, query_labels=QUERY_LABELS)
    episode = episode._replace(query_records=episode.query_records + records)
    return head.training_logits(tf.constant(SUPPORT), tf.constant(QUERY), episode)


def test_feat_transforms_prototypes_together_and_each_class_apart():
    head = built(FeatHead(4, 0.3, 2, attention_dropout=0, output_dropout=0))
    for weight in (head.bias, head.gamma, head.beta):
        weight.assign(RNG.normal(size=6))
    expected = -distance.cdist(QUERY, feat_transform(head, means(SUPPORT)), "sqeuclidean") / 4
    features, labels = np.vstack([SUPPORT, QUERY]), np.hstack([LABELS, QUERY_LABELS])
    centres = [feat_transform(head, features[labels == label]).mean(0) for label in range(3)]
    contrastive = mean_cross_entropy(-distance.cdist(features, centres, "sqeuclidean") / 2, labels)
    in_training, extra_loss = feat_training(head)
    np.testing.assert_allclose([logits(head), in_training], [expected] * 2, atol=1e-4)
    assert float(extra_loss) == pytest.approx(0.3 * float(contrastive), rel=1e-4)


def test_feats_dropout_is_for_training_and_follows_from_the_episode():
    head = built(FeatHead())
    first, again, other = (feat_training(head, records)[0] for records in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)
    assert not np.allclose(first, logits(head))


CLASSES = [RNG.normal(RNG.normal(size=6), [1, 1, 1, 2, 3, 4], (n, 6)) for n in (9, 20, 30, 14)]


def test_est_projects_on_the_leading_signed_eigenvectors():
    head = built(EstHead(rho=0.5, dimensions=2))
    head.fit_classes(CLASSES)
    centres = np.array([features.mean(0) for features in CLASSES])
    between = sum(np.outer(d, d) for d in centres - centres.mean(0)) / 4
    within = sum(np.outer(d, d) / len(x) for x in CLASSES for d in x - x.mean(0)) / 4
    values = linalg.eigvalsh(between - 0.5 * within)
    assert -values[0] > values[-2]  # So the largest magnitudes would be others.
    kept = linalg.eigh(between - 0.5 * within, subset_by_index=[4, 5])[1]
    expected = -distance.cdist(QUERY @ kept, means(SUPPORT) @ kept, "sqeuclidean")
    np.testing.assert_allclose(logits(head), expected, atol=1e-4)


def test_est_with_all_dimensions_is_a_rotation():
    head = built(EstHead(dimensions=2, rho_candidates=[0, 1], kept_candidates=[0.5, 1]))
    head.fit_classes(CLASSES)
    assert len(head.evaluation_choices()) == 4
    head.choose(head.evaluation_choices()[-1])
    assert head.evaluation_settings() == {"rho": 1, "dimensions": 6}
    np.testing.assert_allclose(logits(head), logits(built(EuclideanHead())), atol=1e-4)


def test_selection_follows_adadelta_and_finds_the_informative_extractor():
    support = SUPPORT.copy()
    support[:, 3:] = 3 * np.eye(3)[LABELS] + 0.1 * support[:, 3:]
    selection = keras.Variable(np.zeros(2), dtype="float64")

    def cosines(features):
        def joined(x):
            units = tf.math.l2_normalize(np.float64(x).reshape(-1, 2, 3), 2)
            return tf.reshape(tf.sigmoid(selection)[:, None] * units, [-1, 6])

        return head_logits("CosineHead", 10, joined(support), LABELS, joined(features))

    optimizer = keras.optimizers.Adadelta(3000 / 3, rho=0.9, epsilon=1e-6)
    for _ in range(40):
        with tf.GradientTape() as tape:
            loss = mean_cross_entropy(cosines(support), LABELS)
        optimizer.apply(tape.gradient(loss, [selection]), [selection])
    assert selection[1] > 2 > -2 > selection[0]
    np.testing.assert_allclose(logits(SelectionHead(2), support), cosines(QUERY), atol=1e-2)
