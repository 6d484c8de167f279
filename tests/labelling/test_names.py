"""Labelling by the names of classes, with two tiny backbones as `accurate`."""

import copy
import csv
import shutil

import numpy as np
import pytest
import tensorflow as tf
from sklearn import base

from scone_tf import FewShotClassifier, InputError, export, predict
from scone_tf.core import wording
from scone_tf.encoding.encoder import Encoder
from scone_tf.labelling import naming
from scone_tf.system import tensor_file
from tests.labelling import samples
from tests.miniatures import assert_refused, call, call_evaluate

QUERIES, TRUTHS = samples.pictures(dict.fromkeys(samples.COLOURS, 2), seed=1)
LISTED = "--classes=red,blue sky,grün"


def labels_in(done):
    assert done.status == 0, done.err
    return [row["label"] for row in csv.DictReader(done.out.splitlines())]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("001.Black_footed_Albatross", "black footed albatross"),
        ("HerbaceousVegetation", "herbaceous vegetation"),
        ("Tomato___Late-blight", "tomato late blight"),
        ("03_COMPLEX", "complex"),
        ("1.5 mm", "1.5 mm"),
        (7, "7"),
    ],
)
def test_a_folders_name_is_read_as_words(name, words):
    assert wording.words_of(name) == words


@pytest.mark.parametrize(
    "text",
    [
        "oak,red maple=a tree",
        " oak , red maple = a tree ,",
        "oak; red maple=a tree",
        '"oak","red maple=a tree"',
        "oak\nred maple=a tree\n".encode("utf-8-sig"),
        "\r\noak\r\n\r\nred maple = a tree".encode("utf-16"),
        b"oak, red maple=a tree",
    ],
)
def test_classes_as_people_type_and_save_them(text, tmp_path):
    if isinstance(text, bytes):
        (tmp_path / "Classes.TXT").write_bytes(text)
        text = tmp_path / "Classes.TXT"
    assert naming.listed(text) == (("oak", ""), ("red maple", "a tree"))


def test_a_description_may_have_commas():
    assert naming.listed("a=big, red; b") == (("a", "big, red"), ("b", ""))


def test_names_alone_label_a_pile_and_say_that_nothing_is_checked(accurate, folders):
    done = call(
        predict, LISTED, f"--query={folders / 'query'}", "--phrase=a tile of {}", "--nocache"
    )
    assert labels_in(done) == TRUTHS
    assert "Model: accurate" in done.err and "Nothing has been checked" in done.err
    assert accurate == ["a tile of blue sky", "a tile of grün", "a tile of red"]


@pytest.mark.slow
def test_classes_with_and_without_examples_mix(accurate, folders, tmp_path):
    shutil.copytree(folders / "support/blue sky", tmp_path / "Blue_sky")
    flags = [f"--support={tmp_path}", "--classes=blue sky,leaf=something green,red", "--nocache"]
    done = call(predict, *flags, f"--query={folders / 'query'}")
    assert labels_in(done) == ["Blue_sky"] * 2 + ["leaf"] * 2 + ["red"] * 2
    assert "Known by name alone, and not checked: 'leaf', 'red'" in done.err
    assert "this is a photo of something green." in accurate


@pytest.mark.slow
def test_a_classifier_grows_from_names_and_keeps_their_vectors(accurate, tmp_path):
    classifier = base.clone(FewShotClassifier(classes={1: "red", 2: "blue", 3: "grün"})).fit()
    assert list(classifier.predict(QUERIES)) == [2, 2, 3, 3, 1, 1]
    classifier.save(tmp_path / "saved")
    arrays, _ = tensor_file.read(tmp_path / "saved", "classifier", 99)
    assert not any(name.startswith("text") for name in arrays)
    accurate.clear()
    for again in (FewShotClassifier.load(tmp_path / "saved"), copy.deepcopy(classifier)):
        np.testing.assert_array_equal(
            again.predict_proba(QUERIES), classifier.predict_proba(QUERIES)
        )
    again.partial_fit(QUERIES[:2], [2, 2])
    assert (again.report_.shots, accurate) == ([(1, 0), (2, 2), (3, 0)], [])
    assert again.remove(QUERIES[:2]).report_.untaught == [1, 2, 3]


