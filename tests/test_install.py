"""The package as users get it: from a wheel, far from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.miniatures import CHECKOUT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Returns a function that runs Python with the wheel's files, and without the checkout's."""
    folder = tmp_path_factory.mktemp("wheel")
    for name in ("scone_tf", "data_prep", "gin"):
        shutil.copytree(CHECKOUT / name, folder / "source" / name)
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE", "NOTICE"):
        shutil.copy(CHECKOUT / name, folder / "source")
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=folder / "source", check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    shutil.rmtree(folder / "source")
    paths = os.pathsep.join([str(folder / "site"), sysconfig.get_path("purelib")])

    def python(*arguments):
        # -S keeps the editable install's finder out, and -X importtime lists what is imported.
        command = [sys.executable, "-S", "-X", "importtime", *arguments]
        environment = os.environ | {"PYTHONPATH": paths}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]
        lines = [line for line in done.stderr.splitlines() if line.startswith("import time:")]
        return done.stdout, {line.rpartition("|")[2].strip() for line in lines}

    return python


@pytest.mark.parametrize("command", ["train", "evaluate", "data_prep", "report", "study"])
def test_help_needs_no_tensorflow(installed, command):
    out, imported = installed("-m", f"scone_tf.{command}", "--help")
    assert "Flags:" in out
    assert "absl" in imported
    assert not {name for name in imported if name.startswith(("tensorflow", "keras"))}


def test_the_demo_beats_twice_chance_without_importing_tfds(installed):
    short = ["pretrain_steps=60", "finetune_steps=10", "valid_episodes=10", "test_episodes=40"]
    bindings = [f"--gin_bindings={binding}" for binding in short]
    out, imported = installed("-m", "scone_tf.train", "--gin_config=gin/demo.gin", *bindings)
    accuracies = [float(line.split()[-3]) for line in out.splitlines() if line.startswith("glyphs")]
    assert len(accuracies) == 4
    assert 40 < accuracies[0] < accuracies[-1]
    assert "tensorflow_datasets" not in imported


def test_the_studies_ship_with_it(installed):
    out, _ = installed("-m", "scone_tf.study", "gin/studies/table2.toml", "--list")
    assert out.count("scone_tf.train") == 3


def test_tensorboard_starts():
    command = [sys.executable, "-m", "tensorboard.main", "--version"]
    assert subprocess.check_output(command, text=True).startswith("2.")
