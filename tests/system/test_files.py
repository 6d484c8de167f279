import errno
import os

import numpy as np
import pytest

from scone_tf.core.errors import InputError
from scone_tf.evaluation.results import read_results
from scone_tf.system import console, files, tensor_file


def test_a_full_disk_keeps_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    files.write_text(tmp_path / "file", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="file"):
        files.write_text(tmp_path / "file", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_newer_formats_are_refused(tmp_path):
    files.write_json(tmp_path / "results", {"format": 2, "results": []})
    tensor_file.write(tmp_path / "model", "model", 2, {}, {})
    with pytest.raises(InputError, match="Upgrade"):
        read_results(tmp_path / "results")
    with pytest.raises(InputError, match="Upgrade"):
        tensor_file.read(tmp_path / "model", "model", 1)


def test_no_changed_byte_of_a_tensor_file_goes_unnoticed(tmp_path):
    path = tmp_path / "model"
    tensor_file.write(path, "model", 1, {"w": np.float32([1, 2])}, {"step": 7})
    whole = path.read_bytes()
    for position in range(len(whole)):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        with pytest.raises(tensor_file.DamagedFile):
            tensor_file.read(path, "model", 1)


def test_names_cannot_control_the_terminal():
    assert console.table(["name"], [["a\x1b[2J\nb"]]).splitlines()[2] == r"a\x1b[2J\nb"
