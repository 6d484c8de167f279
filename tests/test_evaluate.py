import json
import shutil

import numpy as np
import pytest

import scone_tf
from scone_tf.core.origin import Origin
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.data.spec import SPEC_FILE
from scone_tf.encoding import presets
from scone_tf.encoding.encoder import Encoder
from scone_tf.evaluation.stored import StoredFeatures
from scone_tf.heads import CosineHead, TipAdapterHead
from scone_tf.layers import module
from scone_tf.layers.conditioning import ShotConditioning
from scone_tf.learners import MetricLearner
from scone_tf.storage import model_store
from tests.miniatures import assert_refused, attached, call_evaluate, make_learner, with_origin
from tests.storage.pretrained import foreign


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    origin = Origin("test", trained_on={"glyphs": ["glyphs_003"]})
    model_store.save(path, with_origin(make_learner(), origin))
    return path


def rows_of(records, model, folder, *flags):
    finished = call_evaluate(records, model, f"--output={folder / 'out.json'}", *flags)
    assert finished.status == 0, finished.err
    return json.loads((folder / "out.json").read_text())["results"], finished


@pytest.mark.slow
def test_it_reproduces_a_runs_own_test(glyph_records, tiny_run, tmp_path):
    flags = ["--sources=glyphs", "--way=5", "--shots=1,4", "--queries=3", "--episodes=10"]
    rows, finished = rows_of(glyph_records, tiny_run[0], tmp_path, *flags, "--precision=float32")
    assert rows == json.loads((tiny_run[0] / "results.json").read_text())["results"][-2:]
    assert "Warning" not in finished.err


def test_variable_episodes_and_shots_beyond_the_table(glyph_records, model, tmp_path):
    rows, _ = rows_of(glyph_records, model, tmp_path, "--episodes=3")
    assert [(r["source"], r["way"], r["shot"]) for r in rows] == [
        ("glyphs", None, None),
        ("runes", None, None),
    ]
    rows, _ = rows_of(glyph_records, model, tmp_path, "--episodes=3", "--shots=9", "--way=2")
    assert (rows[0]["shot"], rows[0]["max_shot"], len(rows[0]["episode_accuracies"])) == (9, 6, 3)


@pytest.mark.slow
def test_a_smoothing_that_is_asked_for_replaces_the_chosen_one(glyph_records):
    def model(chosen, candidates=()):
        conditioning = ShotConditioning(6, 0.5, chosen, candidates)
        return attached(MetricLearner(CosineHead(), conditioning))

    def tested(start, **changes):
        (row,) = scone_tf.evaluate_model(start, glyph_records, "glyphs", episodes=2, **changes)
        return row["smoothing"], row["episode_difficulties"]

    chosen, as_in_training = tested(model(0.0)), tested(model(0.5))
    assert chosen[1] != as_in_training[1]
    for start in (model(0.0), model(0.0, candidates=(0.0, 0.9))):
        assert tested(start, bindings="ShotConditioning.eval_smoothing=0.5") == as_in_training
    assert tested(model(0.0), learner=model(0.5)) == as_in_training
    assert tested(model(0.0), learner=model(None)) == chosen
    assert tested(model(None), learner=model(0.0, candidates=(0.0, 0.5))) == as_in_training


def test_classes_seen_in_training_are_counted_in_the_row(glyph_records, model, tmp_path):
    rows, finished = rows_of(glyph_records, model, tmp_path, "--split=train", "--episodes=1")
    assert [(row["seen_classes"], row["classes"]) for row in rows] == [(1, 12), (0, 6)]
    assert "1 of the 12 classes of glyphs/train overlap" in finished.err
    assert "glyphs§" in finished.out and "runes§" not in finished.out


def test_records_under_a_benchmarks_name_are_marked_as_unofficial(glyph_records, tmp_path):
    def guess(support, labels, query):
        return np.zeros((len(query), 5))

    for name in ("dtd", "mine"):
        shutil.copytree(glyph_records / "runes", tmp_path / name)
    dtd, mine = scone_tf.evaluate_model(
        guess, tmp_path, way=5, shots=1, episodes=1, preprocessing=Preprocessing(8)
    )
    assert "6/5/5 classes" in dtd["unofficial"] and mine["unofficial"] is None
    assert dtd["records_id"] == mine["records_id"]


@pytest.mark.slow
def test_upstreams_records_as_they_are(real_data, tiny_run, tmp_path):
    root = next(real_data("upstream_records").rglob(SPEC_FILE)).parent.parent
    records = tmp_path / "records"
    (records / "traffic_sign").mkdir(parents=True)
    for path in (root / "traffic_sign").iterdir():
        (records / "traffic_sign" / path.name).symlink_to(path)
    (row,), _ = rows_of(records, tiny_run[0], tmp_path, "--way=5", "--shots=20", "--episodes=50")
    assert row["accuracy"] - row["ci95"] > 20


@pytest.mark.parametrize(
    ("flag", "phrase"),
    [
        ("--shots=one", "whole numbers"),
        ("--shots=0", "at least 1"),
        ("--way=50", "Lower the way"),
        ("--split=val", "train|valid|test"),
        ("--sources=rune", "Did you mean 'runes'"),
        ("--precision=half", "Use one of"),
        ("--output=.", "is a folder"),
    ],
)
def test_mistakes(glyph_records, model, flag, phrase):
    assert_refused(call_evaluate(glyph_records, model, flag), phrase)