@pytest.mark.slow
def test_the_second_backbone_runs_only_where_needed_and_changes_no_result(
    accurate, folders, tmp_path, monkeypatch
):
    classifier = FewShotClassifier("accurate", cache=tmp_path / "cache").fit(folders / "support")
    rng, fitted = np.random.default_rng(5), classifier._fitted
    (pile := tmp_path / "pile").mkdir()
    for number, share in enumerate(np.linspace(0, 1, 12)):
        colour = share * np.array(samples.COLOURS["grün"]) + (1 - share) * np.array((20, 60, 200))
        samples.Image.fromarray(samples.picture(colour, rng)).save(pile / f"{number:02}.png")
    pixels = samples.model_pixels(
        fitted.encoder.learner.preprocessing, sorted(pile.iterdir()), fitted.encoder.reading
    )
    whole = fitted.encoder.embed(pixels)
    unsure = fitted.scorer.needs_rest(whole).sum()
    assert 0 < unsure < 12

    counts, original = [0, 0], Encoder._embedding

    def counting(self, part):
        def embed(batch):
            counts[part] += len(batch)
            return original(self, part)(batch)

        return embed

    monkeypatch.setattr(Encoder, "_embedding", counting)
    for _ in range(2):  # The second time from the cache.
        found = classifier.predict_proba(pile)
        np.testing.assert_allclose(found, fitted.scorer.scores(whole).probabilities, atol=1e-4)
        assert counts == [12, unsure]
    classifier.set_params(classes=["other"]).fit(folders / "support").predict(pile)
    assert counts[1] == 12


@pytest.mark.slow
def test_exports_and_one_image_need_no_text_tower(accurate, folders, tmp_path):
    flags = [LISTED, f"--support={folders / 'support'}"]
    assert call(export, *flags, f"--output={tmp_path / 'served'}").status == 0
    assert call(predict, *flags, f"--save={tmp_path / 'saved'}").status == 0
    accurate.clear()
    image = folders / "query/red/04.png"
    done = call(predict, f"--classifier={tmp_path / 'saved'}", f"--query={image}")
    (row,) = csv.DictReader(done.out.splitlines())
    served = tf.saved_model.load(str(tmp_path / "served")).signatures["serving_default"]
    found = served(files=tf.constant([image.read_bytes()]))
    assert (row["label"], found["label"][0], accurate) == ("red", b"red", [])
    assert float(row["score"]) == pytest.approx(float(found["score"][0]), abs=1e-3)


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--classes=oak"], "List at least two"),
        (["--classes=missing.txt"], "is not a file"),
        ([LISTED, "--phrase=a photo"], "with {} where the class goes"),
        ([LISTED, "--unknown"], "goes by the distance to the examples"),
        ([LISTED, "--tune"], "away from the classes' names"),
        ([LISTED, "--head=means"], "does not read the names"),
        ([LISTED, "--model=PUBLIC"], "has no text tower"),
        ([LISTED, "--classifier=saved"], "already holds its classes"),
    ],
)
def test_what_names_cannot_do_is_refused(accurate, models, folders, flags, phrase):
    flags = [flag.replace("PUBLIC", str(models["public"])) for flag in flags]
    assert_refused(call(predict, *flags, f"--query={folders / 'query'}"), phrase)


def test_there_must_be_names_or_examples(accurate):
    with pytest.raises(InputError, match="nothing to learn from"):
        FewShotClassifier("accurate").fit()
    with pytest.raises(InputError, match="mix strings and integers"):
        FewShotClassifier(classes=["red", "blue"]).fit(QUERIES[1:3], [0, 1])


def test_a_model_that_is_open_already_is_checked_for_names_too(public):
    with pytest.raises(InputError, match="no text tower"):
        base.clone(public).set_params(classes=["red", "blue"]).fit()


@pytest.mark.slow
def test_evaluate_tests_the_preset_with_the_names_in_the_records(accurate, glyph_records):
    flags = ["--sources=glyphs", "--way=2", "--shots=1", "--episodes=2"]
    done = call_evaluate(glyph_records, "accurate", *flags)
    assert done.status == 0 and "accurate" in done.out, done.err
    assert accurate == [f"this is a photo of glyphs {number:03}." for number in range(18, 24)]
