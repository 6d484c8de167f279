"""Mistakes end with a short message and status 2, before step 1 of the first stage."""

import shutil

import pytest

from data_prep import sources
from scone_tf import train
from scone_tf.drawings.glyphs import write_glyphs
from scone_tf.system import files
from scone_tf.training import first_steps
from tests.miniatures import assert_refused, call, call_train


@pytest.mark.parametrize(
    ("flag", "phrases"),
    [
        ("--test_sources=glyph", ["no source 'glyph'", "Did you mean 'glyphs'", "runs without"]),
        ("--gin_bindings=test_shots=[1, 40]", ["need 43 images", "has 16", "Lower the shot"]),
        ("--gin_bindings=valid/EpisodeConfig.way=6", ["runes/valid has 5"]),
        ("--gin_bindings=fintune_steps=3", ["finetune_steps"]),
        ("--gin_bindings=image_size=8", ["image_size"]),
        ("--gin_bindings=finetune/Augmentation.jitter=99", ["jitter"]),
        ("--gin_bindings=Pretraining.draws_per_batch=3", ["batch_size"]),
        ("--init_from=nowhere", ["nowhere does not exist"]),
        ("--gin_config=gs://bucket/mine.gin", ["only local paths"]),
        ("--sed=1", ["sed", "--help"]),
        ("stray", ["Unexpected argument"]),
    ],
)
def test_mistakes_in_flags(glyph_records, tmp_path, flag, phrases):
    assert_refused(call_train(glyph_records, tmp_path, flags=[flag]), *phrases)
    assert [path.name for path in tmp_path.iterdir() if path.name != ".lock"] == []


@pytest.mark.parametrize(("damage", "phrase"), [("missing", "is missing"), ("cut", "truncated")])
def test_damaged_test_records(glyph_records, tmp_path, damage, phrase):
    records = shutil.copytree(glyph_records, tmp_path / "records")
    path = records / "glyphs/23.tfrecords"
    if damage == "missing":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:-9])
    assert_refused(call_train(records, tmp_path / "run"), str(path), phrase)
    assert not (tmp_path / "run/pretrain").exists()


def test_a_source_without_the_split(glyph_records, tmp_path):
    records = shutil.copytree(glyph_records, tmp_path / "records")
    write_glyphs(records / "signs", (0, 0, 5), 2)
    finished = call_train(records, tmp_path / "run", flags=["--valid_sources=signs"])
    assert_refused(finished, "signs has no valid split")


def test_missing_records(tmp_path):
    assert_refused(call_train(tmp_path / "none", tmp_path / "run"), "does not exist")
    assert_refused(
        call(train, "--gin_config=gin/scone_md.gin", f"--run_dir={tmp_path}"),
        "$RECORDS", "mscoco", "ILSVRC2012_img_train.tar", "fungi: put", "--download",
        "gin/demo.gin", "laptop.toml",
    )  # fmt: skip
    assert_refused(call(train), "--gin_config is required")


def test_the_advice_knows_every_published_source():
    published = set(sources.NAMES) - {"folder", "tfds"}
    assert {*first_steps.DOWNLOADABLE, *first_steps.BY_HAND} == published
    assert all(sources.downloads(name) for name in first_steps.DOWNLOADABLE)


def test_unusable_run_folders(glyph_records, tmp_path):
    (tmp_path / "file").touch()
    assert_refused(call_train(glyph_records, tmp_path / "file/run"), "Cannot write", "--run_dir")
    with files.locked(tmp_path):
        assert_refused(call_train(glyph_records, tmp_path), "Another process")
    (tmp_path / "results.json").write_text("mine")
    assert_refused(call_train(glyph_records, tmp_path), "not a run folder")
    assert (tmp_path / "results.json").read_text() == "mine"
