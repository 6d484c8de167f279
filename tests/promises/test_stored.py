"""What earlier releases stored still opens, whole, and a later release's files are refused."""

import json
import operator
import shutil
from pathlib import Path

import numpy as np
import pytest

from data_prep import __main__ as data_prep
from scone_tf import FewShotClassifier, predict, report, study, train
from scone_tf.data.store import ClassStore
from scone_tf.review.store import Store
from scone_tf.storage.run_dir import RunDir
from scone_tf.system import tensor_file
from tests.labelling import samples
from tests.miniatures import assert_refused, call, call_evaluate, results
from tests.promises.store_samples import RUN, STORED, convert_photos, logits, scores

RESUME = [f"--gin_config={RUN}/config.gin", f"--run_dir={RUN}", "--records_root_dir=records"]
LONGER = [*RESUME, "--gin_bindings=finetune_steps=3"]
VERIFY = ["verify", "--records_root_dir=records", "--name=photos"]
CONVERT = ["folder", "--data_root=photos", "--records_root_dir=unfinished"]
STUDY = ["study.toml", "--output=study"]
name_of = operator.attrgetter("name")


@pytest.fixture(autouse=True, params=sorted(STORED.iterdir()), ids=name_of)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    return request.param


def test_records_open_with_their_index(stored):
    assert call(data_prep, "verify", "--records_root_dir=records").status == 0
    assert "already converted" in convert_photos("records").err
    assert ClassStore(Path("records/photos")).spec.images_per_class == (2, 3)
    index = "records/glyphs/records.index"
    assert Path(index).read_bytes() == (stored / index).read_bytes()


def test_a_conversion_continues():
    assert "2 of 2 classes are done" in convert_photos("unfinished").err
    assert call(data_prep, "verify", "--records_root_dir=unfinished").status == 0


@pytest.mark.slow
def test_models_give_the_same_logits():
    for path, expected in json.loads(Path("logits.json").read_text()).items():
        np.testing.assert_allclose(logits(path), expected, rtol=2e-3, atol=2e-3, err_msg=path)


def test_a_classifier_gives_the_same_scores():
    call(predict, "--classifier=classifier.safetensors", "--query=photos", "--output=now.jsonl")
    now, then = (Path(name).read_text().splitlines() for name in ("now.jsonl", "labels.jsonl"))
    for found, expected in zip(map(json.loads, now), map(json.loads, then), strict=True):
        assert found.keys() >= expected.keys()
        for key in ("path", "label", "score", "distance"):
            assert found[key] == pytest.approx(expected[key], abs=1e-4)
    grown = FewShotClassifier.load("classifier.safetensors")
    grown.partial_fit([samples.picture((90, 90, 0), 0)], ["x"])
    assert list(grown.report_.shots) == [("gr", 2), ("re", 3), ("x", 1)]


@pytest.mark.slow
def test_a_run_tests_the_same_and_trains_on():
    then = results(Path(RUN))
    flags = ["--sources=glyphs", "--way=2", "--shots=1,2", "--episodes=4", "--precision=float32"]
    assert call_evaluate("records", RUN, *flags, "--output=results.json").status == 0
    for found, expected in zip(results(Path()), then, strict=True):
        assert found.keys() >= expected.keys()
        for key in ("episodes_id", "weights_id", "episode_difficulties"):
            assert found[key] == pytest.approx(expected[key], abs=1e-3)
    assert RunDir(Path(RUN)).finetune.read_difficulties(2).shape == (2,)
    assert "has finished" in call(train, *RESUME).err
    longer = call(train, *LONGER)
    assert longer.status == 0 and "Fine-tuning resumes at step 2" in longer.err


@pytest.mark.slow
@pytest.mark.parametrize("removed", [None, "study/runs"])
def test_a_study_is_reported_without_a_new_run(removed, started):
    accuracy = f"{results(Path('study'))[-1]['accuracy']:.2f}"
    if removed:
        shutil.rmtree(removed)
    assert accuracy in call(study, *STUDY).out
    assert not started


def from_the_future(path):
    if path.suffix == ".safetensors":
        kind = {"checkpoints": "checkpoint", "finetune": "model"}.get(path.parent.name, path.stem)
        arrays, description = tensor_file.read(path, kind, 98)
        tensor_file.write(path, kind, 99, arrays, description | {"format": 99})
    else:
        newer = {
            b'"format": 2': b'"format": 99',
            b'"format": 1': b'"format": 99',
            b"format = 1": b"format = 99",
            b"IDX\1": b"IDX\x63",
        }
        data = path.read_bytes()
        old = next(old for old in newer if old in data)
        path.write_bytes(data.replace(old, newer[old], 1))


@pytest.mark.slow
@pytest.mark.parametrize("stored", [max(STORED.iterdir())], indirect=True, ids=name_of)
@pytest.mark.parametrize(
    ("name", "command", "flags"),
    [
        ("records/photos/records.index", data_prep, VERIFY),
        ("records/photos/conversion.json", data_prep, VERIFY),
        ("unfinished/photos/.progress/plan.json", data_prep, CONVERT),
        (f"{RUN}/run.json", train, RESUME),
        (f"{RUN}/results.json", report, [RUN]),
        (
            f"{RUN}/finetune/model.safetensors",
            predict,
            [f"--model={RUN}", "--support=photos", "--save=new"],
        ),
        (f"{RUN}/finetune/checkpoints/00000002.safetensors", train, LONGER),
        ("classifier.safetensors", predict, ["--classifier=classifier.safetensors", "--save=new"]),
        ("study.toml", study, STUDY),
    ],
)
def test_a_newer_format_is_refused_and_left_alone(name, command, flags):
    from_the_future(Path(name))
    before = Path(name).read_bytes()
    assert_refused(call(command, *flags), Path(name).name, "format 99", "Upgrade")
    assert Path(name).read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "stored", sorted(x.parent for x in STORED.glob("*/scores.json")), indirect=True, ids=name_of
)
def test_adapted_classifiers_and_a_reviews_labels_open(stored):
    for path, expected in json.loads(Path("scores.json").read_text()).items():
        np.testing.assert_allclose(scores(path), expected, atol=1e-3, err_msg=path)
    store = Store(Path("labels.sqlite"))
    assert {image: store.classes[n] for image, n in store.labels.items()} == {
        "a": "grün",
        "b": "grün",
    }
    store.close()
