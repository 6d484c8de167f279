import itertools
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scipy import special

from scone_tf import FewShotClassifier, InputError
from scone_tf.core.origin import Origin
from scone_tf.heads.anil import AnilHead
from scone_tf.heads.feat import FeatHead
from scone_tf.labelling.features import Featurizer
from scone_tf.labelling.pixels import PixelReader
from scone_tf.storage import model_store
from scone_tf.system import tensor_file
from tests.labelling import samples
from tests.miniatures import make_learner, with_origin

pytestmark = pytest.mark.slow
QUERIES, ANSWERS = samples.pictures(dict.fromkeys(samples.SHOTS, 2), seed=1)


@pytest.fixture
def embedded(monkeypatch):
    """Grows by one item for each image that goes through a model."""
    seen, embed = [], Featurizer.embed
    monkeypatch.setattr(Featurizer, "embed", lambda s, x, c: (seen.extend(x), embed(s, x, c))[1])
    return seen


def test_paths_bytes_images_and_arrays_give_the_same_scores(public, folders):
    paths = sorted((folders / "query").glob("*/*"))
    expected = public.predict_proba(paths)
    assert public.classes_[expected.argmax(1)].tolist() == public.predict(paths).tolist() == ANSWERS
    np.testing.assert_allclose(expected.sum(1), 1, atol=1e-6)

    def opened():
        for path in paths:
            with Image.open(path) as image:
                yield image

    as_bytes, stacked = [path.read_bytes() for path in paths], np.stack(QUERIES)
    for images in (folders / "query", as_bytes, opened(), QUERIES, stacked, stacked / 255):
        np.testing.assert_array_equal(public.predict_proba(images), expected)
    for one in (paths[3], str(paths[3]), QUERIES[3], Image.fromarray(QUERIES[3])):
        np.testing.assert_allclose(public.predict_proba(one), expected[3:4], atol=1e-5)
    assert public.predict_proba([]).shape == (0, 3)
    assert public.score(folders / "query") == 1
    assert public.score(QUERIES, ["red"] * 6) == pytest.approx(1 / 3)


@pytest.mark.parametrize("name", ["scone", "moments", "recommended"])
def test_scores_are_the_models_own_for_that_episode(models, name):
    learner = model_store.load(str(models[name]))
    images, names = samples.pictures({"blue sky": 5, "grün": 2, "red": 1})
    support, query = (
        np.stack([*map(PixelReader(learner.preprocessing), x)]) for x in (images, QUERIES)
    )
    state = learner.adapt(support, np.unique(names, return_inverse=True)[1])
    expected = special.softmax(learner.classify(state, query), 1)
    found = FewShotClassifier(models[name]).fit(images, names).predict_proba(QUERIES)
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(("name", "again"), [("public", 7), ("scone", 12), ("moments", 12)])
def test_adding_to_a_loaded_classifier_matches_a_full_fit(models, tmp_path, embedded, name, again):
    images, names = samples.pictures({"red": 2, "grün": 4, "blue sky": 6})
    classifier = FewShotClassifier(models[name]).fit(images[:5], names[:5])
    classifier.save(tmp_path / "saved")
    embedded.clear()
    loaded = FewShotClassifier.load(tmp_path / "saved")
    assert not embedded
    assert loaded.report_ == classifier.report_
    loaded.partial_fit(images[5:], names[5:])
    assert len(embedded) == again
    whole = classifier.fit(images, names).predict_proba(QUERIES)
    np.testing.assert_allclose(loaded.predict_proba(QUERIES), whole, atol=1e-4)


