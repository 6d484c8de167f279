"""The Python interface, and other heads and learners on trained weights."""

import copy
import json
import pickle
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from sklearn import model_selection

import scone_tf
from scone_tf import FewShotClassifier, InputError, heads, learners, predict, report
from scone_tf.core.origin import Origin
from scone_tf.evaluation.tables import accuracy_table
from scone_tf.extending import Head
from scone_tf.heads.centroid import class_means
from scone_tf.storage import model_store
from tests.labelling import samples
from tests.labelling.conftest import only_exact_copies  # noqa: F401
from tests.miniatures import (
    SHORT,
    assert_refused,
    attached,
    call,
    call_evaluate,
    call_train,
    features,
    make_learner,
    results,
    with_origin,
)

pytestmark = pytest.mark.slow
TEST = {"way": 5, "shots": 4, "queries": 3, "episodes": 10, "precision": "float32"}
FLAGS = [f"--{name}={value}" for name, value in TEST.items()] + ["--sources=glyphs"]
IMAGES, NAMES = samples.pictures(dict.fromkeys(samples.SHOTS, 4))
QUERIES, ANSWERS = samples.pictures(dict.fromkeys(samples.SHOTS, 3), seed=1)


def test_an_outside_function_meets_the_same_episodes_and_is_paired(
    glyph_records, tiny_run, tmp_path
):
    learner = scone_tf.load_model(tiny_run[0])

    def theirs(support, labels, query):
        assert {type(support), type(labels), type(query)} == {np.ndarray}
        return learner.classify(learner.adapt(support, labels), query)

    options = {"preprocessing": learner.preprocessing, "output": tmp_path / "theirs.json"}
    (row,) = scone_tf.evaluate_model(theirs, glyph_records, "glyphs", **TEST, **options)
    ours = results(tiny_run[0])[-1]
    assert (row["episodes_id"], row["accuracy"]) == (ours["episodes_id"], ours["accuracy"])
    flags = ["--reference=tiny", f"--output={tmp_path}/report"]
    finished = call(report, tiny_run[0], tmp_path / "theirs.json", *flags)
    assert finished.status == 0, finished.err
    assert "+0.00 ± 0.00" in (tmp_path / "report/report.html").read_text()
    with pytest.raises(InputError, match=r"shape \(15,\).*needs \(15, 5\)"):
        scone_tf.evaluate_model(lambda *given: np.zeros(15), glyph_records, "glyphs", **TEST)


def test_another_head_gives_its_own_scores_on_the_trained_features(
    glyph_records, tiny_run, tmp_path
):
    learner, head = scone_tf.load_model(tiny_run[0]), heads.WhitenedHead(0.5)

    def by_hand(support, labels, query):
        support, query = (features(learner, images, [4] * 5) for images in (support, query))
        return head.classify(head.adapt(support, labels), query)

    (expected,) = scone_tf.evaluate_model(
        by_hand, glyph_records, "glyphs", **TEST, preprocessing=learner.preprocessing
    )
    (in_python,) = scone_tf.evaluate_model(learner, glyph_records, "glyphs", **TEST, head=head)
    bindings = ["MetricLearner.head=@WhitenedHead()", "WhitenedHead.strength=0.5"]
    flags = [f"--gin_bindings={each}" for each in bindings] + [f"--output={tmp_path}/results.json"]
    assert "tiny as WhitenedHead" in call_evaluate(glyph_records, tiny_run[0], *FLAGS, *flags).out
    for row in (in_python, *results(tmp_path)):
        assert row["episode_difficulties"] == pytest.approx(
            expected["episode_difficulties"], abs=2e-4
        )


def test_another_learner_keeps_the_models_conditioning(glyph_records, tiny_run):
    part = {"gin_config": "parts/learner/proto_maml.gin", "bindings": "ProtoMaml.inner_steps=0"}
    given = {"learner": learners.ProtoMaml(0, statistics="frozen")}
    for change in (part, given):
        (row,) = scone_tf.evaluate_model(tiny_run[0], glyph_records, "glyphs", **TEST, **change)
        assert (row["learner"], row["max_shot"]) == ("Proto-MAML", 4)
        assert row["episode_accuracies"] == results(tiny_run[0])[-1]["episode_accuracies"]


@pytest.mark.parametrize(
    ("flag", "phrase"),
    [
        ("--head=WhitendHead", "Did you mean 'WhitenedHead'"),
        ("--head=Conv4", "no head"),
        ("--head=EstHead", "training classes"),
        ("--gin_bindings=Maml.inner_steps=1", "does not use"),
        ("--gin_bindings=ShotConditioning.max_shot=9", "same conditioning"),
        ("--sources=runes", "more than once"),
    ],
)
def test_a_change_that_cannot_work_is_refused(glyph_records, tiny_run, flag, phrase):
    assert_refused(call_evaluate(glyph_records, tiny_run[0], *FLAGS, flag), phrase)


def test_conditioned_models_get_columns_of_their_own(tiny_run):
    first, last = results(tiny_run[0])[1::2]
    rows = [first | {"max_shot": 4}, last, last | {"learner": "MAML"}]
    header, _, line = accuracy_table(rows).splitlines()[1:]
    assert re.split(r"\s{2,}", header)[-3:] == ["pre-trained", "SCONE", "conditioned MAML"]
    assert line.count("±") == 3


def test_embed_images_gives_the_features_of_the_supports_shots(tmp_path):
    learner = make_learner()
    square = [np.ascontiguousarray(image[:16, :16]) for image in QUERIES]
    found = scone_tf.embed_images(learner, square, support=IMAGES, labels=NAMES)
    np.testing.assert_allclose(found, features(learner, np.stack(square), [4] * 3), atol=1e-5)


