"""Runs the commands of the manual as they are printed, on miniature inputs."""

import csv
import glob
import json
import os
import re
import shutil
from pathlib import Path

import absl.flags
import numpy as np
import pytest

from scone_tf import __main__ as scone
from scone_tf import config
from scone_tf.drawings.glyphs import write_glyphs
from scone_tf.items import reader
from scone_tf.storage.pretrained import hub
from scone_tf.studies import definition
from tests.data.helpers import encoded
from tests.data_prep import toy_birds  # noqa: F401
from tests.data_prep.helpers import class_folders, write_files
from tests.labelling import samples
from tests.manual.pages import PAGES, blocks, commands
from tests.miniatures import CHECKOUT, SHORT, call
from tests.storage.pretrained import foreign

NARROW = ["Recipe.backbone=@Conv4()", "Conv4.width=4", "EpisodeConfig.max_support=50"]


# test_first_steps.py runs the README's with no inputs, and test_extending.py that page's.
BLOCKS = {
    f"{page.stem}-{number}": found
    for page in PAGES
    for number, block in enumerate(blocks(page, "bash"), 1)
    if (found := list(commands(block))) and page.stem not in ("README", "extending", "audit")
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, miniature_records, tiny_run):
    """A folder with all that the manual supposes its reader to have."""
    root = tmp_path_factory.mktemp("reader")
    shutil.copytree(miniature_records, root / "RECORDS")
    write_glyphs(root / "RECORDS/omniglot_rotated", (60, 20, 20), 16)
    write_glyphs(root / "RECORDS/photos", (5, 5, 5), 42)
    samples.write_folders(root)
    (root / "support").rename(root / "examples")
    (root / "query").rename(root / "photos")
    boxes = [{"file": "photos/red/04.png", "detections": [{"bbox": [0, 0, 0.5, 0.5]}]}]
    write_files(root, {"detections.json": json.dumps({"images": boxes})})
    class_folders(root / "my_birds", 3, 4)
    alphabets = ["background/Latin", "background/Tagalog", "evaluation/ULOG"]
    drawing = encoded(np.eye(105, dtype=bool))
    write_files(root, {f"raw/omniglot/images_{a}/character01/1.png": drawing for a in alphabets})
    for name in ("scone_small", "control", "scone"):
        shutil.copytree(tiny_run[0], root / "runs" / name)
    foreign.write_dinov2(root / "hub/facebook/dinov2-small")
    foreign.write_siglip(root / "hub/google/siglip2-base-patch16-224")
    foreign.write_timm(root / "hub/timm/resnet18.a1_in1k")
    return root


def shrunk(name, flags):
    """Adds flags that cut the work short, and keep what is written apart from the inputs."""
    small = [f"--gin_bindings={binding}" for binding in (*SHORT, *NARROW)]
    if name == "train":
        return [*flags, *small, "--run_dir=new_run"]
    if name == "study":
        methods = definition.read(config.find_config(flags[0], kind="study")).methods
        first = next(method.name for method in methods if method.shown)
        # Its methods may have backbones and schedules of their own, which the tests of studies try.
        return [*flags, *small, f"--only={first}", "--seeds=0"]
    if name == "evaluate":
        return [*flags, "--episodes=2", "--queries=1"]
    if flags[0] == "tfds":
        return [*flags, "--tfds_name=toy_birds", "--data_root=tfds"]
    if name == "data_prep" and flags[0] != "verify":
        return [*flags, "--records_root_dir=records", "--workers=1"]
    return [name for flag in flags for name in sorted(glob.glob(flag)) or [flag]]


def check_outcome(name, flags, finished):
    """Each file that a flag names is written, and a table has a row for each of the photos."""
    given = dict(flag[2:].split("=", 1) for flag in flags if re.match(r"--\w+=", flag))
    for flag in ("output", "gallery", "groups", "save", "sort_into"):
        if flag in given and not {"--list", "--dry_run"} & set(flags):
            path = Path(given[flag])
            assert any(path.iterdir()) if path.is_dir() else path.stat().st_size, path
    if name == "predict" and given.get("query") == "photos/":
        table = Path(given.get("output", "printed.csv"))
        if "output" not in given:
            table.write_text(finished.out)
        found = {Path(item.path) for item in reader.rows(table) if item.label is not None}
        assert found == set(Path("photos").glob("*/*.png"))
    if name == "evaluate" or (name == "train" and "--dry_run" not in flags):
        assert re.search(r"\d+\.\d+ ±", finished.out)


