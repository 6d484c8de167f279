"""The transductive heads, against plain float64 versions with dense matrices."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import scone_tf
from scone_tf.core.errors import BadSetting, InputError
from scone_tf.heads import laplacian_shot
from scone_tf.heads.bd_cspn import BdCspnHead
from scone_tf.heads.laplacian_shot import LaplacianShotHead
from scone_tf.heads.pt_map import PtMapHead
from scone_tf.heads.tim import AlphaTimHead, TimHead
from tests.miniatures import make_episode, make_learner

HEADS = {
    "tim": lambda: TimHead(5, 0.01),
    "alpha_tim": lambda: AlphaTimHead(5, 0.01),
    "bd_cspn": BdCspnHead,
    "within_class": lambda: BdCspnHead(weighting="within_class"),
    "laplacian_shot": LaplacianShotHead,
    "pt_map": lambda: PtMapHead(steps=2),
}


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def means_of(x, labels):
    return np.stack([x[labels == c].mean(0) for c in range(labels.max() + 1)])


def distances(x, y):
    return np.square(x[:, None] - y).sum(2)


def task(shots=(1, 2, 4), counts=(12, 0, 5)):
    rng = np.random.default_rng(0)
    centres, ids = 1 + rng.normal(size=(len(shots), 6)), np.arange(len(shots), dtype=np.int32)
    labels = np.repeat(ids, shots)
    support, query = (
        centres[y] + rng.normal(size=(len(y), 6)) for y in (labels, np.repeat(ids, counts))
    )
    return support, labels, query


def logits(head, support, labels, query):
    state = head.adapt(tf.constant(support, tf.float32), tf.constant(labels))
    return head.classify(state, tf.constant(query, tf.float32)).numpy()


def prepared(support, labels, query, centre):
    support, query = unit(support), unit(query)
    middle = means_of(support, labels).mean(0) if centre else 0
    support, query = unit(support - middle), unit(query - middle)
    return support, query, means_of(support, labels)


def plain_tim(support, labels, query, entropy, weight, steps, rate):
    """Adam on central differences."""
    support, query, vectors = prepared(support, labels, query, False)

    def loss(w):
        logs = special.log_softmax(-7.5 * distances(support, w), 1)
        p = special.softmax(-7.5 * distances(query, w), 1)
        fit = -logs[np.arange(len(labels)), labels].mean()
        return fit - weight * entropy(p.mean(0)) + entropy(p).mean()

    nudges, m, v = 1e-6 * np.eye(vectors.size).reshape(-1, *vectors.shape), 0, 0
    for t in range(1, steps + 1):
        slopes = [(loss(vectors + d) - loss(vectors - d)) / 2e-6 for d in nudges]
        g = np.reshape(slopes, vectors.shape)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        vectors = vectors - rate * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    return -7.5 * distances(query, vectors)


def test_tim():
    expected = plain_tim(*task(), lambda p: special.entr(p).sum(-1), 3, 20, 0.01)
    found = logits(TimHead(20, 0.01, marginal_weight=3), *task())
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_alpha_tim_takes_its_alpha_from_the_shot():
    head = AlphaTimHead(20, 0.01)
    for shots, a in [((1, 1, 1), 2), ((1, 2, 4), 5), ((5, 5, 5), 7)]:
        expected = plain_tim(
            *task(shots), lambda p, a=a: (1 - (p**a).sum(-1)) / (a - 1), 1, 20, 0.01
        )
        np.testing.assert_allclose(logits(head, *task(shots)), expected, atol=2e-3)


def test_alpha_tim_tends_to_tim():
    near, tim = (logits(h, *task()) for h in (AlphaTimHead(20, 0.01, 15, 1.001), TimHead(20, 0.01)))
    np.testing.assert_allclose(near, tim, atol=0.05)


@pytest.mark.parametrize("centre", [False, True])
def test_bd_cspn(centre):
    labels = task()[1]
    support, query, means = prepared(*task(), centre)
    members = np.concatenate([support, query + support.mean(0) - query.mean(0)])
    cosines = unit(members) @ unit(means).T
    nearest = cosines.argmax(1)
    weighted = special.softmax(10 * cosines, 1).max(1)[:, None] * members
    expected = -5 * distances(query, means_of(weighted, nearest))
    np.testing.assert_allclose(logits(BdCspnHead(centre=centre), *task()), expected, atol=1e-4)

    nearest[: len(labels)] = labels
    means = [
        special.softmax(10 * cosines[nearest == c, c]) @ members[nearest == c] for c in range(3)
    ]
    found = logits(BdCspnHead(10, "within_class", centre), *task())
    np.testing.assert_allclose(found, 10 * query @ unit(np.array(means)).T, atol=1e-4)


@pytest.mark.parametrize(("centre", "steps"), [(False, 20), (True, 20), (True, 2), (True, 0)])
def test_laplacian_shot(centre, steps, monkeypatch):
    _, query, means = prepared(*task(), centre)
    d, links = distances(query, means), np.zeros((len(query), len(query)))
    np.put_along_axis(links, distances(query, query).argsort(1)[:, 1:3], 1, 1)
    expected, last = -d, np.inf
    for number in range(steps):
        expected = -d + 0.7 * links @ special.softmax(expected, 1)
        y = special.softmax(expected, 1)
        objective = np.sum(y * (np.log(y) + d - 0.7 * links @ y))
        if number >= 2 and abs(objective - last) <= 1e-6 * abs(last):
            break
        last = objective
    monkeypatch.setattr(laplacian_shot, "_PAIRS_AT_ONCE", 5 * len(query))  # Four chunks.
    found = logits(LaplacianShotHead(steps=steps, centre=centre), *task())
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_pt_map():
    labels = task()[1]
    support, query = (np.sign(x) * np.abs(x) ** 0.5 for x in task()[::2])
    support, query, means = prepared(support, labels, query, centre=True)

    def transport(means):
        plan = np.exp(-10 * distances(query, means))
        for _ in range(1000):
            plan *= len(query) / 3 / plan.sum(0)
            plan /= plan.sum(1, keepdims=True)
        return plan

    for _ in range(20):
        shares = np.vstack([np.eye(3)[labels], transport(means)])
        means += 0.2 * ((shares / shares.sum(0)).T @ np.vstack([support, query]) - means)
    found = special.softmax(logits(PtMapHead(), *task()), 1)
    np.testing.assert_allclose(found, transport(means), atol=1e-3)


def test_pt_map_shares_the_queries_equally_where_exponentials_underflow():
    found = special.softmax(logits(PtMapHead(scale=200, steps=1), *task()), 1)
    np.testing.assert_allclose(found.sum(0), 17 / 3, rtol=1e-2)


def test_among_copies_no_query_is_its_own_neighbour():
    others = laplacian_shot.nearest_others(tf.constant([[1.0, 0]] * 5), 2).numpy()
    assert others.shape == (5, 2)
    assert (others != np.arange(5)[:, None]).all()


@pytest.mark.parametrize("name", HEADS)
def test_one_trace_takes_any_pile_and_classes_that_look_the_same(name):
    head, vectors = HEADS[name](), tf.TensorSpec([None, 6])
    traced = tf.function(
        lambda support, labels, query: head.classify(head.adapt(support, labels), query),
        [vectors, tf.TensorSpec([None], tf.int32), vectors],
        autograph=False,
    )
    support, labels, query = task()
    np.testing.assert_allclose(traced(*task()), logits(head, *task()), atol=1e-4)
    for count in (0, 1, 2):
        for examples in (support, np.ones_like(support)):
            found = traced(examples, labels, query[:count]).numpy()
            assert found.shape == (count, 3)
            assert np.isfinite(found).all()


def test_a_backbone_trains_under_them():
    learner = make_learner(head=TimHead())
    with tf.GradientTape() as tape:
        loss = learner.objective(make_episode()).loss
    assert all(np.any(x) for x in tape.gradient(loss, learner.trainable_weights))


@pytest.mark.parametrize("name", ["alpha_tim", "laplacian_shot"])
@pytest.mark.slow
def test_a_classifier_takes_them_and_keeps_them(name, tmp_path):
    learner, episode = make_learner(head=HEADS[name](), max_shot=1), make_episode((2, 3, 4))
    classifier = scone_tf.FewShotClassifier(make_learner(max_shot=1), head=HEADS[name]())
    classifier.fit(episode.support_images.numpy(), episode.support_labels.numpy()).save(
        tmp_path / "c"
    )
    scores = scone_tf.FewShotClassifier.load(tmp_path / "c").predict_proba(
        episode.query_images.numpy()
    )
    factor = classifier._fitted.scorer.factor
    np.testing.assert_allclose(scores, special.softmax(factor * learner(episode), 1), atol=2e-3)
    with pytest.raises(InputError, match="transductive"):
        classifier.export(tmp_path / "served")


@pytest.mark.parametrize(
    ("cls", "name", "value"),
    [
        (TimHead, "steps", -1),
        (AlphaTimHead, "alpha", 1),
        (AlphaTimHead, "alpha", "high"),
        (BdCspnHead, "weighting", "paper"),
        (LaplacianShotHead, "neighbours", 0),
    ],
)
def test_bad_settings_are_named(cls, name, value):
    with pytest.raises(BadSetting, match=f"`{name}` is"):
        cls(**{name: value})
