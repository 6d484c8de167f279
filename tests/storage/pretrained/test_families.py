import io
import os

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from PIL import Image

from scone_tf.backbones.embedding import Execution
from scone_tf.backbones.vit import ViT
from scone_tf.core.errors import InputError
from scone_tf.data import resizing
from scone_tf.encoding.encoder import Encoder
from scone_tf.learners import transfer
from scone_tf.storage import model_store
from tests.miniatures import arrays, distance, features, make_episode, make_learner
from tests.storage.pretrained import foreign

SHOTS = np.array([1, 1], np.int32)


def pictures(size, count=3):
    pixels = np.random.default_rng(1).integers(0, 256, (count, size, size, 3), np.uint8)
    return pixels, (pixels / 255 - foreign.MEAN) / foreign.STD


@pytest.mark.parametrize("depth", [18, pytest.param(50, marks=pytest.mark.slow)])
def test_timm_resnets_compute_what_their_files_describe(tmp_path, depth):
    model = model_store.load(str(foreign.write_timm(tmp_path, depth)))
    pixels, standardised = pictures(32)
    expected = foreign.timm_features(foreign.weights_of(tmp_path), standardised)
    assert distance([features(model, pixels, SHOTS)], [expected]) < 1e-5
    assert (model.origin.unknown_data, model.origin.public_data) == (True, "ImageNet-1k")


@pytest.mark.slow
@pytest.mark.parametrize(
    "variant", [{}, {"grid": 3}, {"grid": 4}, {"registers": 2}, {"gated": True}], ids=str
)
def test_dinov2_computes_what_its_files_describe(tmp_path, variant):
    learner = model_store.load(str(foreign.write_dinov2(tmp_path, **variant)))
    pixels, standardised = pictures(24)
    tokens = np.stack(
        [foreign.dinov2_tokens(foreign.weights_of(tmp_path), x) for x in standardised]
    )
    assert distance([features(learner, pixels, SHOTS)], [tokens[:, 0]]) < 1e-5

    learner = transfer.with_views(learner, ["blend:2:0.5"])
    places = [(x, y) for y in (-1, -1 / 3, 1 / 3, 1) for x in (-1, -1 / 3, 1 / 3, 1)]
    mean = np.average(tokens[:, -16:], 1, [np.exp(-4 * (x * x + y * y)) for x, y in places])
    ratio = np.linalg.norm(tokens[:, 0], axis=1) / np.linalg.norm(mean, axis=1)
    pooled = tokens[:, 0] + 0.5 * ratio[:, None] * mean
    assert distance([features(learner, pixels, SHOTS)], [pooled]) < 1e-5

    learner = transfer.with_views(learner, ["class:2", "centre:2", "mean:1", "spread:1"])
    bare = foreign.weights_of(tmp_path) | {"layernorm.weight": 1, "layernorm.bias": 0}
    early = np.stack([foreign.dinov2_tokens(bare, x, depth=1) for x in standardised])[:, -16:]
    views = [tokens[:, 0], mean, early.mean(1), np.log(early.std(1) + 1e-3)]
    expected = np.hstack([view / np.linalg.norm(view, axis=1, keepdims=True) for view in views])
    assert distance([features(learner, pixels, SHOTS)], [expected]) < 1e-5
    on_a_cpu = Execution(for_cpu=True, one_pass=True).trace(lambda x: features(learner, x, SHOTS))
    assert distance([on_a_cpu(pixels)], [expected]) < 1e-5


def test_both_towers_of_siglip_compute_what_its_files_describe(tmp_path):
    learner = model_store.load(str(foreign.write_siglip(tmp_path)))
    pixels, _ = pictures(24)
    expected = np.stack([foreign.Siglip(tmp_path, "vision").image(x) for x in pixels])
    assert distance([features(learner, pixels, SHOTS)], [expected]) < 1e-5
    encoder = Encoder(transfer.with_views(learner, ["mean:1", "class:2"]))
    units = expected / np.linalg.norm(expected, axis=1, keepdims=True)
    assert distance([encoder.embed(pixels)[:, 32:]], [units]) < 1e-5

    vectors = encoder.embed_texts(["A RED photo.", "sky " * 30, "\udcff"])
    words = (["a", "red", "photo", "."], ["sky"] * 30, ["<unk>"])
    assert (
        distance([vectors[:, 32:]], [list(map(foreign.Siglip(tmp_path, "text").text, words))])
        < 1e-5
    )
    assert not vectors[:, :32].any()


def test_a_backbone_under_a_classifier_and_in_16_bits_loads(tmp_path):
    plain = model_store.load(str(foreign.write_dinov2(tmp_path / "plain")))
    folder = foreign.write_dinov2(tmp_path / "other", prefix="dinov2.")
    halved = {k: v.astype(ml_dtypes.bfloat16) for k, v in foreign.weights_of(folder).items()}
    safetensors.numpy.save_file(halved, folder / "model.safetensors")
    other = model_store.load(str(folder / "model.safetensors"))
    assert 0 < distance(arrays(other).values(), arrays(plain).values()) < 0.005