def test_a_fresh_process_gives_the_same_scores_without_the_model(tmp_path, folders):
    model = samples.write_model(tmp_path, "scone")
    classifier = FewShotClassifier(model, head="logistic").fit(folders / "support")
    classifier.save(tmp_path / "saved")
    model.unlink()
    script = (
        "import sys, numpy, scone_tf\n"
        "assert 'tensorflow' not in sys.modules\n"
        "numpy.save('scores', scone_tf.FewShotClassifier.load('saved').predict_proba(sys.argv[1]))"
    )
    subprocess.run([sys.executable, "-c", script, folders / "query"], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(
        np.load(tmp_path / "scores.npy"), classifier.predict_proba(QUERIES)
    )


def test_other_files_are_refused(public, models, tmp_path):
    public.save(path := tmp_path / "saved")
    arrays, description = tensor_file.read(path, "classifier", 2)
    tensor_file.write(tmp_path / "newer", "classifier", 3, arrays, description | {"format": 3})
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    cases = {path: "damaged", tmp_path / "newer": "Upgrade", models["scone"]: "holds a model"}
    for file, phrase in (cases | {tmp_path: "not a file"}).items():
        with pytest.raises(InputError, match=phrase):
            FewShotClassifier.load(file)


def test_the_stream_reads_only_a_little_ahead_and_passes_bad_images(public):
    taken = itertools.count()
    endless = (b"junk" if next(taken) == 1 else QUERIES[0] for _ in itertools.repeat(None))
    first, second, third = itertools.islice(public.stream(endless, top_k=9), 3)
    assert next(taken) < 500
    assert (first.label, third.label, len(first.top)) == ("blue sky", "blue sky", 3)
    assert [score for _, score in first.top] == sorted(first.probabilities, reverse=True)
    assert (second.label, second.error) == (None, "it is not an image of a known format")


def test_look_alikes_are_the_most_confused_pair_and_strangers_are_unknown(models):
    colours = {7: (200, 30, 30), 8: (200, 30, 30), 9: (20, 60, 200), 10: (30, 180, 40)}
    labels = np.repeat(list(colours), 6)
    images = [samples.picture(colours[label], seed) for seed, label in enumerate(labels)]
    classifier = FewShotClassifier(models["public"]).fit(images, labels)
    report = classifier.report_
    assert report.confusions == [(7, 8, round(24 * (1 - report.accuracy / 100)))]
    assert dict(report.class_accuracies)[9] == 100
    assert "Most confused: 7 and 8" in str(report)
    noise = np.random.default_rng(0).integers(0, 256, (24, 24, 3), np.uint8)
    assert classifier.predict(noise).dtype == labels.dtype
    classifier.set_params(unknown=True)
    assert classifier.predict([noise, QUERIES[0]]).tolist() == ["unknown", 9]
    assert classifier.set_params(max_distance=2).predict(noise)[0] in colours


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ((QUERIES,), "no labels"),
        ((QUERIES, ANSWERS[1:]), "6 images and 5 labels"),
        (([], []), "0 images"),
        ((QUERIES, ["a"] * 6), "at least two classes"),
        ((QUERIES[:2], ["a", 1]), "only strings"),
        (([QUERIES[0], "gone.jpg"], ["a", "b"]), "gone.jpg: No such file"),
        (([QUERIES[0], QUERIES[1] * 1.0], ["a", "b"]), "image 1: give integers"),
        (([QUERIES[0], QUERIES[1].T], ["a", "b"]), r"shape is \(3, 52, 40\)"),
        (([QUERIES[0], None], ["a", "b"]), "give a path"),
    ],
)
def test_a_refused_fit_keeps_the_earlier_one(public, arguments, phrase):
    with pytest.raises(InputError, match=phrase):
        public.fit(*arguments)
    assert public.predict(QUERIES).tolist() == ANSWERS


def test_parameters_follow_scikit_learn():
    classifier = FewShotClassifier(head="nearest")
    assert FewShotClassifier(**classifier.get_params()).get_params() == classifier.get_params()
    assert not hasattr(classifier, "classes_")
    for misuse, phrase in (
        (lambda: classifier.fit(QUERIES, ANSWERS), "`head` is 'nearest'"),
        (lambda: classifier.predict(QUERIES), "Call `fit`"),
        (lambda: classifier.set_params(hed="means"), "'hed'"),
        (lambda: FewShotClassifier(unknown=True).fit(QUERIES[:2], ["a", "unknown"]), "Rename"),
    ):
        with pytest.raises(InputError, match=phrase):
            misuse()


@pytest.mark.parametrize(
    "head", [FeatHead(), AnilHead(3), AnilHead(5)], ids=["feat", "anil", "anil5"]
)
def test_a_learned_head_labels_images_or_says_why_not(head, folders, tmp_path):
    model = with_origin(make_learner(head=head), Origin("mine", "finetune"))
    model_store.save(tmp_path / "model", model)
    classifier = FewShotClassifier(tmp_path / "model")
    if head.fixed_way == 5:
        with pytest.raises(InputError, match=r"5 outputs.*the way is 3.*means"):
            classifier.fit(folders / "support")
        return
    labels = classifier.fit(folders / "support").predict(folders / "query").tolist()
    classifier.save(tmp_path / "saved")
    assert FewShotClassifier.load(tmp_path / "saved").predict(folders / "query").tolist() == labels
    assert labels[:2] == ["blue sky"] * 2
