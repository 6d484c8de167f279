"""What holds for every source: stopping and continuing, other people's files, and `verify`."""

import errno
import resource
import signal
import subprocess
import sys
import time

import filelock
import numpy as np
import psutil
import pytest
from PIL import Image

from scone_tf.data import records
from tests.data.helpers import flip_byte, write_source
from tests.data_prep.helpers import Converted, attempt, class_folders, jpeg, run, write_files
from tests.miniatures import CHECKOUT, assert_refused


def contents(folder):
    """Everything but the spec, which holds the folder's path."""
    return {p.name: p.read_bytes() for p in folder.iterdir() if p.name != "dataset_spec.json"}


def start(source, root, records_root, *python_flags, **options):
    flags = [source, f"--data_root={root}", f"--records_root_dir={records_root}"]
    command = [
        sys.executable,
        *python_flags,
        "-m",
        "data_prep",
        *flags,
        "--name=made",
        "--workers=2",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=CHECKOUT, text=True, **pipes, **options)


@pytest.fixture(scope="module")
def drawings(tmp_path_factory):
    """A miniature Quickdraw that takes about a second, and its undisturbed conversion."""
    root, rng = tmp_path_factory.mktemp("drawings"), np.random.default_rng(0)
    for number in range(30):
        np.save(root / f"{number}.npy", rng.integers(0, 256, (200, 784), np.uint8))
    return root, contents(Converted("quickdraw", root, root / "records").folder)


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_stopped_conversion_continues_to_the_same_bytes(drawings, tmp_path, stop):
    root, expected = drawings
    process = start("quickdraw", root, tmp_path)
    while not (done := list(tmp_path.glob("made/.progress/[0-9]*.json"))):
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)
    workers = psutil.Process(process.pid).children()
    process.send_signal(stop)
    _, err = process.communicate(timeout=60)  # It returns once the workers have gone too.
    assert len(workers) >= 2 and "Traceback" not in err
    assert process.returncode == (-stop if stop == signal.SIGKILL else 128 + stop)
    assert_refused(run("verify", f"--records_root_dir={tmp_path}"), "not a finished conversion")
    first = tmp_path / f"made/{done[0].stem}.tfrecords"
    before = first.stat().st_ino
    made = Converted("quickdraw", root, tmp_path)
    assert "Continuing" in made.err and first.stat().st_ino == before
    assert contents(made.folder) == expected


@pytest.mark.slow
def test_many_classes_need_few_open_files_and_no_tensorflow(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    root = class_folders(tmp_path / "in", 300, 1)
    process = start("folder", root, tmp_path / "records", "-X", "importtime", preexec_fn=limit)
    out, err = process.communicate()
    assert process.returncode == 0, err[-2000:]
    assert "192" in out and "PIL" in err and "tensorflow" not in err


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """A conversion of three classes that ran out of disk after the second."""
    root, write_class = class_folders(tmp_path / "in", 3, 2), records.write_class

    def failing(path, images, label):
        if label == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_class(path, images, label)

    with monkeypatch.context() as patch:
        patch.setattr(records, "write_class", failing)
        assert_refused(
            attempt("folder", root, tmp_path / "records", "--name=made"), "Free some space"
        )
    return root, tmp_path / "records"


def test_continuing_redoes_classes_whose_input_changed(stopped):
    write_files(stopped[0], {"c00/new.jpg": jpeg(99)})
    made = Converted("folder", *stopped)
    assert "1 of 3 classes are done" in made.err and made.images["c00"][-1] == jpeg(99)


def test_continuing_with_other_flags_is_refused(stopped):
    assert_refused(attempt("folder", *stopped, "--name=made", "--shorter_side=8"), "unfinished")


def test_a_newer_journal_is_refused(stopped):
    write_files(stopped[1], {"made/.progress/plan.json": '{"format": 2}'})
    assert_refused(attempt("folder", *stopped, "--name=made"), "Upgrade")


def test_two_conversions_cannot_share_a_folder(stopped):
    with filelock.FileLock(stopped[1] / "made/.lock"):
        assert_refused(attempt("folder", *stopped, "--name=made"), "Another process")


def test_finished_records_are_never_overwritten(tmp_path):
    folders = class_folders(tmp_path / "in", 2, 2), tmp_path / "records"
    before = contents(Converted("folder", *folders).folder)
    assert set(before) == {"0.tfrecords", "1.tfrecords", "records.index", "conversion.json"}
    assert "already converted" in Converted("folder", *folders).err
    write_files(folders[0], {"c00/new.jpg": jpeg(99)})
    assert_refused(attempt("folder", *folders, "--name=made"), "other files")
    assert contents(tmp_path / "records/made") == before


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    write_files(tmp_path, {"records/in/0.tfrecords": "precious"})
    finished = attempt("folder", class_folders(tmp_path / "in", 2, 2), tmp_path / "records")
    assert_refused(finished, "did not write")
    assert contents(tmp_path / "records/in") == {"0.tfrecords": b"precious"}


def test_verify_tabulates_and_notes_unofficial_counts(tmp_path):
    write_source(tmp_path / "dtd", [3, 4, 9], (2, 0, 1))
    status, out, err = run("verify", f"--records_root_dir={tmp_path}")
    rows = [" ".join(line.split()) for line in out.splitlines()[2:]]
    assert (status, rows) == (0, ["dtd train 2 7 3 4", "dtd test 1 9 9 9"])
    assert "benchmark's dtd has 33/7/7 classes" in err


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_verify_finds_each_kind_of_damage(tmp_path, workers):
    write_source(tmp_path / "sound", [2, 2])
    flip_byte(write_source(tmp_path / "flipped", [60, 70]) / "1.tfrecords", -30)
    write_source(tmp_path / "garbled", [2], image=lambda _, record: jpeg()[: -record * 60 or None])
    cut = write_source(tmp_path / "cut", [3]) / "0.tfrecords"
    cut.write_bytes(cut.read_bytes()[:-1])
    status, out, err = run("verify", f"--records_root_dir={tmp_path}", f"--workers={workers}")
    assert status == 2 and [line.split()[0] for line in out.splitlines()[2:]] == ["sound"]
    for name, record in (("flipped/1", 69), ("garbled/0", 1), ("cut/0", 2)):
        assert f"{name}.tfrecords is damaged at record {record} " in err


def test_the_preview_shows_an_episode(tmp_path):
    write_source(tmp_path / "toy", [8] * 6)
    write_source(tmp_path / "too small", [1])
    assert (
        run("verify", f"--records_root_dir={tmp_path}", f"--preview={tmp_path}/p.png").status == 0
    )
    colours = Image.open(tmp_path / "p.png").getcolors(10_000)
    tiles = [colour for pixels, colour in colours if pixels == 84 * 84]
    assert len(tiles) == 5 * 8 and len({class_id for class_id, _, _ in tiles}) == 5
