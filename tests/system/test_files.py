import errno
import os
from pathlib import Path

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


def test_a_home_folder_is_expanded_and_a_tilde_in_a_name_is_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~old").mkdir()
    assert files.user_path("~/a.csv", "--output") == tmp_path / "a.csv"
    assert files.user_path("~old/a.csv", "--output") == tmp_path / "~old/a.csv"
    assert files.user_path("./~new/a.csv", "--output") == tmp_path / "~new/a.csv"
    assert files.user_path("C:/photos", "--query") == Path("C:/photos")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("~results/l.csv", "Write ~/results/l.csv"),
        ("gs://bucket/run", "Mount that storage"),
        (Path("s3://bucket/run"), "Mount that storage"),
        ("a\0b", "NUL"),
    ],
)
def test_what_is_no_local_path_is_refused_with_advice(text, advice):
    with pytest.raises(InputError, match=f"--output .*{advice}"):
        files.user_path(text, "--output")


def test_private_files_are_the_users_alone_and_a_replaced_file_keeps_its_permissions(tmp_path):
    files.ensure_writable(tmp_path / "cache", "--cache_dir", private=True)
    with files.atomic_write(tmp_path / "cache/entry", private=True) as file:
        file.write(b"1")
    table = tmp_path / "labels.csv"
    table.touch()
    table.chmod(0o640)
    files.write_text(table, "new")
    modes = [(tmp_path / name).stat().st_mode & 0o777 for name in ("cache", "cache/entry", table)]
    assert modes == [0o700, 0o600, 0o640]
