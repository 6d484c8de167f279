import gin
import numpy as np
import pytest

from scone_tf import config
from scone_tf.core import parts
from scone_tf.core.errors import InputError
from scone_tf.heads.whitened import WhitenedHead

RECIPES = sorted(path.name for path in config.config_folder().glob("*.gin"))
MACROS = {
    "pretrain_steps": (11, lambda r: r.pretraining.steps),
    "finetune_steps": (12, lambda r: r.finetuning.steps),
    "validate_every": (13, lambda r: r.validate_every),
    "checkpoint_every": (14, lambda r: r.checkpoint_every),
    "valid_episodes": (15, lambda r: r.valid_episodes),
    "test_episodes": (16, lambda r: r.test_episodes),
    "episodes_per_update": (17, lambda r: r.finetuning.episodes_per_update),
    "image_size": (48, lambda r: r.preprocessing.image_size),
    "max_shot": (19, lambda r: r.learner.conditioning.max_shot),
    "precision": ("mixed_float16", lambda r: r.hardware.precision),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_takes_every_macro_from_any_folder(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bindings = [f"{macro}={value!r}" for macro, (value, _) in MACROS.items()]
    configured = config.load([f"gin/{name}"], bindings)
    for value, read in MACROS.values():
        assert read(configured.recipe) == value
    (tmp_path / "saved.gin").write_text(configured.text)
    assert config.load(["saved.gin"]).settings == configured.settings


@pytest.mark.parametrize(
    ("name", "layout", "head", "statistics", "train_only", "max_shot", "test_episodes"),
    [
        ("scone_md", "torchvision", "CosineHead", "frozen", "film", 200, 1000),
        ("scone_imagenet", "meta_dataset", "EuclideanHead", "support", None, 200, 600),
        ("scone_shots", "meta_dataset", "EuclideanHead", "support", None, 40, 600),
    ],
)
def test_the_papers_settings(name, layout, head, statistics, train_only, max_shot, test_episodes):
    recipe = config.load([f"gin/{name}.gin"]).recipe
    learner = recipe.learner
    assert (recipe.backbone.depth, recipe.backbone.layout) == (18, layout)
    assert parts.describe(learner.head)["kind"] == head
    assert (learner.statistics, learner.train_only) == (statistics, train_only)
    assert (learner.conditioning.rows, learner.weight_decay) == (max_shot, 1e-8)
    assert (recipe.preprocessing.image_size, recipe.test_episodes) == (128, test_episodes)
    assert (recipe.validate_every, recipe.valid_episodes) == (2000, 600)


@pytest.mark.parametrize("name", ["scone_shots", "scone_shots_small"])
@pytest.mark.parametrize("shots", [5, (2, 9)])
def test_train_shots_govern_training_and_validation(name, shots):
    recipe = config.load([f"gin/{name}.gin"], [f"train_shots={shots}"]).recipe
    assert recipe.train_config.shot == recipe.valid_config.shot == shots


@pytest.mark.parametrize("name", ["scone_shots_small", "scone_small", "scone_md"])
def test_the_recommended_part_replaces_the_head_and_keeps_the_recipes_test(name):
    plain = config.load([f"{name}.gin"]).recipe
    ours = config.load([f"{name}.gin", "parts/conditioning/recommended.gin"]).recipe
    assert parts.describe(ours.learner.head.inner) == parts.describe(WhitenedHead(0.5))
    assert (ours.learner.conditioning.rows, ours.learner.conditioning.max_shot) == (
        4,
        plain.learner.conditioning.max_shot,
    )
    assert (ours.test_config, ours.train_config.shot_power) == (plain.test_config, 1)


def test_a_part_changes_one_axis():
    recipe = config.load(["gin/scone_md.gin", "gin/parts/backbone/conv4.gin"]).recipe
    assert (type(recipe.backbone).__name__, recipe.learner.train_only) == ("Conv4", "film")


def test_a_misspelt_binding_names_its_file_and_line(tmp_path):
    path = tmp_path / "mine.gin"
    path.write_text("include 'gin/demo.gin'\n\nShotConditioning.smothing = 0.3\n")
    with pytest.raises(InputError, match=r"mine.gin, line 3.*'ShotConditioning.smoothing'"):
        config.load([str(path)])


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("finetune_step=5", "Did you mean 'finetune_steps'"),
        ("finetune_steps=-1", "whole number"),
        ("precision=float32", "with quotes around text"),
        ("precision='half'", "Use one of"),
        ("Recipe.backbone=@Resnet()", "Did you mean 'ResNet'"),
        ("Recipe.backbone=@ResNet", "parentheses"),
        ("ResNet.depth=34", "does not use"),
        ("trian/EpisodeConfig.way=3", "train/EpisodeConfig.way"),
        ("film_penalty=1e999", "not a finite number"),
        ("max_shot=%max_shot", "refers to itself"),
    ],
)
def test_bad_bindings_are_explained(binding, message):
    with pytest.raises(InputError, match=message):
        config.load(["gin/demo.gin"], [binding])


