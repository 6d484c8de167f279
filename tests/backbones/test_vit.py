import re

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

from scone_tf.backbones.embedding import PLAIN, Embedder, Execution
from scone_tf.backbones.vit import ViT
from scone_tf.core.errors import BadSetting
from scone_tf.layers import module
from scone_tf.layers.context import Context
from scone_tf.learners import MetricLearner, transfer
from scone_tf.storage import model_store
from scone_tf.system import runtime
from tests.miniatures import arrays, attached, features, make_episode

IMAGES = make_episode().support_images


def small(**settings):
    return attached(MetricLearner(), ViT(8, 3, 2, 8, 8, 2, registers=1, **settings))


@pytest.mark.slow
@pytest.mark.parametrize("cut", [0, 2])
@pytest.mark.parametrize("views", [[], ["blend:3"], ["class:3", "mean:1", "spread:2"], ["class:1"]])
def test_its_two_portions_give_its_features(cut, views):
    learner = small(views=views)
    encoder, _ = learner.adapt_encoder(None, tf.constant([0, 1]))
    lower, upper = (
        Embedder(learner.backbone, learner.preprocessing, PLAIN, portion)
        for portion in learner.backbone.split(cut, 16)
    )
    found, _ = upper(encoder, lower(encoder, IMAGES)[0])
    np.testing.assert_allclose(found, learner.embed(encoder, IMAGES), atol=1e-5)


def test_other_views_share_the_weights_and_leave_the_source(tmp_path):
    source = small()
    before = features(source, IMAGES)
    other = transfer.with_views(source, ["mean:1", "class:3"], image_size=24)
    assert (other.feature_size, other.preprocessing.image_size) == (16, 24)
    ours, theirs = (module.named_weights(each.backbone) for each in (other, source))
    assert {name: id(x) for name, x in ours.items()} == {name: id(x) for name, x in theirs.items()}
    np.testing.assert_array_equal(features(source, IMAGES), before)
    other.save(tmp_path / "other.keras")
    np.testing.assert_equal(arrays(model_store.read(tmp_path / "other.keras")), arrays(other))


@pytest.mark.parametrize(
    ("stored", "views"),
    [
        ({"patch_weight": 0.0}, ()),
        ({"patch_weight": 1e-05}, ("blend:3:1e-05",)),
        ({"patch_weight": 1.0, "views": ["mean:1"]}, ("mean:1",)),
    ],
)
def test_a_stored_patch_weight_becomes_a_view(stored, views):
    config = small().get_config()
    del config["backbone"]["views"]
    config["backbone"] |= stored
    assert MetricLearner.from_config(config).backbone.views == views


@pytest.mark.parametrize("views", ["mean:1", ["mean:4"], ["mean:1:0.5"], ["max:1"], ["blend:1:-1"]])
def test_a_wrong_view_is_refused(views):
    with pytest.raises(BadSetting, match="a block from 1 to 3"):
        ViT(8, 3, 2, 8, views=views)


def test_on_a_cpu_all_blocks_share_one_trace():
    learner = small(views=["mean:3"])
    embed = Execution(for_cpu=True, one_pass=True).trace(lambda x: features(learner, x))
    operations = embed.get_concrete_function(IMAGES).graph.get_operations()
    called = [op.get_attr("f").name for op in operations if op.type == "PartitionedCall"]
    assert (len(called), len(set(called))) == (3, 1)


def test_onednn_fuses_a_blocks_norms_and_its_gelu():
    learner = small()
    state, _ = learner.adapt_encoder(None, tf.constant([0, 1]))
    block = PLAIN.trace(
        lambda x: learner.backbone.blocks[0](x, context=Context(state, for_cpu=True)),
        [tf.TensorSpec([None, 6, 8])],
    )
    with context.collect_graphs(optimized=True) as graphs:
        block(tf.ones([2, 6, 8]))
    nodes = [node for graph in graphs for node in graph.node]
    fused = [list(node.attr["fused_ops"].list.s) for node in nodes]
    assert [node.op for node in nodes].count("_MklLayerNorm") == 2 * runtime.uses_onednn()
    assert [b"BiasAdd", b"GeluExact"] in fused or not runtime.uses_onednn()


@pytest.mark.slow
def test_keras_hubs_dinov2_gives_the_same_class_token():
    hub, shape = pytest.importorskip("keras_hub"), (16, 16, 3)
    theirs = hub.models.DINOV2Backbone(
        8, 2, 8, 2, 12, image_shape=shape, position_embedding_shape=shape[:2], apply_layernorm=True
    )
    learner = attached(MetricLearner(), ViT(8, 2, 2, 12, 8, 2))
    ours = arrays(learner.backbone)
    positions = np.vstack([np.zeros((1, 8)), ours.pop("backbone/positions").reshape(4, 8)])
    roles = {"attention_output": "output", "fc1": "expand", "fc2": "contract"}
    roles |= {"projection": "patches", "layernorm": "norm"}
    for weight in theirs.weights:
        *_, layer, name = weight.path.split("/")
        block = re.search(r"layers_(\d)", weight.path)
        if name == "mask_token":
            continue
        if name.endswith("position_embeddings"):
            value = positions
        elif name == "cls_token":
            value = ours.pop("backbone/tokens")
        elif name == "lambda1":
            value = ours.pop(f"block{block[1]}/gain{layer[-1]}")
        else:
            prefix = f"block{block[1]}." if block else ""
            value = ours.pop(f"{prefix}{roles.get(layer, layer)}/{name}")
        weight.assign(value.reshape(weight.shape))
    assert not ours
    standardised = (IMAGES.numpy() / 255 - learner.preprocessing.mean) / learner.preprocessing.std
    expected = theirs({"images": np.float32(standardised)})[:, 0]
    np.testing.assert_allclose(features(learner, IMAGES), expected, atol=1e-4)
