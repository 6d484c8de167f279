import json
import shutil

import numpy as np
import pytest

import scone_tf
from scone_tf.core.origin import Origin
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.data.spec import SPEC_FILE
from scone_tf.storage import model_store
from tests.miniatures import assert_refused, call_evaluate, make_learner, with_origin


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
