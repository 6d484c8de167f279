"""Our heads against easyfsl 1.5.0's methods, whose answers record_easyfsl.py has stored."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from scone_tf import heads
from scone_tf.layers import module

RECORDED = dict(np.load(Path(__file__).with_name("easyfsl.npz")))
HEADS = {
    "simple_shot": lambda: heads.SimpleShotHead(1, "cosine", scale=1),
    "finetune": lambda: heads.FinetuneHead(steps=200, rate=1e-4, scale=1),
    "finetune_further": heads.FinetuneHead,
    "matching": lambda: heads.MatchingNetworksHead(full_context=True, reads=None),
    "pt_map": lambda: heads.PtMapHead(steps=10, centre=False),
    "tim": heads.TimHead,
    "bd_cspn": lambda: heads.BdCspnHead(1, "within_class", centre=False),
    "laplacian_shot": lambda: heads.LaplacianShotHead(centre=False),
}


def recorded(name):
    prefix = f"{name}:"
    return {key.removeprefix(prefix): x for key, x in RECORDED.items() if key.startswith(prefix)}


def traced_logits(head, support, query):
    """As `evaluate` gets them: from a trace that knows no count."""
    vectors = tf.TensorSpec([None, support.shape[1]])
    return tf.function(
        lambda support, labels, query: head.classify(head.adapt(support, labels), query),
        [vectors, tf.TensorSpec([None], tf.int32), vectors],
        autograph=False,
    )(support, RECORDED["labels"], query)


@pytest.mark.parametrize("name", HEADS)
def test_the_probabilities_agree(name):
    head = HEADS[name]()
    head.create_weights(RECORDED["support"].shape[1], np.random.default_rng(0))
    if head.fitting_episodes:
        head.fit_classes(np.split(RECORDED["training"], [2]))
    else:
        module.assign(module.named_weights(head), recorded(name), name)
    logits = traced_logits(head, RECORDED["support"], RECORDED["query"])
    np.testing.assert_allclose(special.softmax(logits, 1), RECORDED[name], atol=1e-4)


@pytest.mark.parametrize("maps", ["one_cell", "small", "usual", "large"])
def test_the_relation_scores_agree(maps):
    weights = recorded(maps)
    support, query, scores = (weights.pop(name) for name in ("support", "query", "scores"))
    head = heads.RelationHead(len(weights["head.conv1/norm_scale"]))
    head.create_weights(support.shape[1], np.random.default_rng(0))
    module.assign(module.named_weights(head), weights, maps)
    assert np.ptp(scores) > 0.01
    logits = traced_logits(head, support, query)
    np.testing.assert_allclose(logits, special.logit(scores), atol=2e-5)