@pytest.mark.parametrize("write", [foreign.write_timm, foreign.write_dinov2])
def test_pixels_are_those_of_the_weights_own_library(tmp_path, write):
    preprocessing = model_store.load(str(write(tmp_path))).preprocessing
    side, crop, start = (35, 32, round) if write is foreign.write_timm else (28, 24, int)
    for shape in [(50, 50), (61, 90), (93, 47), (20, 23), (120, 127), (35, 37)]:
        image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8))
        size = [int(side * length / min(shape)) for length in image.size]
        left, top = (start((length - crop) / 2) for length in size)
        expected = image.resize(size, Image.Resampling.BICUBIC).crop(
            (left, top, left + crop, top + crop)
        )
        image.save(file := io.BytesIO(), "PNG")
        resized = resizing.decode_and_resize(file.getvalue(), preprocessing)
        found = resizing.model_pixels(resized, preprocessing, invert=False)
        gaps = np.abs(found.numpy().astype(int) - np.asarray(expected))
        assert gaps.max() <= 1
        assert gaps.mean() < 0.02


@pytest.mark.parametrize(("family", "norms"), [("dinov2", 5), ("siglip", 6)])
def test_scone_conditions_every_layer_norm_of_a_vit(family, norms):
    learner = make_learner(ViT(16, 2, 2, 32, 4, 5, family=family), max_shot=12, train_only="film")
    with tf.GradientTape() as tape:
        loss = learner.objective(make_episode((1, 1))).loss
    tables = learner.backbone.film_tables()
    assert {w.path for w in learner.backbone.trainable_weights} == {t.path for t in tables}
    assert len(tables) == 2 * norms
    for gradient in tape.gradient(loss, tables):
        assert np.any(gradient[0])
        assert not np.any(gradient[-1])


def test_a_vit_runs_in_mixed_precision_and_comes_back_from_a_file(tmp_path):
    model = model_store.load(str(foreign.write_dinov2(tmp_path, registers=2, gated=True)))
    model_store.save(tmp_path / "model.safetensors", model)
    (tmp_path / "config.json").write_text('{"of": "some other program"}')
    again, (pixels, _) = model_store.load(str(tmp_path)), pictures(24)
    assert (model_store.weights_id(again), again.origin) == (
        model_store.weights_id(model),
        model.origin,
    )
    with Execution("mixed_bfloat16").scope():
        found = features(again, pixels, SHOTS)
    assert 0 < distance([found], [features(model, pixels, SHOTS)]) < 0.05


def rewrite(folder, change):
    weights = foreign.weights_of(folder)
    change(weights)
    safetensors.numpy.save_file(weights, folder / "model.safetensors")


TIMM, DINO, SIGLIP = foreign.write_timm, foreign.write_dinov2, foreign.write_siglip
FAULTS = [
    (TIMM, lambda f: foreign.edit(f / "config.json", architecture="resnet50d"), "'resnet50d'"),
    (TIMM, lambda f: foreign.edit(f / "config.json", architecture="resnet34"), "do not fit"),
    (TIMM, lambda f: foreign.edit(f / "config.json", pretrained_cfg={}), "lacks 'input_size'"),
    (TIMM, lambda f: foreign.edit(f / "config.json", model_args={"a": 1}), "model_args"),
    (TIMM, lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "Pickled"),
    (TIMM, lambda f: (f / "model.safetensors").write_text("<html>"), "damaged"),
    (TIMM, lambda f: rewrite(f, lambda w: w["bn1.bias"].fill(np.nan)), "finite"),
    (DINO, lambda f: (f / "config.json").write_text("{"), "damaged"),
    (DINO, lambda f: foreign.edit(f / "config.json", hidden_act="relu"), "activation"),
    (DINO, lambda f: (f / "preprocessor_config.json").unlink(), "no preprocessor_config"),
    (DINO, lambda f: foreign.edit(f / "preprocessor_config.json", do_normalize=False), "steps"),
    (DINO, lambda f: rewrite(f, lambda w: w.pop("layernorm.bias")), "lacks 'layernorm.bias'"),
    (SIGLIP, lambda f: foreign.edit(f / "config.json", vision_config={"hidden_act": "a"}), "activ"),
    (SIGLIP, lambda f: foreign.edit(f / "config.json", model_type="siglip2"), "fixed resolution"),
    (SIGLIP, lambda f: foreign.edit(f / "preprocessor_config.json", do_resize=False), "steps"),
    (
        SIGLIP,
        lambda f: rewrite(f, lambda w: w.pop("vision_model.head.probe")),
        "lacks 'head.probe'",
    ),
    (SIGLIP, lambda f: os.truncate(f / "model.safetensors", 30_000), "damaged.*download it again"),
]


@pytest.mark.parametrize(("write", "spoil", "phrase"), FAULTS)
def test_files_that_would_give_other_features_are_refused(tmp_path, write, spoil, phrase):
    spoil(write(tmp_path / "m"))
    with pytest.raises(InputError, match=phrase):
        model_store.load(str(tmp_path / "m"))