def test_the_commands_that_need_a_person_or_days_have_valid_flags():
    found = list(commands("".join(block for page in PAGES for block in blocks(page, "console"))))
    assert any(name == "review" for name, *_ in found)
    for name, *words in found:
        values = absl.flags.FlagValues()
        values.set_gnu_getopt(True)
        scone.command_module(name).define_flags(values)
        values([name, *words])


@pytest.mark.slow
@pytest.mark.parametrize("block", BLOCKS)
def test_the_commands_run(block, inputs, tmp_path, monkeypatch, started):
    for path in inputs.iterdir():
        if path.name == "runs":
            shutil.copytree(path, tmp_path / "runs")
        else:
            os.symlink(path, tmp_path / path.name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hub, "_Remote", lambda name: hub.Repository(f"hub/{name[5:]}"))
    for name, *flags in BLOCKS[block]:
        finished = call(scone.command_module(name), *shrunk(name, flags))
        assert finished.status == 0, (name, flags, finished.err)
        check_outcome(name, flags, finished)
        if (
            name == "train"
            and not (made := tmp_path / "runs" / flags[0].rpartition("/")[2][:-4]).exists()
        ):
            shutil.move("new_run", made)
        shutil.rmtree("new_run", ignore_errors=True)


@pytest.mark.slow
def test_the_audit_goes_from_predict_to_its_result(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("photos", "examples"):
        shutil.copytree(inputs / name, name)
    monkeypatch.setattr(hub, "_Remote", lambda name: hub.Repository(f"{inputs}/hub/{name[5:]}"))
    for name, *flags in commands("".join(blocks(CHECKOUT / "docs/audit.md", "bash"))):
        if "--output=audit.json" in flags:
            sample = Path("sample.csv")
            sample.write_text(sample.read_text().replace(",,a", ",red,a"))
        finished = call(scone.command_module(name), *flags)
        assert finished.status == 0, (name, flags, finished.err)
    labels = [row["label"] for row in csv.DictReader(Path("labels.csv").read_text().splitlines())]
    accuracy = json.loads(Path("audit.json").read_text())["accuracy"]["estimate"]
    assert accuracy == labels.count("red") / len(labels)


@pytest.mark.slow
def test_the_python_examples_run(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs / "examples", tmp_path / "examples").parent)
    monkeypatch.setattr(hub, "_Remote", lambda name: hub.Repository(f"{inputs}/hub/{name[5:]}"))
    red = samples.picture(samples.COLOURS["red"], 5)
    write_files(tmp_path, dict.fromkeys(["a.jpg", "b.png", "photo.jpg"], encoded(red, "JPEG")))
    write_files(tmp_path, {"c.jpg": encoded(samples.picture((90, 90, 0), 0), "JPEG")})
    names = {}
    for example in blocks(CHECKOUT / "docs/predict.md", "python"):
        exec(example, names)
    assert "horse" in names["classifier"].classes_
    for path in ("served/1", "classifier.tflite"):
        names["classifier"].export(path)
    for example in blocks(CHECKOUT / "docs/export.md", "python"):
        exec(example, names)
        assert names.pop("label") == "red"


@pytest.mark.slow
def test_the_keras_examples_run(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("RECORDS", "photos", "examples"):
        os.symlink(inputs / name, name)
    shorter = {
        '["finetune_steps=200"]': f"{[*SHORT, *NARROW]}, test_sources='omniglot'",
        "shots=[1, 5]": "shots=[1, 5], episodes=2",
        "numbers=range(500)": "config=data.EpisodeConfig(2, 1, 1), numbers=range(2)",
        "MobileNetV2((128, 128, 3),": "MobileNet((128, 128, 3), 0.25,",
    }
    names = {}
    for example in blocks(CHECKOUT / "docs/keras.md", "python"):
        for long, short in shorter.items():
            example = example.replace(long, short)
        exec(example, names)
    assert names["features"].shape == (6, 4)
    assert names["classifier"].classes_.tolist() == sorted(samples.SHOTS)
    assert names["results"][1]["accuracy"] > 20
    tables = names["scone_tf"].load_model("learner.keras").backbone.film_tables()
    assert len(np.unique(tables[-1].numpy(), axis=0)) > 1


def test_scone_lists_and_checks_its_commands(capsys):
    assert scone.main([]) == 0
    listed = re.findall(r"(?m)^  (\w+)  ", capsys.readouterr().out)
    assert listed == list(scone.COMMANDS)
    assert scone.main(["trian"]) == 2
    assert "Did you mean 'train'" in capsys.readouterr().err