@pytest.mark.parametrize("head", ["auto", heads.CosineHead(3.0)], ids=["own", "given"])
def test_a_classifier_pickles_copies_and_ignores_later_training(head):
    learner = make_learner()
    classifier = FewShotClassifier(learner, head=head, unknown=True).fit(IMAGES, NAMES)
    expected = classifier.predict_proba(QUERIES)
    learner.backbone.units[0].kernel.assign(-learner.backbone.units[0].kernel)
    for twin in (classifier, pickle.loads(pickle.dumps(classifier)), copy.deepcopy(classifier)):
        np.testing.assert_array_equal(twin.predict_proba(QUERIES), expected)
        assert twin.unknown
    np.testing.assert_allclose(twin.fit(IMAGES, NAMES).predict_proba(QUERIES), expected, atol=1e-6)
    unfitted = pickle.loads(pickle.dumps(FewShotClassifier(make_learner(), head=head)))
    np.testing.assert_allclose(
        unfitted.fit(IMAGES, NAMES).predict_proba(QUERIES), expected, atol=1e-6
    )


def test_scikit_learn_cross_validates_it():
    classifier, images = FewShotClassifier(make_learner()), np.stack(IMAGES)
    names = np.roll(NAMES, 1)  # One wrong label a class, so that the folds differ.
    expected = [
        classifier.fit(images[kept], names[kept]).score(images[out], names[out])
        for kept, out in model_selection.StratifiedKFold(2).split(images, names)
    ]
    found = model_selection.cross_val_score(classifier, images, names, cv=2, error_score="raise")
    assert found.tolist() == expected != [1, 1]


class Centring(Head):
    """Centres the support and the queries, each on its own mean."""

    def adapt(self, features, labels):
        return class_means(features - tf.reduce_mean(features, 0), labels)

    def classify(self, state, features):
        return tf.matmul(features - tf.reduce_mean(features, 0), state, transpose_b=True)


def test_a_transductive_head_sees_all_queries_together(tmp_path, only_exact_copies):  # noqa: F811
    learner, head = make_learner(max_shot=1), Centring()
    with pytest.raises(InputError, match="transductive = True"):
        FewShotClassifier(learner, head=head).fit(IMAGES, NAMES)
    head = type("Declared", (Centring,), {"transductive": True})()
    classifier = FewShotClassifier(learner, head=head).fit(IMAGES, NAMES)
    assert classifier.report_.accuracy == 100
    # More than a batch, sorted by class, so that no batch is centred as the whole is.
    many, answers = samples.pictures(dict.fromkeys(samples.SHOTS, 130), seed=2)
    assert classifier.predict(many).tolist() == answers
    for refused in (lambda: classifier.stream(many), lambda: classifier.export(tmp_path / "a")):
        with pytest.raises(InputError, match="needs all images at once"):
            refused()


def test_a_tuned_model_is_judged_on_examples_that_it_was_not_tuned_on():
    rng = np.random.default_rng(0)
    noise, names = rng.integers(0, 256, (30, 16, 16, 3), np.uint8), np.arange(30) % 2
    learner = attached(learners.ProtoMaml(10, 0.1, True, statistics="support"))
    classifier = FewShotClassifier(learner).fit(noise, names)
    assert classifier.score(noise, names) > 0.9
    assert (classifier.report_.rounds, classifier.report_.accuracy < 70) == (5, True)


def test_batch_statistics_label_with_the_supports_moments():
    batch, support = (
        FewShotClassifier(make_learner(statistics=mode)).fit(IMAGES, NAMES).predict_proba(QUERIES)
        for mode in ("batch", "support")
    )
    np.testing.assert_array_equal(batch, support)


@pytest.mark.parametrize("others", [{}, {"photos": []}], ids=["alone", "mixed"])
def test_drawings_on_paper_are_inverted_for_a_model_whose_records_were(others, tmp_path):
    strokes = np.uint8(np.random.default_rng(0).random((6, 16, 16)) < 0.2) * 255
    for number, light in enumerate(strokes):
        (tmp_path / f"raw/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(255 - light).save(tmp_path / f"raw/{number % 2}/{number}.png")
    stored = {"name": "run", "stage": "finetune", "trained_on": {"mine": [], **others}}
    origin = Origin.from_json(stored | {"inverted": ["mine"]})
    model_store.save(tmp_path / "model", with_origin(make_learner(), origin))
    flags = [f"--model={tmp_path}/model", f"--support={tmp_path}/raw", f"--save={tmp_path}/saved"]
    if others:
        assert "pass --invert" in call(predict, *flags).err
        flags.append("--invert")
    assert call(predict, *flags).status == 0
    as_in_records = FewShotClassifier(tmp_path / "model").fit(list(strokes), ["0", "1"] * 3)
    found = FewShotClassifier.load(tmp_path / "saved").predict_proba(list(255 - strokes))
    np.testing.assert_allclose(found, as_in_records.predict_proba(list(strokes)), atol=1e-4)


def test_a_model_knows_which_records_were_inverted(glyph_records, tmp_path):
    shutil.copytree(glyph_records, tmp_path / "records")
    conversion = {"format": 1, "source": "omniglot"}
    (tmp_path / "records/runes/conversion.json").write_text(json.dumps(conversion))
    assert (
        call_train(tmp_path / "records", tmp_path / "run", *SHORT, "finetune_steps=0").status == 0
    )
    readings = scone_tf.load_model(tmp_path / "run").origin.readings
    assert [name for name, reading in readings.items() if reading.invert] == ["runes"]