@pytest.mark.parametrize(
    ("name", "message"),
    [("gin/scone_mb.gin", "Did you mean 'gin/scone_md.gin'"), ("gin/parts/base.gin", "image_size")],
)
def test_bad_files_are_explained(name, message):
    with pytest.raises(InputError, match=message):
        config.load([name])


PARTS = config.config_folder() / "parts"


@pytest.mark.slow
@pytest.mark.parametrize("learner", sorted(path.stem for path in PARTS.glob("learner/*.gin")))
def test_every_learner_takes_a_scheme_with_nothing_else_to_set(learner):
    files = ["scone_shots_small.gin", f"parts/learner/{learner}.gin", "parts/difficulty/easy.gin"]
    recipe = config.load(files).recipe
    assert (recipe.finetuning.sampling.scheme, recipe.finetuning.per_update) == ("easy", 4)
    unconditioned = ("cnaps", "norm", "pf", "simple_shot", "finetune", "baseline_plus_plus")
    assert recipe.learner.conditioning.rows == (1 if learner.endswith(unconditioned) else 40)


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_takes_a_scheme(name):
    stage = config.load([name, "parts/difficulty/uniform_by_shape.gin"]).recipe.finetuning
    assert (stage.sampling.title, stage.per_update >= 4) == ("uniform, by shape", True)


@pytest.mark.parametrize("learner", ["maml", "first_order_maml", "anil"])
def test_fixed_outputs_refuse_a_variable_way(learner):
    with pytest.raises(InputError, match=r"has 5 outputs.*way is variable.*Proto-MAML"):
        config.load(["scone_small.gin", f"parts/learner/{learner}.gin"])


@pytest.mark.parametrize(
    ("method", "rows", "penalty", "train_only", "steps"),
    [
        ("standard", 1, 0, None, 7),
        ("l2_bn", 1, 1e-4, None, 7),
        ("control", 1, 1e-4, "film", 7),
        ("no_smoothing", 9, 1e-4, None, 7),
        ("fixed_shot", 1, 1e-4, None, 7),
        ("est", 1, 1e-4, None, 0),
        ("classifier_baseline", 1, 1e-4, None, 0),
    ],
)
def test_a_baseline_stays_itself_whatever_the_macros(method, rows, penalty, train_only, steps):
    macros = ["max_shot=9", "film_penalty=1e-4", "finetune_steps=7"]
    configured = config.load(["scone_imagenet.gin", f"parts/method/{method}.gin"], macros)
    recipe, learner = configured.recipe, configured.recipe.learner
    found = (
        learner.conditioning.rows,
        learner.film_penalty,
        learner.train_only,
        recipe.finetuning.steps,
    )
    assert found == (rows, penalty, train_only, steps)
    assert ("max_shot" in configured.unused_bindings) == (rows == 1)
    assert (learner.conditioning.smoothing == 0) == (method == "no_smoothing")
    assert (recipe.train_config.shot, recipe.test_config.shot) == (
        5 if method == "fixed_shot" else None,
        None,
    )


def test_a_programs_own_gin_survives_even_with_a_name_of_ours():
    expected = config.load(["gin/demo.gin"]).settings
    with gin.config.interactive_mode():
        mine = gin.external_configurable(lambda x=1: x, "Hardware", module="mine")
    gin.parse_config("mine.Hardware.x = 5")
    with gin.config_scope("train"):
        assert config.load(["gin/demo.gin"]).settings == expected
    assert mine() == 5


def test_numpy_values_are_taken_as_plain_ones():
    overrides = {"seed": np.int64(3), "train_sources": list(np.array(["a", "b"]))}
    recipe = config.load(["gin/demo.gin"], overrides=overrides).recipe
    assert (recipe.seed, recipe.train_sources) == (3, ("a", "b"))


@pytest.mark.parametrize("name", RECIPES)
def test_no_recipe_penalises_rows_that_an_episode_does_not_use(name):
    assert config.load([name]).recipe.learner.penalised_rows == "mixed"
