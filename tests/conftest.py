"""Fixtures for all tests: generated records, and the real data where it is present."""

import os
import re
import tarfile
from pathlib import Path

import filelock
import hypothesis
import pytest

from scone_tf import train
from scone_tf.drawings.glyphs import write_glyphs
from scone_tf.system import cli, runtime

runtime.start_tensorflow()  # Tests run on the commands' numerical path.

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")

CHECKOUT = Path(__file__).parent.parent
REAL_DATA = Path(os.environ.get("SCONE_TEST_DATA", CHECKOUT.parent / "shared" / "data"))


def _fail_unless_excused(report):
    """With $SCONE_TEST_MAY_SKIP, a skip fails unless its reason matches that pattern."""
    excuses = os.environ.get("SCONE_TEST_MAY_SKIP")
    if excuses is not None and report.skipped and not hasattr(report, "wasxfail"):
        *_, reason = report.longrepr
        if not (excuses and re.search(excuses, reason)):
            report.outcome, report.longrepr = "failed", f"This test must run here. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_unless_excused((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_unless_excused((yield))


@pytest.fixture(autouse=True)
def _private_environment(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.delenv("RECORDS", raising=False)


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """Returns a function from a name, such as 'omniglot', to its folder. Do not write there."""
    base = tmp_path_factory.getbasetemp()
    unpacked = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "real_data"
    unpacked.mkdir(exist_ok=True)

    def get(name):
        if (REAL_DATA / name).is_dir():
            return REAL_DATA / name
        archive = REAL_DATA / f"{name}.tar.xz"
        if not archive.exists():
            pytest.skip(f"needs the real data `{name}` in $SCONE_TEST_DATA")
        with filelock.FileLock(unpacked / f"{name}.lock"):
            if not (unpacked / name).exists():
                with tarfile.open(archive) as tar:
                    tar.extractall(unpacked, filter="data")
        return unpacked / name

    return get


@pytest.fixture(scope="session")
def glyph_records(tmp_path_factory):
    """A records folder with two small sources, `glyphs` and `runes`. Do not write there."""
    root = tmp_path_factory.mktemp("records")
    write_glyphs(root / "glyphs", (12, 6, 6), 16)
    write_glyphs(root / "runes", (6, 5, 5), 12)
    return root


@pytest.fixture(scope="session")
def tiny_run(glyph_records, tmp_path_factory):
    """A finished run of `tiny.gin`: its folder, and what it printed. Do not write there."""
    from tests.miniatures import call_train  # Late, since it imports Keras.

    folder = tmp_path_factory.mktemp("runs") / "tiny"
    finished = call_train(glyph_records, folder)
    assert finished.status == 0, finished.err
    return folder, finished


@pytest.fixture(scope="session")
def miniature_records(tmp_path_factory):
    """Generated images, under the name and with the splits of every source that a study uses."""
    root = tmp_path_factory.mktemp("miniatures")
    trained = "ilsvrc_2012 omniglot aircraft cu_birds dtd quickdraw fungi vgg_flower"
    splits = dict.fromkeys([*trained.split(), "cifar100_small", "mini_imagenet"], (5, 5, 5))
    splits |= {"traffic_sign": (0, 0, 5), "caltech101": (0, 0, 5), "mscoco": (0, 5, 5)}
    for name, classes in splits.items():
        write_glyphs(root / name, classes, 42)
    return root


@pytest.fixture
def started(monkeypatch):
    """Runs a study's runs in this process, and lists the names of their folders."""
    from scone_tf.studies import running  # Late, since it imports Keras.

    names = []

    def in_this_process(flags):
        names.append(flags[-1].rpartition("/")[2])
        return cli.run(train.main, train.define_flags, "", flags)

    monkeypatch.setattr(running, "train_in_new_process", in_this_process)
    return names
