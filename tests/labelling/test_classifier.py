import copy
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scipy import special
from sklearn import base, exceptions, model_selection

from scone_tf import FewShotClassifier, InputError, heads
from scone_tf.core.origin import Origin
from scone_tf.heads.anil import AnilHead
from scone_tf.heads.feat import FeatHead
from scone_tf.storage import model_store
from scone_tf.system import runtime, tensor_file
from tests.labelling import samples
from tests.miniatures import make_learner, with_origin

pytestmark = pytest.mark.slow
QUERIES, ANSWERS = samples.pictures(dict.fromkeys(samples.SHOTS, 2), seed=1)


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
    support, query = (samples.model_pixels(learner.preprocessing, x) for x in (images, QUERIES))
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
    assert sum(embedded) == again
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
    arrays, description = tensor_file.read(path, "classifier", 3)
    tensor_file.write(tmp_path / "newer", "classifier", 4, arrays, description | {"format": 4})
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


def test_look_alikes_are_the_most_confused_pair_and_strangers_are_unknown(
    models, only_exact_copies
):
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
        (lambda: FewShotClassifier(precision="int4").fit(QUERIES, ANSWERS), "bfloat16"),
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


def test_it_is_a_scikit_learn_estimator(models):
    classifier = FewShotClassifier(models["public"])
    assert base.is_classifier(classifier)
    with pytest.raises(exceptions.NotFittedError):
        classifier.predict(QUERIES)
    images, names = samples.pictures(dict.fromkeys(samples.SHOTS, 4))
    search = model_selection.GridSearchCV(classifier, {"head": ["auto", "means"]}, cv=2)
    assert search.fit(images, names).best_score_ == 1
    grown = base.clone(classifier).partial_fit(images, names, classes=np.unique(names))
    assert grown.score(QUERIES, ["red"] * 6, sample_weight=[1, 0, 0, 0, 3, 0]) == 0.75


def test_a_setting_that_waits_for_the_next_fit_is_not_filed_with_the_old_one(models, tmp_path):
    examples = samples.pictures(samples.SHOTS)
    changed = FewShotClassifier(models["public"]).fit(*examples).set_params(model=models["scone"])
    changed.save(tmp_path / "saved")
    assert FewShotClassifier.load(tmp_path / "saved").model == str(models["public"])
    expected = FewShotClassifier(models["scone"]).fit(*examples).predict_proba(QUERIES)
    for twin in (copy.deepcopy(changed), pickle.loads(pickle.dumps(changed))):
        np.testing.assert_array_equal(twin.predict_proba(QUERIES), changed.predict_proba(QUERIES))
        np.testing.assert_allclose(twin.fit(*examples).predict_proba(QUERIES), expected, atol=1e-5)


def test_a_classifier_that_was_saved_for_bfloat16_runs_in_float32_here(
    public, tmp_path, monkeypatch
):
    public.save(path := tmp_path / "saved")
    arrays, description = tensor_file.read(path, "classifier", 3)
    description["settings"]["precision"] = "bfloat16"
    tensor_file.write(path, "classifier", 3, arrays, description)
    for has_bfloat16, precision in ((False, "float32"), (True, "bfloat16")):
        monkeypatch.setattr(runtime, "has_bfloat16", lambda found=has_bfloat16: found)
        assert FewShotClassifier.load(path)._fitted.encoder.precision == precision


def test_a_saved_classifier_tells_of_no_path_outside_its_project(
    models, folders, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(QUERIES[0]).save("mine.png")
    Image.fromarray(QUERIES[0]).save("twin.bmp")
    classifier = FewShotClassifier(models["public"]).fit(folders / "support")
    classifier.partial_fit([tmp_path / "mine.png", tmp_path / "twin.bmp"], ANSWERS[:2]).save(
        "out/saved"
    )
    _, description = tensor_file.read(tmp_path / "out/saved", "classifier", 3)
    del description["settings"], description["model"]  # They name the model.
    assert "'../mine.png'" in str(description) and tmp_path.parent.name not in str(description)
    (tmp_path / "mine.png").unlink()
    assert (
        dict(
            FewShotClassifier.load("out/saved")
            .remove("twin.bmp")
            .remove(["mine.png"])
            .report_.shots
        )
        == samples.SHOTS
    )


def test_a_blank_picture_is_no_example_and_gets_no_label_unless_a_class_looks_so(models):
    (images, names), black = samples.pictures(samples.SHOTS), np.zeros((30, 30, 3), np.uint8)
    classifier = FewShotClassifier(models["public"]).fit([*images, black], [*names, "red"])
    assert dict(classifier.report_.shots) == samples.SHOTS
    assert classifier.predict([black, QUERIES[0]]).tolist() == [None, ANSWERS[0]]
    assert classifier.partial_fit([black + 1], ["night"]).predict(black).tolist() == ["night"]


def test_one_picture_under_two_labels_is_no_example(models, caplog):
    images, names = samples.pictures(samples.SHOTS)
    classifier = FewShotClassifier(models["public"]).fit([*images, images[0]], [*names, "grün"])
    assert dict(classifier.report_.shots) == samples.SHOTS | {"blue sky": 6}
    assert "('blue sky') = " in caplog.text


def test_the_test_split_is_reported_on_and_not_learnt_from(models, tmp_path):
    samples.write_folders(tmp_path)
    (tmp_path / "support").rename(tmp_path / "train")
    (tmp_path / "query").rename(tmp_path / "test")
    (tmp_path / "test/red/04.png").rename(tmp_path / "test/grün/04.png")
    classifier = FewShotClassifier(models["public"]).fit(tmp_path)
    assert dict(classifier.report_.shots) == samples.SHOTS
    assert classifier.report_.splits == [("test", 6, 5)]
    assert classifier.score(tmp_path) == pytest.approx(5 / 6)


def test_a_distance_means_the_same_under_the_default_as_under_class_means(public, models, folders):
    means = FewShotClassifier(models["public"], head="means").fit(folders / "support")
    assert isinstance(public._fitted.scorer.head, heads.ViewRidgeHead)
    assert isinstance(means._fitted.scorer.head, heads.WhitenedHead)
    found, expected = ([each.distance for each in x.stream(QUERIES)] for x in (public, means))
    np.testing.assert_allclose(found, expected, atol=1e-5)
