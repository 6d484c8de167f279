import json

import pytest

import scone_tf
from scone_tf import config
from scone_tf.backbones.vit import ViT
from scone_tf.storage import model_store
from tests.miniatures import arrays, call_evaluate, call_train
from tests.storage.pretrained import foreign

pytestmark = pytest.mark.slow
SHORT = ("finetune_steps=4", "validate_every=4", "valid_episodes=1", "test_episodes=2")
SHORT += ("test_shots=[2]", "ShotConditioning.eval_candidates=[]", "Finetuning.curve_smoothing=0")


def test_a_recipe_takes_its_backbone_and_preprocessing_from_the_weights(glyph_records, tmp_path):
    weights = foreign.write_dinov2(tmp_path / "dino")
    flags = [f"--init_from={weights}", "--gin_bindings=MetricLearner.train_only='film'"]
    trained = call_train(glyph_records, tmp_path / "run", *SHORT, flags=flags)
    assert trained.status == 0, trained.err
    assert "pre-trained on LVD-142M" in trained.err
    start, tuned = (model_store.load(str(path)) for path in (weights, tmp_path / "run"))
    assert isinstance(tuned.backbone, ViT)
    assert tuned.conditioning.rows == 4
    assert tuned.preprocessing.mean == start.preprocessing.mean
    assert set(tuned.origin.trained_on) == {"glyphs", "runes"}
    assert tuned.origin.public_data == "LVD-142M"
    assert (arrays(tuned)["patches/kernel"] == arrays(start)["patches/kernel"]).all()


def test_a_tf1_checkpoint_trains_and_evaluates(glyph_records, tmp_path):
    weights = foreign.meta_dataset_weights("four_layer_convnet")
    prefix = foreign.write_checkpoint(tmp_path / "old" / "model_7.ckpt", weights)
    prefix.with_name("operative_config.gin").write_text("DataConfig.image_height = 16\n")
    trained = call_train(glyph_records, tmp_path / "run", *SHORT, flags=[f"--init_from={prefix}"])
    assert trained.status == 0, trained.err
    assert arrays(model_store.load(str(tmp_path / "run")))["conv1.norm/mean"].any()

    flags = ["--sources=glyphs", "--episodes=2", f"--output={tmp_path / 'results.json'}"]
    tested = call_evaluate(glyph_records, prefix, *flags)
    assert "not recorded" in tested.err
    (row,) = json.loads((tmp_path / "results.json").read_text())["results"]
    assert (row["model"], row["batch_norm"]) == ("old/model_7.ckpt", "support")


def test_the_part_for_public_weights_trains_only_the_tables():
    names = ["gin/scone_shots_small.gin", "gin/parts/public_weights.gin"]
    recipe = config.load(names, overrides={"init_from": "hf://timm/resnet18.a1_in1k"}).recipe
    assert (recipe.learner.train_only, recipe.steps["pretrain"]) == ("film", 0)


def test_scone_tunes_siglip_whose_names_then_work_and_whose_folder_stays_private(
    glyph_records, tmp_path
):
    weights = foreign.write_siglip(tmp_path / "siglip")
    flags = [f"--init_from={weights}", "--gin_bindings=MetricLearner.train_only='film'"]
    assert call_train(glyph_records, tmp_path / "run", *SHORT, flags=flags).status == 0
    flags = ["--head=ClapHead", "--sources=glyphs", "--way=2", "--shots=1", "--episodes=2"]
    tested = call_evaluate(glyph_records, tmp_path / "run", *flags)
    assert tested.status == 0 and "CLAP" in tested.out, tested.err
    scone_tf.share_model(tmp_path / "run", tmp_path / "shared")
    assert not any(bytes(tmp_path) in x.read_bytes() for x in (tmp_path / "shared").iterdir())
