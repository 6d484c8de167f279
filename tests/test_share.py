"""A shared model is the same model, from its folder and from the hub, and its card is true."""

import numpy as np
import pytest
from huggingface_hub import ModelCard

import scone_tf
from scone_tf import heads, learners, share
from scone_tf.core import parts
from scone_tf.core.origin import Origin
from scone_tf.extending import register
from scone_tf.storage import model_store
from tests.miniatures import (
    assert_refused,
    attached,
    call,
    make_episode,
    make_learner,
    results,
    with_origin,
)
from tests.storage.pretrained.test_hub import hub  # noqa: F401


@pytest.mark.slow
@pytest.mark.parametrize(("place", "stage"), [("", "finetune"), ("pretrain", "pretrain")])
def test_a_run_is_shared_with_its_own_results(place, stage, tiny_run, tmp_path):
    assert call(share, f"--model={tiny_run[0] / place}", f"--output={tmp_path}").status == 0
    card = ModelCard.load(tmp_path / "README.md")
    assert (card.data.library_name, card.data.pipeline_tag) == ("scone_tf", "image-classification")
    for row in results(tiny_run[0]):
        figure = f"{row['accuracy']:.2f} ± {row['ci95']:.2f}"
        assert (figure in card.text) == (row["stage"] == stage)
    classes = scone_tf.load_model(tmp_path).origin.trained_on["runes"]
    assert f"runes ({len(classes)} classes)" in card.text
    for path in tmp_path.iterdir():
        assert str(tiny_run[0].parent).encode() not in path.read_bytes()


def test_it_loads_from_its_folder_and_from_the_hub(hub, tmp_path):  # noqa: F811
    learner = with_origin(make_learner(), Origin("run", "finetune", trained_on={"a": ["b"]}))
    folder = tmp_path / "us" / "ours"
    scone_tf.share_model(learner, folder)
    for reference in (folder, "hf://us/ours"):
        loaded = scone_tf.load_model(reference)
        assert loaded.origin == learner.origin
        np.testing.assert_array_equal(loaded(make_episode()), learner(make_episode()))
    hub.requests.clear()
    scone_tf.load_model("hf://us/ours")
    assert not hub.requests


def test_the_card_warns_of_outside_data_and_code_and_keeps_names_as_text(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "REGISTRY", dict(parts.REGISTRY))
    head = register(type("Mine", (heads.CosineHead,), {"__module__": "my_heads"}))
    name = "a\n\n<img src=x>"
    origin = Origin("run", trained_on={name: []}, unknown_data=True, public_data="ImageNet-1k")
    scone_tf.share_model(with_origin(attached(learners.MetricLearner(head())), origin), tmp_path)
    text = (tmp_path / "README.md").read_text()
    assert "SCONE_PARTS=my_heads," in text and "trained on ImageNet-1k" in text
    assert [line[:4] for line in text.splitlines() if "<img" in line] == ["    "]


def test_no_file_is_replaced(tmp_path):
    model_store.save(tmp_path / "model", make_learner())
    (tmp_path / "README.md").write_text("Mine")
    assert_refused(call(share, f"--model={tmp_path}/model", f"--output={tmp_path}"), "README.md")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["README.md", "model"]
    assert (tmp_path / "README.md").read_text() == "Mine"
    assert_refused(call(share, f"--model={tmp_path}/model", "--output=hf://us/ours"), "local paths")
