"""Other people's runs, results and classifiers, spoilt or hostile, but with sound checksums."""

import functools
import json
import pickle
import shutil

import numpy as np
import pytest

from scone_tf import FewShotClassifier, predict, report
from scone_tf.core.errors import InputError
from scone_tf.labelling.description import FORMAT
from scone_tf.reporting import inputs, writing
from scone_tf.reporting.comparison import Comparison
from scone_tf.reporting.items import Table
from scone_tf.storage import model_store
from scone_tf.storage.run_dir import MODEL_FORMAT, RunDir
from scone_tf.system import tensor_file
from tests.faults.fuzzing import outcomes, spoilt_bytes, spoilt_json, spoilt_values
from tests.labelling import samples
from tests.miniatures import assert_refused, call, call_evaluate, call_train

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    classifier = FewShotClassifier(samples.write_model(folder, "scone"))
    classifier.fit(*samples.pictures(samples.SHOTS)).save(folder / "classifier")
    return tensor_file.read(folder / "classifier", "classifier", FORMAT)


def rewritten(path, kind, arrays, description):
    """A function that writes the file as someone else's program could."""
    text = json.loads(json.dumps(description), parse_constant=lambda _: 1e308)
    return functools.partial(tensor_file.write, path, kind, 1, arrays, text)


def test_a_classifier_that_loads_gives_its_own_classes(saved, tmp_path):
    (arrays, description), path = saved, tmp_path / "classifier"
    changed = [(arrays, each) for each in spoilt_values(description, 1)]
    for name in ("features", "means", "pixels", "state:0", "gamma:conv1.norm", "conv1/kernel"):
        odd = (arrays[name][:-1], arrays[name][..., :-1], arrays[name][:0], np.zeros((), int))
        changed += [(arrays | {name: array}, description) for array in odd]
    versions = [rewritten(path, "classifier", *each) for each in changed]
    loaded = outcomes(path, versions, lambda: FewShotClassifier.load(path))
    for number, (_, classifier) in enumerate(loaded):
        assert classifier.classes_.tolist() == list(samples.SHOTS)
        str(classifier.report_)
        if number % 8 == 0:  # Each first prediction traces the network.
            scores = classifier.predict_proba(samples.picture((0, 0, 0), 0))
            assert scores.shape == (1, 3) and np.isfinite(scores).all()


def test_spoilt_bytes_never_change_a_classifier(saved, tmp_path):
    path = tmp_path / "classifier"
    tensor_file.write(path, "classifier", FORMAT, *saved)
    whole = path.read_bytes()
    header = 8 + int.from_bytes(whole[:8], "little")
    versions = [head + whole[header:] for head in spoilt_bytes(whole[:header], 300)]
    versions += spoilt_bytes(whole, 100)
    for _, found in outcomes(path, versions, lambda: tensor_file.read(path, "classifier", FORMAT)):
        np.testing.assert_equal(found, saved)


@pytest.mark.parametrize(
    "backbone",
    [
        {"kind": "ResNet", "depth": 152, "width": 8192},  # Terabytes.
        {"kind": "ViT", "depth": 10**9},
        {"kind": "Conv4", "width": 10**9},
        {"kind": "os.system", "command": "true"},
    ],
)
def test_a_small_file_cannot_ask_for_a_huge_model_or_for_code(tiny_run, tmp_path, backbone):
    arrays, description = tensor_file.read(
        RunDir(tiny_run[0]).finetune.model, "model", MODEL_FORMAT
    )
    tensor_file.write(
        tmp_path / "model", "model", MODEL_FORMAT, arrays, description | {"backbone": backbone}
    )
    with pytest.raises(InputError, match=r"do not fit|whole number|does not have"):
        model_store.load(str(tmp_path / "model"))


def test_results_that_are_read_make_tables(tiny_run, tmp_path):
    content, path = json.loads((tiny_run[0] / "results.json").read_text()), tmp_path / "r.json"
    content["results"] = content["results"][2:]
    for _, read in outcomes(path, spoilt_json(content, 3, 200), lambda: inputs.read([path])):
        assert all(
            0 <= each.accuracies.min() <= each.accuracies.max() <= 100 for each in read.results
        )
        comparison = Comparison(read.results, None, paired=False)
        assert isinstance(next(writing._items(comparison, writing.Options(), {})), Table)


def test_a_manifest_is_read_or_refused(tiny_run, tmp_path):
    content = json.loads((tiny_run[0] / "run.json").read_text())
    versions = spoilt_json(content, 3, 200)
    for _, manifest in outcomes(tmp_path / "run.json", versions, RunDir(tmp_path).read_manifest):
        assert set(manifest.steps) == {"pretrain", "finetune"}


def test_a_strangers_run_folder_runs_none_of_its_code(
    glyph_records, tiny_run, tmp_path, monkeypatch
):
    run, marker = shutil.copytree(tiny_run[0], tmp_path / "run"), tmp_path / "marker"

    class Trap:
        def __reduce__(self):
            return marker.touch, ()

    (run / "trap.py").write_text(f"open({str(marker)!r}, 'w').close()")
    (run / "config.gin").write_text("import trap")
    (run / "model.pkl").write_bytes(pickle.dumps(Trap()))
    monkeypatch.chdir(run)
    photos = samples.write_folders(tmp_path / "photos")
    for finished in (
        call_evaluate(glyph_records, run, "--sources=glyphs", "--episodes=1"),
        call_train(glyph_records, tmp_path / "mine", "finetune_steps=0", flags=["--init_from=."]),
        call(predict, "--model=.", f"--support={photos}/support", f"--query={photos}/query"),
        call(report, ".", f"--output={tmp_path}/report"),
    ):
        assert finished.status == 0, finished.err
    assert_refused(call_evaluate(glyph_records, run / "model.pkl"), "is no model")
    assert_refused(call(predict, "--classifier=model.pkl", f"--query={photos}"), "is no classifier")
    assert not marker.exists()
    pickle.loads((run / "model.pkl").read_bytes())
    assert marker.exists()  # So the trap was a working one.
