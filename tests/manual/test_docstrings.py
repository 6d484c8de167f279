"""Every public name has an example in its docstring, and the examples run."""

import ast
import re
import shutil
import textwrap

import keras
import numpy as np
import pytest
import tensorflow as tf

import scone_tf
from scone_tf import api, backbones, data, extending, heads, layers, learners
from scone_tf.core import parts
from scone_tf.storage.pretrained import hub
from tests.labelling import samples
from tests.miniatures import SHORT, make_episode, make_learner
from tests.storage.pretrained import foreign

MODULES = (scone_tf, backbones, data, extending, heads, layers, learners)
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}


def example(name):
    """The indented paragraphs before the first section, such as `Args:`."""
    _, _, body = PUBLIC[name].__doc__.partition("\n")
    description = re.split(r"(?m)^    \w+:\n", body)[0]
    indented = [text for text in description.split("\n\n") if text.lstrip("\n").startswith(" " * 8)]
    return textwrap.dedent("\n\n".join(indented))


@pytest.mark.parametrize("name", PUBLIC)
def test_it_has_an_example(name):
    assert ast.parse(example(name)).body


@pytest.fixture(scope="module")
def folder(tmp_path_factory, miniature_records, tiny_run):
    """All that the examples suppose their reader to have."""
    root = samples.write_folders(tmp_path_factory.mktemp("docstrings"))
    (root / "support").rename(root / "examples")
    (root / "query").rename(root / "photos")
    (root / "RECORDS").symlink_to(miniature_records)
    shutil.copytree(tiny_run[0], root / "runs/demo")
    foreign.write_dinov2(root / "hub/facebook/dinov2-small")
    foreign.write_siglip(root / "hub/google/siglip2-base-patch16-224")
    foreign.write_timm(root / "hub/timm/resnet18.a1_in1k")
    return root


@pytest.fixture
def given(folder, tmp_path, monkeypatch):
    """The names that an example may use. Only downloads and the length of the work are changed."""
    monkeypatch.chdir(folder)
    monkeypatch.setattr(parts, "REGISTRY", dict(parts.REGISTRY))
    monkeypatch.setattr(hub, "_Remote", lambda name: hub.Repository(f"hub/{name[5:]}"))
    monkeypatch.setattr(keras.applications, "MobileNetV2", any_size_model)

    def evaluate_model(model, records, source="omniglot", **settings):
        short = {"way": 2, "shots": 2, "queries": 1, "episodes": 1}
        return api.evaluate_model(model, records, source, **(short | settings))

    def train_model(recipe, bindings):
        return api.train_model(recipe, bindings=[*bindings, *SHORT], run_dir=tmp_path)

    shortened = {"evaluate_model": evaluate_model, "train_model": train_model}
    for name, function in shortened.items():
        monkeypatch.setattr(scone_tf, name, function)
    names = {"np": np, "tf": tf, "keras": keras, "scone_tf": scone_tf, "__name__": "example"}
    names |= {"learner": make_learner(), "episode": make_episode()}
    names |= {"shots": np.array([1, 5]), "x": np.ones((2, 4, 4, 3), "float32")}
    return PUBLIC | shortened | names


def any_size_model(input_shape, include_top):
    layers = [keras.layers.Conv2D(2, 3, 8), keras.layers.BatchNormalization()]
    return keras.Sequential([keras.Input(input_shape), *layers])


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs_whole_and_gives_what_its_names_say(name, given):
    if ".attach(" in example(name):
        given["learner"] = learners.MetricLearner()
    exec(example(name), given)
    if "results" in given:
        assert given["results"]
        assert all(0 <= row["accuracy"] <= 100 for row in given["results"])
    if name == "FewShotClassifier":
        assert len(given["labels"]) == 6 and set(given["labels"]) <= set(samples.SHOTS)
    if name == "embed_images":
        assert len(np.unique(given["features"], axis=0)) == 6
    if "logits" in given:
        assert np.isfinite(given["logits"]).all()