def test_what_is_not_a_model(glyph_records, model, tmp_path):
    assert_refused(call_evaluate(glyph_records, tmp_path), "no finished model")
    (tmp_path / "cut").write_bytes(model.read_bytes()[:-4])
    assert_refused(call_evaluate(glyph_records, tmp_path / "cut"), "damaged")


FEW = {"way": 5, "shots": 2, "queries": 2, "episodes": 6, "precision": "float32"}


def test_another_image_size_is_the_same_weights_under_another_name(glyph_records):
    training = {"method": "Mine", "valid_accuracy": 99.0, "valid_curve": [[0, 99.0]], "way": 5}
    learner = with_origin(make_learner(), Origin("run", training=training))
    twin = make_learner(size=24)
    module.assign(module.named_weights(twin), model_store.arrays(learner), "the learner")
    (expected,) = scone_tf.evaluate_model(twin, glyph_records, "glyphs", **FEW)
    (row,) = scone_tf.evaluate_model(learner, glyph_records, "glyphs", image_size=24, **FEW)
    assert row["episode_difficulties"] == expected["episode_difficulties"]
    assert (row["image_size"], row["training"]) == (24, {"method": "run at 24 px", "way": 5})
    assert learner.origin.training == training and learner.preprocessing.image_size != 24


@pytest.mark.slow
def test_stored_features_serve_only_equal_weights_and_rows(glyph_records, tmp_path, monkeypatch):
    stored, put = [], StoredFeatures.put
    monkeypatch.setattr(StoredFeatures, "put", lambda *a: (stored.append(len(a[1])), put(*a)))
    learner = make_learner()
    table = learner.backbone.film_tables()[0]
    table.assign(np.random.default_rng(0).uniform(0.5, 2, table.shape))

    def embedded(**changes):
        """How many images a test embeds, if its figures are those of a test without the cache."""
        stored.clear()
        kept, fresh = (
            scone_tf.evaluate_model(learner, glyph_records, "glyphs", cache=cache, **FEW | changes)
            for cache in (tmp_path, None)
        )
        assert kept[0]["episode_difficulties"] == pytest.approx(
            fresh[0]["episode_difficulties"], abs=2e-4
        )
        return sum(stored)

    first = embedded()
    assert embedded(head="WhitenedHead") == 0
    assert 0 < embedded(episodes=12) < first
    assert embedded(shots=3, queries=1) == first
    table.assign(table * 2)
    assert embedded() == first


@pytest.mark.slow
def test_a_preset_is_tested_as_predict_uses_it(glyph_records, tmp_path, monkeypatch):
    weights = foreign.write_dinov2(tmp_path / "dino")
    monkeypatch.setitem(presets.PRESETS, "fast", presets.Preset(str(weights), 28))
    (row,) = scone_tf.evaluate_model("fast", glyph_records, "glyphs", **FEW)
    learner, head = presets.open_model("fast")

    def as_predict(support, labels, query):
        state, features = learner.adapt_encoder(support, labels)[0], learner.embed
        return head.classify(head.adapt(features(state, support), labels), features(state, query))

    (expected,) = scone_tf.evaluate_model(
        as_predict, glyph_records, "glyphs", preprocessing=learner.preprocessing, **FEW
    )
    assert row["episode_difficulties"] == pytest.approx(expected["episode_difficulties"], abs=1e-3)
    assert (row["training"]["method"], row["image_size"], row["unknown_data"]) == ("fast", 28, True)


@pytest.mark.slow
def test_names_reach_heads_and_outside_functions(glyph_records, tmp_path):
    folder, seen = foreign.write_siglip(tmp_path), []
    learner = scone_tf.load_model(folder)
    encoder = Encoder(learner)

    def tip_adapter(support, labels, query, class_names):
        seen.append(class_names)
        names = encoder.embed_texts([f"a {name.replace('_', ' ')}" for name in class_names])
        state = TipAdapterHead().adapt_to_names(encoder.embed(support), labels, names)
        return TipAdapterHead().classify(state, encoder.embed(query))

    # The tiny tokenizer knows these words, so that each class has a vector of its own.
    records = shutil.copytree(glyph_records / "glyphs", tmp_path / "records/glyphs").parent
    spec = json.loads((records / "glyphs" / SPEC_FILE).read_text())
    words = ["blue_sky", "red", "green", "sky", "photo", "red_sky"]
    spec["class_names"] |= {str(18 + number): word for number, word in enumerate(words)}
    (records / "glyphs" / SPEC_FILE).write_text(json.dumps(spec))
    options = {"way": 3, "shots": 1, "episodes": 4, "precision": "float32"}
    (ours,) = scone_tf.evaluate_model(
        folder, records, head="TipAdapterHead", phrase="a {}", **options
    )
    (theirs,) = scone_tf.evaluate_model(
        tip_adapter, records, preprocessing=learner.preprocessing, **options
    )
    assert (ours["learner"], ours["phrase"]) == ("Tip-Adapter", "a {}")
    assert ours["episode_difficulties"] == pytest.approx(theirs["episode_difficulties"], abs=1e-3)
    assert all(len(set(names) & set(words)) == 3 for names in seen)


def test_a_head_that_reads_names_needs_a_text_tower(glyph_records, model):
    assert_refused(call_evaluate(glyph_records, model, "--head=ZeroShotHead"), "no text tower")
